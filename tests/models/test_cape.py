from functools import partial

import pytest
import torch
import torch.nn.functional as F

from czsl.labels.word_tables import WordVectors
from czsl.models import cape
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients
from tests.plain import cape as plain


def small(**options):
    return made_up.small_model(cape.Cape, WordVectors, hidden_width=16, **options)


@torch.no_grad()
def table(model, world, pairs):
    return model.pair_table(world)(pairs)


@pytest.mark.parametrize(("words", "count"), [(600, 16_222_608), (300, 6_673_608)])
@pytest.mark.parametrize(("form", "more"), [("tuned", 0), ("frozen", 526_336)])
def test_the_number_of_parameters(words, count, form, more):
    overrides = f"model.image_form={form}", "labels.vectors=random", f"labels.random_width={words}"
    assert made_up.parameter_count(made_up.experiment_model("cape_ut_zappos", *overrides)) == count + more


@pytest.mark.parametrize("words", [12, 8])  # 2 x 8 does not divide into six heads
def test_the_loss_is_the_plain_one(words):
    model = small(words=words, logit_scale=100.0)
    batch = made_up.batch_for(model)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.loss(model, batch, s=100))
    assert not model.trains_on_held_out_names


@pytest.mark.parametrize("world", ["closed", "open"])
@pytest.mark.parametrize("chunk", [3, 100])
def test_chunked_queries_give_the_whole_sets_scores(world, chunk, monkeypatch, caplog):
    monkeypatch.setattr(cape, "PAIRS_AT_A_TIME", chunk)
    model = small(exact_open_pairs=20)
    made_up.assert_scores(model, partial(plain.scores, model), world)
    assert "approximation" not in caplog.text


def test_reordering_the_set_reorders_the_table():
    model = small()
    pairs = model.world_pairs("closed")
    order = torch.randperm(len(pairs))
    before = table(model, "closed", pairs)
    model.world_pairs = lambda world: pairs[order]
    torch.testing.assert_close(table(model, "closed", pairs[order]), before[order])
    assert before.min() == 0


def test_one_more_pair_in_the_set_changes_every_other_row():
    model = small()
    pairs = model.world_pairs("closed")
    before = table(model, "closed", pairs[1:])
    model.world_pairs = lambda world: pairs[1:]
    assert ((table(model, "closed", pairs[1:]) - before).norm(dim=1) > 1e-5).all()


def test_the_approximation_is_announced_and_leaves_the_closed_pairs_as_they_were(caplog):
    model = small(exact_open_pairs=19)
    pairs = model.world_pairs("closed")
    torch.testing.assert_close(table(model, "open", pairs), F.normalize(plain.table(model, pairs)).float())
    assert "closed-set approximation" in caplog.text
    assert "model.exact_open_pairs=20 " in caplog.text
