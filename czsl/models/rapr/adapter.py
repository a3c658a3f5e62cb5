"""The residual adapter that makes one path's version of the global token."""

from torch import Tensor, nn

from czsl.models.layers.transformer import HEAD_WIDTH, Attention, mlp


class Adapter(nn.Module):
    """An MLP on the global token or, with `attends`, a whole transformer block read at that token."""

    def __init__(self, width: int, dropout: float, attends: bool) -> None:
        super().__init__()
        if attends:
            self.attention_norm = nn.LayerNorm(width)
            self.attention = Attention(width, width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, dropout))

    def forward(self, token: Tensor, standardised: Tensor | None) -> Tensor:
        """[B, D] -> [B, D]. `standardised` [B, T, D] is all tokens after a LayerNorm without gain or bias, which
        the three adapters share."""
        if standardised is not None:
            token = token + self.attention.of_one(self.attention_norm(token), standardised, self.attention_norm)
        return token + self.mlp(token)
