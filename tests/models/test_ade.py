import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from czsl.models.ade import chunked_emd
from czsl.models.ade import model as ade
from czsl.models.ade.attention import Disentangler
from czsl.models.ade.emd import Transport, sinkhorn_flows, start_exact_flows
from czsl.models.base import Batch
from czsl.utils.errors import CzslError
from tests.models.support import assert_same_value_and_gradients, build, dense_scores, shaken
from tests.plain import ade as plain

SMALL = "model=ade", "model.hidden_width=24", "model.object_hidden_width=20"


def two_headed(*overrides):
    model, _ = build(*SMALL, *overrides)
    for block in model.blocks.values():
        assert isinstance(block, Disentangler)
        block.heads, block.scale = 2, 16**-0.5
    return shaken(model)


@pytest.mark.parametrize(
    ("overrides", "tokens"),
    [
        ("model.regulariser_weight=0.5", 17),
        ("model.negatives=open", 197),  # pooled to 7 x 7
        ("model.negatives=closed", 122),  # an odd grid
        ("model.regulariser=cosine", 17),
        ("model.regulariser=euclidean", 17),
        ("model.regulariser=none model.primitive_attention=self", 17),
        ("model.regulariser=none model.primitive_attention=none model.pair_attention=none", 17),
    ],
)
def test_loss_and_gradients_equal_algorithm_1(overrides, tokens):
    model = two_headed(*overrides.split()).double()
    views, pairs = torch.randn(3, 3, tokens, 32).double(), torch.from_numpy(model.vocabulary.pairs["train"][::9])
    fast = model.losses(Batch(views, pairs, torch.arange(3))).total
    assert_same_value_and_gradients(model, fast, plain.training_loss(model, *views, pairs))


@pytest.mark.parametrize("tokens", [17, 122])
@pytest.mark.parametrize("chunk_images", [1, 2, 9, None])  # None: the whole batch through autograd, as on a GPU
def test_the_regulariser_is_the_same_however_it_is_cut_and_reaches_a_tuned_backbone(chunk_images, tokens, monkeypatch):
    monkeypatch.setattr(ade, "can_chunk", lambda unit: chunk_images is not None)
    monkeypatch.setattr(chunked_emd, "CHUNK_TOKENS", (chunk_images or 0) * tokens)
    model = two_headed("model.regulariser_weight=3").double()
    model.views = torch.nn.Parameter(torch.randn(3, 5, tokens, 32).double())
    pairs = torch.from_numpy(model.vocabulary.pairs["train"][::5])
    fast = model.losses(Batch(model.views, pairs, torch.arange(5))).total
    assert_same_value_and_gradients(model, fast, plain.training_loss(model, *model.views, pairs))


def test_the_emd_of_a_few_images_has_the_gradient_of_the_whole_batch_on_average():
    model = two_headed("model.emd_images=2").double()
    views, pairs = torch.randn(3, 6, 17, 32).double(), torch.from_numpy(model.vocabulary.pairs["train"][:6])
    turns = [Batch(views.roll(shift, 1), pairs.roll(shift, 0), torch.arange(6)) for shift in (0, 2, 4)]
    losses = torch.stack([model.losses(batch).total for batch in turns])
    assert losses.std() > 1e-6
    assert_same_value_and_gradients(model, losses.mean(), plain.training_loss(model, *views, pairs))


def test_maps_that_are_not_finite_give_a_loss_that_is_not():
    maps = torch.rand(2, 3, 5, 5)
    maps[0, 1, 2, 2] = torch.nan
    assert Transport(*maps, "exact").similarity().sum().isnan()


@pytest.mark.parametrize("recipe", ["paper", "released"])
def test_scores_equal_equation_15_for_each_beta(recipe):
    model = two_headed(f"recipe={recipe}")
    tokens, pairs = torch.randn(3, 17, 32), model.vocabulary.candidates("closed", "val")
    fusions = model.fusions()
    assert sorted(fusion.primitive_weight for fusion in fusions) == [step / 10 for step in range(11)]
    for fusion in fusions[::5]:
        expected = plain.scores(model, tokens, torch.from_numpy(pairs), fusion.primitive_weight)
        torch.testing.assert_close(dense_scores(model, tokens, pairs, fusion), expected, atol=1e-5, rtol=1e-4)


def exact_flows(*problems):
    return start_exact_flows(*problems)()


def transport_problems(count, size):
    torch.manual_seed(0)
    supplies, demands = size * torch.randn(2, count, size).double().softmax(dim=-1)
    return torch.rand(count, size, size).double(), supplies, demands


@pytest.mark.parametrize("offset", [0, -5])  # many heads on few patches make the costs negative
def test_exact_flows_solve_the_linear_program(offset):
    costs, supplies, demands = transport_problems(4, 9)
    costs += offset
    sums = np.vstack([np.kron(np.eye(9), np.ones(9)), np.kron(np.ones(9), np.eye(9))])
    for flow, cost, supply, demand in zip(exact_flows(costs, supplies, demands), costs, supplies, demands, strict=True):
        optimum = linprog(cost.flatten().numpy(), A_eq=sums, b_eq=torch.cat([supply, demand]).numpy())
        np.testing.assert_allclose(flow.flatten(), optimum.x, atol=1e-7)


def test_sinkhorn_moves_the_right_masses_at_nearly_the_least_cost():
    costs, supplies, demands = (part.float() for part in transport_problems(8, 49))
    flows = sinkhorn_flows(costs, supplies, demands)
    torch.testing.assert_close(flows.sum(dim=1), demands)
    torch.testing.assert_close(flows.sum(dim=2), supplies, rtol=0.05, atol=0)
    similarity, best = ((f * (1 - costs)).sum(dim=(1, 2)) for f in (flows, exact_flows(costs, supplies, demands)))
    torch.testing.assert_close(similarity, best, rtol=0.02, atol=0)


@pytest.mark.parametrize("solver", ["exact", "sinkhorn"])
def test_half_precision_attention_gives_the_same_similarity(solver):
    maps = (4 * torch.randn(2, 3, 10, 10, generator=torch.Generator().manual_seed(0))).softmax(dim=-1).half()
    torch.testing.assert_close(Transport(*maps, solver).similarity(), Transport(*maps.float(), solver).similarity())


def test_attention_maps_are_the_class_tokens_row():
    model, tokens = two_headed(), torch.randn(2, 17, 32)
    for path, attention in model.attention(tokens).items():
        summed = plain.block(model.blocks[path], tokens, tokens)[1]
        torch.testing.assert_close(attention, summed[:, 0, 1:].view(2, 4, 4) / 2)


def test_a_regulariser_without_cross_attention_is_refused():
    with pytest.raises(CzslError, match=r"Add model\.regulariser=none"):
        build("model=ade", "model.primitive_attention=self")


@pytest.mark.slow
def test_the_exact_solver_works_under_torch_compile():
    model, views = two_headed(), torch.randn(3, 3, 17, 32)
    batch = Batch(views, torch.from_numpy(model.vocabulary.pairs["train"][::9]), torch.arange(3))
    compiled = torch.compile(model.losses, backend="aot_eager")
    assert_same_value_and_gradients(model, compiled(batch).total, model.losses(batch).total, 1e-3)
