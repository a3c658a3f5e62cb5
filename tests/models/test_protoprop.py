import pytest
import torch
import torch.nn.functional as F

from czsl.labels.base import NoLabels
from czsl.models.protoprop import ProtoProp, hsic
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients
from tests.plain import protoprop as plain

CLOSED = made_up.SMALL.candidates("closed", "val", "test")


def small(embedding_width=8):
    return made_up.small_model(
        ProtoProp, NoLabels, negatives="closed", prototype_width=6, embedding_width=embedding_width
    )


def test_the_number_of_parameters():
    assert made_up.parameter_count(made_up.experiment_model("protoprop_ut_zappos")) == 665_088


@pytest.mark.parametrize("embedding_width", [8, 10])  # 10 is the backbone's width, so z = x
def test_the_loss_and_scores_are_those_of_two_dense_graph_layers(embedding_width):
    model = small(embedding_width).train()
    batch = made_up.batch_for(model)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.loss(model, batch, CLOSED))
    made_up.assert_scores(model, lambda x, pairs: model.embedder(x[:, 0]) @ plain.table(model, pairs).T, "closed")
    assert model.trains_on_held_out_names


def test_a_pairs_vector_is_a_sum_of_two_terms():
    model = small()
    e = model.pair_table("open")(model.world_pairs("open")).view(4, 5, -1)
    torch.testing.assert_close(e + e[0, 0], e[:, :1] + e[:1])


def test_on_one_position_a_logit_is_the_features_product_with_the_prototype():
    head, grid = small().object_head, torch.randn(3, 1, 10).double()
    logits, pooled = head(grid, torch.tensor([0, 4, 2]))
    torch.testing.assert_close(pooled, head.local(grid)[:, 0])
    torch.testing.assert_close(logits, pooled @ head.prototypes.T)


@pytest.mark.parametrize("count", [2, 3, 8, 9])
@pytest.mark.parametrize("spread", [0.01, 1.0, 30.0])  # from the least bandwidth to a kernel that is nearly constant
def test_hsic_is_the_plain_one_and_at_most_that_of_equal_inputs(count, spread):
    torch.manual_seed(count)
    features = spread * torch.randn(count, 5).double()
    classes = F.one_hot(torch.arange(count).clamp(max=1)).double()  # mostly one class, so the median distance is 0
    value = hsic(features.float(), classes.float()).item()
    assert value == pytest.approx(plain.hsic(features, classes).item(), abs=1e-5)
    assert 0 <= value <= 1 + 1e-6
    assert hsic(features, features).item() == pytest.approx(1)


@pytest.mark.parametrize("count", [1, 6])
def test_hsic_with_a_single_class_is_zero_and_so_is_its_gradient(count):
    features = torch.randn(count, 5, requires_grad=True)
    value = hsic(features, F.one_hot(torch.full([count], 2)).float())
    value.backward()
    assert value == 0
    assert not features.grad.any()
