"""Pulls each label's embedding towards an image's patches. Shapes: B images, T tokens, N labels, E width."""

import torch
from torch import Tensor, nn

from czsl.models.layers.transformer import attention, heads_for, mlp

STARTING_STRENGTH = 0.1


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads_for(width)
        self.query, self.keys_and_values = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout), nn.Dropout(dropout))

    def forward(self, labels: Tensor, memory: Tensor) -> Tensor:
        keys, values = memory.chunk(2, dim=-1)
        labels = labels + self.out(attention(self.query(labels), keys, values, self.heads))
        return labels + self.mlp(labels)


class Traction(nn.Module):
    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(Layer(width, dropout) for _ in range(layers))
        self.strength = nn.Parameter(torch.full((width,), STARTING_STRENGTH))  # lambda

    def memory(self, patches: Tensor) -> Tensor:
        """[B, T, E] -> [B, layers, T, 2E]: each layer's keys and values, which serve all labels of all paths."""
        normed = self.norm(patches)
        return torch.stack([layer.keys_and_values(normed) for layer in self.layers], dim=1)  # type: ignore[operator]

    def forward(self, labels: Tensor, memory: Tensor) -> Tensor:
        """Unit vectors, [N, E] for all images or [B, N, E] -> [B, N, E]."""
        pulled = labels
        for layer, keys_and_values in zip(self.layers, memory.unbind(dim=1), strict=True):
            pulled = layer(pulled, keys_and_values)
        return torch.addcmul(labels, self.strength, pulled)
