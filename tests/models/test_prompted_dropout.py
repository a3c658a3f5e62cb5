"""Where the CLIP methods drop, and how much. A shape without the batch's axis is one mask for all images."""

from collections import Counter

import pytest
import torch.nn.functional as F

from tests.models.made_up import SMALL
from tests.models.prompted import batch_of, prompted

A, O, P = *SMALL.shape, len(SMALL.pairs["train"])  # noqa: E741
B, T, D, Q = P // 2, 17, 32, 6
ATTENTION = "attention weights"


@pytest.fixture
def dropped(monkeypatch):
    """Counts each rate with the shape of its mask."""
    calls, attend = Counter(), F.scaled_dot_product_attention

    def dropout(x, p, training, inplace=False):
        calls[p, tuple(x.shape)] += bool(p and training)
        return x

    def attention(*arguments, dropout_p=0.0, **options):
        calls[dropout_p, ATTENTION] += bool(dropout_p)
        return attend(*arguments, **options)

    monkeypatch.setattr(F, "dropout", dropout)
    monkeypatch.setattr(F, "scaled_dot_product_attention", attention)
    return calls


def dfsp(width, text_width):
    return {(0.3, (T, D)): 1, (0.3, (B, 4 * D)): 1, (0.3, (P, 4 * text_width)): 1}


def troika(width, text_width):
    traction = {(0.1, (B, n, size)): times for n in (P, A, O) for size, times in ((width, 6), (4 * width, 3))}
    return traction | {(0.5, (B, width)): 2}


def cams(width, text_width):
    blocks = 2 + 3  # a gathering for each tuned block, and a block for each path
    return {(0.5, (Q, D)): 1, (0.1, ATTENTION): blocks, (0.1, (B, Q, 4 * D)): blocks, (0.5, (B, width)): 3}


@pytest.mark.parametrize(
    ("expected", "overrides", "shape"), [(dfsp, [], [T]), (troika, [], [T]), (cams, [f"model.queries={Q}"], [2, T])]
)
def test_a_training_step_drops_where_the_authors_do(expected, overrides, shape, dropped):
    model = prompted(expected.__name__, *overrides)
    model.train().losses(batch_of(model, *shape))
    width, text_width = model.labels.width, model.labels.tower.width
    names = {(0.3, (A, text_width)): 1, (0.3, (O, text_width)): 1}
    assert +dropped == Counter(names | expected(width, text_width))
