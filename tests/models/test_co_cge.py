import numpy as np
import pytest
import torch

from czsl.labels.word_tables import WordVectors
from czsl.models.co_cge import CoCge
from tests.models import made_up
from tests.models.made_up import SMALL
from tests.models.support import assert_same_value_and_gradients
from tests.plain import cge as plain
from tests.plain import protocol
from tests.plain.pieces import cos

ALL_PAIRS, IS_SEEN = SMALL.candidates("open"), SMALL.seen.flatten()


def small(negatives, **options):
    widths = {"hidden_width": 16, "open_hidden_width": 16, "embedding_width": 8}
    return made_up.small_model(CoCge, WordVectors, negatives=negatives, image_form="tuned", **widths, **options)


@pytest.mark.parametrize("negatives", ["closed", "open"])
@pytest.mark.parametrize(("form", "count"), [("tuned", 244_412), ("frozen", 1_954_236)])
def test_the_number_of_parameters(negatives, form, count):
    model = made_up.experiment_model("co_cge_ut_zappos", f"model.image_form={form}", f"model.negatives={negatives}")
    assert made_up.parameter_count(model) == count
    assert (model.graph.dropout.p, model.graph.hidden_dropout.p) == (0.5, 0.5 if negatives == "closed" else 0)


def test_the_closed_loss_and_scores_are_the_plain_ones():
    model, pairs = small("closed", logit_scale=50.0), SMALL.candidates("closed", "val", "test")
    batch = made_up.batch_for(model)
    with torch.no_grad():
        model.refresh(None, 3)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.closed_co_cge_loss(model, batch, pairs, 50))
    made_up.assert_scores(model, lambda x, p: cos(model.embedder(x[:, 0]), plain.outputs(model, p)[2]), "closed")


def test_the_first_open_epoch_is_the_closed_form_on_seen_pairs():
    closed, opened = small("seen"), small("open")  # from one seed, so their weights are equal
    batch = made_up.batch_for(closed)
    with torch.no_grad():
        opened.refresh(None, 0)
    torch.testing.assert_close(opened.losses(batch).total, closed.losses(batch).total)


def test_feasibility_becomes_each_unseen_pairs_weight_and_margin():
    model, r = small("open", margin=0.4), IS_SEEN.astype(float)
    batch, signs = made_up.batch_for(model), set()
    outputs = []
    with torch.no_grad(), model.graph.second.register_forward_hook(lambda *call: outputs.append(call[-1])):
        model.graph.primitive_table(torch.cat(model.labels.primitive_tables()))
        model.graph.second.bias -= outputs[0].mean(dim=0)  # outputs now point all ways, so some pairs are infeasible
    for epochs_done, margin in (3, 0.08), (15, 0.4), (40, 0.4):
        with torch.no_grad():
            e_a, e_o, _ = plain.outputs(model, ALL_PAIRS, r)
            model.refresh(None, epochs_done)
        f = protocol.feasibility(e_a.numpy(), e_o.numpy(), SMALL.seen).flatten()
        r, m = np.where(IS_SEEN, 1, f.clip(min=0)), margin * f
        np.testing.assert_allclose([model.graph.weights.numpy(), model.margins.numpy()], [r, m], atol=1e-6)
        expected = plain.open_co_cge_loss(model, batch, r, m, s=20)
        assert_same_value_and_gradients(model, model.losses(batch).total, expected, tolerance=1e-5)
        signs |= set(np.sign(f))
    assert signs == {-1, 0, 1}
    made_up.assert_scores(model, lambda x, p: cos(model.embedder(x[:, 0]), plain.outputs(model, p, r)[2]))


@torch.no_grad()
def test_a_reloaded_model_has_the_same_table_and_margins():
    model, reloaded = small("open"), small("open")
    for epochs_done in 1, 2:
        model.refresh(None, epochs_done)
    assert not torch.allclose(reloaded.label_tables(ALL_PAIRS).pair, model.label_tables(ALL_PAIRS).pair)
    reloaded.load_trained_state(model.trained_state())
    assert torch.equal(reloaded.label_tables(ALL_PAIRS).pair, model.label_tables(ALL_PAIRS).pair)
    assert torch.equal(reloaded.margins, model.margins)
