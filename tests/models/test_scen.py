import pytest
import torch

from czsl.labels.word_tables import WordTables
from czsl.models.scen import Scen
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients
from tests.plain import scen as plain


def small(**options):
    return made_up.small_model(Scen, WordTables, hidden_width=16, head_width=24, **options)


def test_the_number_of_parameters():
    assert made_up.parameter_count(made_up.experiment_model("scen_ut_zappos")) == 2_230_764


def test_the_loss_is_the_plain_one():
    model = small(margin=0.1, primitive_loss_weight=0.5, contrast_weight=7.81)
    batch = made_up.batch_for(model)
    expected = plain.loss(model, batch, s=100, m=0.1, alpha=0.5, gamma=7.81)
    assert_same_value_and_gradients(model, model.losses(batch).total, expected)


def test_scores_are_the_plain_ones():
    model = small()
    made_up.assert_scores(model, lambda tokens, pairs: plain.scores(model, tokens[:, 0], pairs))


@pytest.mark.parametrize("view", [0, 1])
def test_one_image_as_both_partners_costs_two_margins(view):
    model = small(margin=0.4, contrast_weight=1.0)
    batch = made_up.batch_for(model)
    batch.views[1:] = batch.views[view].clone()
    losses = model.losses(batch)
    assert losses.terms["contrast"].item() == pytest.approx(0.8)
    losses.total.backward()  # through a distance of 0, where an image is its own partner
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_repeating_a_batch_changes_no_loss():
    model = small()
    batch = made_up.batch_for(model)
    torch.testing.assert_close(
        model.losses(made_up.part_of(batch, batch.rows.repeat(3))).terms, model.losses(batch).terms
    )


def test_primitive_logits_have_a_column_per_primitive():
    model = small()
    _, attribute, obj = model.embed(made_up.batch_for(model).tokens)
    logits = model.primitive_logits(attribute, obj, model.labels(model.classes.pairs))
    assert [part.shape for part in logits] == [(20, 4), (20, 5)]
