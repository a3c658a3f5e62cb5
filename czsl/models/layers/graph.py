"""The graph network of CGE and Co-CGE: word vectors in, one unit vector per pair out.

A pair links its own node, its attribute and its object to each other, and every node links to itself.
Shapes: N = A + O primitives, attributes first; G pairs in the graph; P pairs asked for; W, H and E are the widths of
the word vectors, the hidden states and the outputs.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.data.vocabulary import Vocabulary
from czsl.models.parts import Negatives, PairClasses

PAIRS_AT_A_TIME = 2048  # whose hidden states are held at once outside training: 34 MB at H = 4096


class PairGraph(nn.Module):
    """Two graph convolutions over attributes, objects and pairs, computed without an adjacency matrix.

    Args:
        vocabulary: the model's vocabulary.
        negatives: the pairs that are nodes.
        widths: W, H and E.
        dropout: before the first layer.
        hidden_dropout: before the second layer.
    """

    weights: Tensor  # [G]: r, each pair's weight in its primitives' averages

    def __init__(
        self,
        vocabulary: Vocabulary,
        negatives: Negatives,
        widths: tuple[int, int, int],
        dropout: float,
        hidden_dropout: float,
    ) -> None:
        super().__init__()
        self.nodes = PairClasses(vocabulary, negatives)
        self.attribute_count = len(vocabulary.attributes)
        self.first = nn.Linear(*widths[:2])
        self.second = nn.Linear(*widths[1:])
        self.dropout = nn.Dropout(dropout)
        self.hidden_dropout = nn.Dropout(hidden_dropout)
        self.register_buffer("weights", torch.ones(len(self.nodes.pairs)))

    def forward(self, words: Tensor, pairs: Tensor) -> Tensor:
        """Training's table: [N, W], and pairs [P, 2] of the graph -> [P, E]. Only these pairs get hidden states."""
        primitives = self.dropout(words)
        own = self.dropout(self._sum_of_ends(words, self.nodes.pairs) / 2)
        averages = [
            self._primitive_averages(primitives, self._inflow(primitives, own)),
            self._pair_averages(primitives, own.index_select(0, self.nodes.targets(pairs)), pairs),
        ]
        # Back in full precision, since the lookups' gradients add up hundreds of rows in their input's type.
        hidden = self.hidden_dropout(self.first(torch.cat(averages)).relu()).to(words.dtype)
        primitives, own = hidden.split([len(words), len(pairs)])
        return F.normalize(self.second(self._pair_averages(primitives, own, pairs)).to(words.dtype), dim=1)

    def pair_table(self, words: Tensor) -> Callable[[Tensor], Tensor]:
        """Any pairs [P, 2] -> [P, E], without dropout. A pair outside the graph has r = 0, so it moves no other."""
        primitives, hidden_of = self._hidden_states(words)

        def table(pairs: Tensor) -> Tensor:
            averages = (self._pair_averages(primitives, hidden_of(part), part) for part in pairs.split(PAIRS_AT_A_TIME))
            return torch.cat([F.normalize(self.second(part).to(words.dtype), dim=1) for part in averages])

        return table

    def primitive_table(self, words: Tensor) -> Tensor:
        """[N, E], without dropout."""
        primitives, hidden_of = self._hidden_states(words)
        outputs = self.second(self._averages_in_chunks(primitives, hidden_of))
        return F.normalize(outputs.to(words.dtype), dim=1)

    def _hidden_states(self, words: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Without dropout: the primitives' [N, H], and a function from pairs to theirs."""
        averages = self._averages_in_chunks(words, lambda pairs: self._sum_of_ends(words, pairs) / 2)
        # A pair's average is its own input, the mean of two words. So the first layer is needed once per word.
        halves = self.first(words).to(words.dtype) / 2
        return self.first(averages).relu().to(words.dtype), lambda pairs: self._sum_of_ends(halves, pairs).relu_()

    def _averages_in_chunks(self, primitives: Tensor, states_of: Callable[[Tensor], Tensor]) -> Tensor:
        inflow = torch.zeros_like(primitives)
        for start in range(0, len(self.weights), PAIRS_AT_A_TIME):
            rows = slice(start, start + PAIRS_AT_A_TIME)
            inflow += self._inflow(primitives, states_of(self.nodes.pairs[rows]), rows)
        return self._primitive_averages(primitives, inflow)

    def _inflow(self, primitives: Tensor, own: Tensor, rows: slice = slice(None)) -> Tensor:
        """For each primitive, the sum of r (its companion's state + the pair's own) over the graph's `rows`."""
        ends = self._ends(self.nodes.pairs[rows])
        inflow = torch.zeros_like(primitives)
        for end, companion in ends, ends[::-1]:
            inflow.index_add_(0, end, self.weights[rows, None] * (primitives.index_select(0, companion) + own))
        return inflow

    def _primitive_averages(self, primitives: Tensor, inflow: Tensor) -> Tensor:
        ends = torch.cat(self._ends(self.nodes.pairs))
        degrees = self.weights.new_ones(len(primitives)).index_add_(0, ends, self.weights.repeat(2), alpha=2)
        return (primitives + inflow) / degrees[:, None]

    def _pair_averages(self, primitives: Tensor, own: Tensor, pairs: Tensor) -> Tensor:
        return self._sum_of_ends(primitives, pairs).add_(own).div_(3)

    def _sum_of_ends(self, primitives: Tensor, pairs: Tensor) -> Tensor:
        attributes, objects = self._ends(pairs)
        return primitives.index_select(0, attributes).add_(primitives.index_select(0, objects))

    def _ends(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of each pair's attribute and object among the N primitives."""
        return pairs[:, 0], pairs[:, 1] + self.attribute_count
