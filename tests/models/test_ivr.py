import pytest
import torch
import torch.nn.functional as F
from torch import nn

from czsl.labels.word_tables import WordTables
from czsl.models import ivr
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients
from tests.plain import ivr as plain

NORMS = ["cosine", "coordinate"]


def small(**options):
    return made_up.small_model(ivr.Ivr, WordTables, words=300, hidden_width=16, dropout=0.0, **options)


def test_the_number_of_parameters():
    model = made_up.experiment_model("ivr_ut_zappos")
    assert (made_up.parameter_count(model), model.pair_norm) == (1_222_216, "coordinate")


@pytest.mark.parametrize("pair_norm", NORMS)
def test_the_loss_is_the_plain_one_with_each_views_own_statistics(pair_norm):
    model = small(pair_norm=pair_norm).train()
    batch = made_up.batch_for(model)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.loss(model, batch, pair_norm))


@pytest.mark.parametrize("world", ["closed", "open"])
@pytest.mark.parametrize("pair_norm", NORMS)
def test_scores_are_the_plain_ones_from_chunks_of_pairs(monkeypatch, pair_norm, world):
    monkeypatch.setattr(ivr, "PAIRS_AT_A_TIME", 3)
    model = small(pair_norm=pair_norm)
    made_up.assert_scores(model, lambda tokens, pairs: plain.scores(model, tokens[:, 0], pairs, pair_norm), world)


def test_a_search_uses_the_direction_that_scores_use():
    model = small(pair_norm="coordinate").float()
    pairs = model.world_pairs("closed")[:3]
    torch.testing.assert_close(
        model.label_tables(pairs.numpy()).pair, F.normalize(model.scoring("closed").table(pairs))
    )


def test_the_closed_form_is_autograds_in_value_and_gradient():
    torch.manual_seed(0)
    classifier, features, labels = nn.Linear(7, 3).double(), torch.randn(5, 7).double(), torch.tensor([0, 2, 2, 1, 0])
    loss, gradient = ivr.loss_and_gradient(classifier, features, labels)
    expected = torch.column_stack(torch.autograd.grad(loss, list(classifier.parameters()), create_graph=True))
    torch.testing.assert_close(gradient, expected)
    assert_same_value_and_gradients(classifier, gradient.square().sum(), expected.square().sum())


def test_a_mask_keeps_250_channels_and_depends_on_the_class_alone():
    masks = small().attribute_twins.masks(torch.tensor([2, 0, 2]))
    assert masks.sum(dim=1).tolist() == [250] * 3
    assert torch.equal(masks[0], masks[2])
    assert not torch.equal(masks[0], masks[1])


def test_equal_twins_on_equal_features_have_equal_gradients():
    twins = small().attribute_twins
    twins.twin.load_state_dict(twins.classifier.state_dict())
    twins.masks = lambda labels: torch.arange(300) < 250  # equal weights tie everywhere, which would keep no channel
    own, other = torch.randn(2, 4, 300).double()
    labels = torch.arange(4)
    assert twins.losses((own, own, other), labels, labels)[2] == 0
    assert twins.losses((own, other, other), labels, labels)[2] > 0
