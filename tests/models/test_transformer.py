import pytest
import torch

from czsl.models.layers.pair_lists import primitive_means, reusing
from czsl.models.layers.transformer import Attention, CrossBlock, SelfBlock, attention, heads_for
from tests.models.support import assert_same_value_and_gradients, shaken
from tests.plain import clip_methods as plain


def sequences(*shapes):
    torch.manual_seed(0)
    return (torch.randn(*shape, 128, dtype=torch.float64) for shape in shapes)


def test_blocks_equal_pytorchs_attention_with_several_heads():
    x, y, probe = sequences((3, 4), (3, 5), ())
    own, cross = shaken(SelfBlock(128)).double(), shaken(CrossBlock(128)).double()
    for block, fast, expected in (
        (own, own(x), plain.self_block(own, x)),
        (own, own.at(x, 2), plain.self_block(own, x)[:, 2]),
        (cross, cross(x[0], y), plain.cross_block(cross, x[:1].expand(3, -1, -1), y)),
        (cross, cross.one(x[:, 0], y), plain.cross_block(cross, x[:, :1], y)[:, 0]),
    ):
        assert_same_value_and_gradients(block, (fast @ probe).sin().sum(), (expected @ probe).sin().sum())
    torch.testing.assert_close(attention(x[0], y, y.flip(2), 2), plain.attention(x[0], y, y.flip(2), 2))


def test_one_query_drops_the_weights_that_pytorch_drops():
    (x, y), layer = sequences((3,), (3, 5)), shaken(Attention(128, dropout=0.5)).double().train()
    torch.manual_seed(1)
    fast = layer.of_one(x, y)
    torch.manual_seed(1)
    torch.testing.assert_close(fast, layer(x[:, None], y, y)[0][:, 0])


@pytest.mark.parametrize(("width", "heads"), [(16, 1), (128, 2), (768, 12), (1024, 16), (200, 2)])
def test_heads_divide_the_width(width, heads):
    assert heads_for(width) == heads


def test_a_primitive_without_pairs_has_a_mean_of_zero():
    pairs = torch.tensor([[0, 0], [0, 1], [2, 1]])
    assert primitive_means(torch.tensor([1.0, 3.0, 7.0]), pairs, (3, 2)).tolist() == [2, 0, 7, 1, 5]


def test_a_table_is_reused_only_for_its_own_pairs():
    look_up = reusing(torch.tensor([10, 20]), torch.tensor([[0, 1], [1, 0]]), (2, 2), lambda pairs: -pairs.sum(dim=1))
    assert look_up(torch.tensor([[1, 0], [0, 1]])).tolist() == [20, 10]
    assert look_up(torch.tensor([[1, 0], [1, 1]])).tolist() == [-1, -2]
