import pytest
import torch
from torch import nn

from czsl.labels.word_tables import WordVectors
from czsl.models import canet
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients, dense_scores
from tests.plain import canet as plain


def small(**options):
    return made_up.small_model(canet.CaNet, WordVectors, **options)


@pytest.fixture(scope="module")
def untrained():
    return made_up.experiment_model("canet_ut_zappos").eval()


def test_the_number_of_parameters(untrained):
    assert made_up.parameter_count(untrained) == 2_771_040


def test_the_start(untrained):
    assert torch.cat(untrained.labels.primitive_tables()).std().item() == pytest.approx(0.01, rel=0.05)
    for name, layer in untrained.named_modules():
        if isinstance(layer, nn.Linear):
            expected = (2 / 300) ** 0.5 if name.endswith("_scales") else 0.001
            assert layer.weight.std().item() == pytest.approx(expected, rel=0.05), name
            assert not layer.bias.any()


def test_the_tiny_attribute_tables_of_the_start_survive_float16(untrained):
    features, words = torch.randn(2, 512), untrained.labels.primitive_tables()
    with torch.autocast("cpu", torch.float16):
        mixed = untrained.primitive_cosines(features, *words)
    torch.testing.assert_close(mixed, untrained.primitive_cosines(features, *words), atol=1e-3, rtol=0)


def test_the_loss_is_the_plain_one():
    model = small()
    batch = made_up.batch_for(model)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.loss(model, batch, s=50))


@pytest.mark.parametrize("rows", [1, 12, 1000])
def test_scores_are_the_plain_ones_in_any_chunks(monkeypatch, rows):
    monkeypatch.setattr(canet, "ROWS_AT_A_TIME", rows)
    model = small(primitive_weight=0.2)
    made_up.assert_scores(model, lambda tokens, pairs: plain.scores(model, tokens[:, 0], pairs, alpha=0.2))


def test_scores_lie_between_0_and_1():
    scores = dense_scores(small().float(), 100 * torch.randn(50, 1, 10), made_up.SMALL.candidates("open"))
    assert 0 <= scores.min() < scores.max() <= 1


def test_two_images_of_one_object_get_different_attribute_tables():
    model, tables = small(), []
    model.generator.register_forward_hook(lambda module, inputs, output: tables.extend(output))
    model.primitive_cosines(torch.randn(2, 10).double(), model.labels.attributes, model.labels.objects[:1])
    assert not torch.allclose(*tables, atol=1e-3)


@torch.no_grad()
def test_only_the_recognised_object_conditions_the_attributes():
    model, features = small(), torch.randn(1, 10).double()
    attributes, objects = model.labels.primitive_tables()
    before, object_cosines = model.primitive_cosines(features, attributes, objects)
    objects[object_cosines.argmin()] = -objects[object_cosines.argmax()]
    assert torch.equal(model.primitive_cosines(features, attributes, objects)[0], before)
    objects[object_cosines.argmax()] *= 2  # which still wins
    assert not torch.allclose(model.primitive_cosines(features, attributes, objects)[0], before)
