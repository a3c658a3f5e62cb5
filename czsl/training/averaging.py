"""A moving average of the trained weights."""

from collections.abc import Sequence

import torch
from torch import Tensor


class WeightAverage:
    """Holds whichever of the two sets of weights the model does not. It is the plain mean of the first `horizon`
    steps, and an exponential average with that time constant from then on."""

    def __init__(self, parameters: Sequence[Tensor], horizon: float) -> None:
        self.parameters, self.horizon = list(parameters), max(horizon, 1.0)
        self.spare = [parameter.detach().clone() for parameter in self.parameters]

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        torch._foreach_lerp_(self.spare, self.parameters, 1 / min(steps_done, self.horizon))

    @torch.no_grad()
    def swap(self) -> None:
        for parameter, spare in zip(self.parameters, self.spare, strict=True):
            held = parameter.clone()
            parameter.copy_(spare)
            spare.copy_(held)
