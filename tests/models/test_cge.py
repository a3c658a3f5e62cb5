from functools import partial

import pytest
import torch

from czsl.labels.base import NoLabels
from czsl.labels.word_tables import WordTables, WordVectors
from czsl.models.cge import Cge
from czsl.models.layers import graph
from czsl.utils.errors import CzslError
from tests.models import made_up
from tests.models.made_up import SMALL
from tests.models.support import assert_same_value_and_gradients, build, dense_scores
from tests.plain import cge as plain

GRAPHS = {
    "seen": SMALL.pairs["train"],
    "closed": SMALL.candidates("closed", "val", "test"),
    "open": SMALL.candidates("open"),
}


def small(labels=WordVectors, **options):
    return made_up.small_model(Cge, labels, **{"hidden_width": 16, "embedding_width": 8, **options})


def words_of(model):
    return torch.cat(model.labels.primitive_tables())


@pytest.mark.parametrize(("form", "count"), [("tuned", 2_615_896), ("frozen", 3_954_520)])
def test_the_number_of_parameters(form, count):
    assert made_up.parameter_count(made_up.experiment_model("cge_ut_zappos", f"model.image_form={form}")) == count


@pytest.mark.parametrize(("blocks", "layers"), [(0, 10), (1, 2)])
def test_the_image_side_follows_the_backbone(blocks, layers):
    model, _ = build("model=cge", f"backbone.tuned_blocks={blocks}", "model.hidden_width=8")
    assert len(model.embedder) == layers


@pytest.mark.parametrize("negatives", GRAPHS)
def test_the_loss_is_the_plain_one(negatives):
    model = small(negatives=negatives, image_form="tuned")
    batch = made_up.batch_for(model)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.cge_loss(model, batch, GRAPHS[negatives]))
    assert model.trains_on_held_out_names == (negatives != "seen")


def test_dropout_is_drawn_once_for_each_node_and_layer():
    model, masks = small(negatives="closed").train(), []

    def drop(module, inputs, output):
        masks.append(2 * torch.rand_like(output).round())
        return masks[-1] * inputs[0]

    for dropout in model.graph.dropout, model.graph.hidden_dropout:
        dropout.register_forward_hook(drop)
    table = model.graph(words_of(model), torch.from_numpy(GRAPHS["closed"]))
    primitives, pairs, hidden = masks
    expected = plain.outputs(model, GRAPHS["closed"], masks=(torch.cat([primitives, pairs]), hidden))
    torch.testing.assert_close(table, expected[2])


@pytest.mark.parametrize("chunk", [3, 100])
@torch.no_grad()
def test_chunks_give_the_dense_tables_where_other_pairs_have_no_weight(chunk, monkeypatch):
    monkeypatch.setattr(graph, "PAIRS_AT_A_TIME", chunk)
    model = small(negatives="closed")
    *primitives, expected = plain.outputs(model, GRAPHS["open"], r=SMALL.grid("train", "val", "test").flatten())
    table = model.pair_table("open")(model.world_pairs("open"))
    torch.testing.assert_close(table, expected)
    torch.testing.assert_close(table.norm(dim=1), torch.ones(20).double())
    torch.testing.assert_close(model.graph.primitive_table(words_of(model)), torch.cat(primitives))
    torch.testing.assert_close(model.label_tables(GRAPHS["open"][[7]]).pair, expected[[7]].float())


def test_doubling_an_embedding_doubles_its_scores():
    model, tokens = small(image_form="tuned", embedding_width=10).float(), torch.randn(3, 1, 10)  # z = x
    scores = partial(dense_scores, model, pairs=GRAPHS["seen"])
    torch.testing.assert_close(scores(tokens), tokens[:, 0] @ plain.seen_table(model, GRAPHS["seen"]).T)
    torch.testing.assert_close(scores(2 * tokens), 2 * scores(tokens))


@pytest.mark.parametrize("labels", [WordTables, NoLabels])
def test_other_labels_are_refused(labels):
    with pytest.raises(CzslError, match="Use labels=word_vectors"):
        small(labels)
