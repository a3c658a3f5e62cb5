import math
from functools import partial

import pytest
import torch

from czsl.labels.word_tables import WordVectors
from czsl.models import symnet
from czsl.utils.errors import CzslError
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients
from tests.plain import symnet as plain


def small(**options):
    labels = partial(WordVectors, trained=False)
    return made_up.small_model(symnet.SymNet, labels, hidden_width=16, transformation_width=24, **options)


def next_attribute(attributes):
    return (attributes + 1) % 4


def test_the_number_of_parameters():
    assert made_up.parameter_count(made_up.experiment_model("symnet_ut_zappos")) == 2_477_048


def test_the_loss_is_the_plain_one():
    model = small(object_weight=0.1)
    batch, model.absent_attributes = made_up.batch_for(model), next_attribute
    a, o = batch.pairs.T
    expected = plain.loss(model, batch.tokens[:, 0], a, o, next_attribute(a), object_weight=0.1)
    assert_same_value_and_gradients(model, model.losses(batch).total, expected)


@pytest.mark.parametrize("moves", [1, 12, 1000])
def test_scores_are_the_plain_ones_in_any_chunks(monkeypatch, moves):
    monkeypatch.setattr(symnet, "MOVES_AT_A_TIME", moves)
    model = small()
    made_up.assert_scores(model, lambda tokens, pairs: plain.scores(model, tokens[:, 0], pairs))


def test_equal_transformations_prefer_no_attribute():
    model = small()
    model.removing.load_state_dict(model.adding.state_dict())
    distances, _ = model.scoring("closed").images(made_up.batch_for(model).tokens)
    assert torch.equal(distances, torch.zeros(20, 4).double())


def test_identities_meet_every_axiom_and_miss_both_margins():
    model = small()
    model.adding.forward = model.removing.forward = lambda z, gates, shifts: z + 0 * gates
    terms = model.losses(made_up.batch_for(model)).terms
    assert (terms["symmetry"], terms["axioms"], terms["triplet"] / 0.5) == (0, 0, 2)


def test_a_batchs_loss_is_the_mean_of_its_images():
    model = small()
    batch, model.absent_attributes = made_up.batch_for(model, repeats=1), next_attribute
    each = [model.losses(made_up.part_of(batch, [row])).total for row in range(len(batch.pairs))]
    torch.testing.assert_close(model.losses(batch).total, torch.stack(each).mean())


def test_the_absent_attribute_is_that_of_another_seen_pair():
    shares = small().absent_attributes(torch.full((5000,), 1)).bincount() / 5000
    assert shares[1] == 0
    assert shares.tolist() == pytest.approx([3 / 7, 0, 3 / 7, 1 / 7], abs=0.03)


@pytest.mark.parametrize(("lead", "expected"), [(18.0, 18.0), (200.0, -math.log(1e-8))])
def test_the_removal_loss_of_a_sure_classifier_is_exact_up_to_its_floor(lead, expected):
    assert small().removal_loss(torch.tensor([[lead, 0.0]]), torch.tensor([0])).item() == pytest.approx(expected)


def test_one_attribute_is_refused():
    with pytest.raises(CzslError, match="second attribute"):
        small(vocabulary=made_up.vocabulary_of((2, 2), [(0, 0), (0, 1)], [(1, 0)]))


def test_a_search_by_text_is_refused():
    with pytest.raises(CzslError, match="embeds no names"):
        small().label_tables(made_up.SMALL.pairs["train"])
