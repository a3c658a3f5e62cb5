from dataclasses import replace

import numpy as np
import pytest
import torch

from czsl.config.composition import compose
from czsl.labels.word_tables import WordVectors
from czsl.models.oadis import Grid, Oadis, compare
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients
from tests.plain import oadis as plain

HELD_OUT = {"seen": [], "closed": [[0, 3], [1, 2], [2, 0]], "open": np.argwhere(~made_up.SMALL.seen).tolist()}


def small(**options):
    return made_up.small_model(Oadis, WordVectors, hidden_width=16, **options)


def test_the_number_of_parameters():
    assert made_up.parameter_count(made_up.experiment_model("oadis_ut_zappos")) == 1_998_436


def test_the_short_schedule_trains_on_cached_tokens():
    published, cpu = (compose("train", ["+experiment=oadis_ut_zappos", f"budget={b}"]) for b in ("published", "cpu"))
    assert (published["trainer"]["augment"], published["labels"]["vectors"]) == (["crop", "flip"], "glove")
    assert (cpu["trainer"]["augment"], cpu["labels"]["vectors"]) == ([], "word2vec")


@pytest.mark.parametrize(("negatives", "composer"), [("seen", "gated"), ("closed", "linear"), ("open", "deep")])
def test_the_loss_is_the_plain_one_with_each_views_own_statistics(negatives, composer):
    model = small(negatives=negatives, composer=composer, channel_dropout=0.0, word_dropout=0.0).train()
    batch = made_up.batch_for(model)
    losses, expected = model.losses(batch), plain.loss(model, batch, HELD_OUT[negatives], composer)
    torch.testing.assert_close(losses.terms, expected)
    assert_same_value_and_gradients(model, losses.total, sum(expected.values()))
    assert model.trains_on_held_out_names == (negatives != "seen")


@pytest.mark.parametrize("composer", ["linear", "gated", "deep"])
def test_scores_are_the_plain_ones(composer):
    model = small(composer=composer)
    made_up.assert_scores(model, lambda tokens, pairs: plain.scores(model, tokens, pairs, composer))


def test_an_attribute_with_one_object_has_the_pair_loss_alone_and_leaves_no_gradient_unset():
    model = small(negatives="closed")
    losses = model.losses(made_up.part_of(made_up.batch_for(model), [made_up.SEEN.index((3, 3))]))
    assert [name for name, term in losses.terms.items() if term != 0] == ["pair"]
    losses.total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_an_image_loses_whole_channels():
    model = small(channel_dropout=0.5)
    tokens = made_up.batch_for(model).tokens
    whole = model._grid(tokens)
    model.channel_dropout.train()
    dropped = model._grid(tokens)
    kept = dropped.any(dim=1, keepdim=True)
    torch.testing.assert_close(dropped, 2 * whole * kept)
    assert 0.3 < kept.sum() / whole.any(dim=1).sum() < 0.7


def test_a_constant_grid_returns_its_constant():
    torch.manual_seed(0)
    constant, varied = torch.rand(3, 6), Grid.of(torch.rand(3, 4, 6))
    flat = Grid.of(constant[:, None].expand(-1, 4, -1))
    for result in compare(flat, varied)[0], *compare(varied, flat)[1:]:
        torch.testing.assert_close(result, constant)


def test_swapping_image_and_partner_swaps_own_and_shared():
    torch.manual_seed(0)
    image, partner = map(Grid.of, torch.rand(2, 3, 4, 6))
    own, shared, _ = compare(image, partner)
    torch.testing.assert_close(compare(partner, image)[:2], (shared, own))


def test_shuffling_positions_changes_no_loss():
    model = small(negatives="closed")
    batch = made_up.batch_for(model)
    orders = [0, 2, 1, 4, 3], [0, 4, 1, 2, 3], [0, 3, 4, 2, 1]
    shuffled = torch.stack([view[:, order] for view, order in zip(batch.views, orders, strict=True)])
    torch.testing.assert_close(model.losses(replace(batch, views=shuffled)).terms, model.losses(batch).terms)
