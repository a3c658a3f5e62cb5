"""The residual adapter that makes one path's version of the global token."""

import torch
from torch import Tensor, nn

HEAD_WIDTH = 64


class QuickGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class Adapter(nn.Module):
    """An MLP on the global token or, with `attends`, a whole transformer block read at that token."""

    def __init__(self, width: int, dropout: float, attends: bool) -> None:
        super().__init__()
        self.attends = attends
        if attends:
            self.attention_norm = nn.LayerNorm(width)
            heads = width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1
            self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            QuickGelu(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, width),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        token = tokens[:, 0]
        if self.attends:
            normed = self.attention_norm(tokens)
            token = token + self.attention(normed[:, :1], normed, normed, need_weights=False)[0][:, 0]
        return token + self.mlp(token)
