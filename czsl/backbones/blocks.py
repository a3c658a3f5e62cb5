"""Finds a network's blocks, and cuts it below one of them, so that the lower part can be cached."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from czsl.backbones.hooks import hooked, state_of

BLOCK_LISTS = ("resblocks", "blocks", "stages", "layers", "layer")  # their names in open_clip, timm and transformers


def find_blocks(network: nn.Module) -> list[nn.Module]:
    """A ViT's transformer blocks, or the stages of a network whose grid shrinks. Lowest first."""
    if numbered := [child for name, child in network.named_children() if re.fullmatch(r"(layer|stage|s)\d+", name)]:
        return numbered
    lists = [
        module
        for name, module in network.named_modules()
        if name.rpartition(".")[2] in BLOCK_LISTS and isinstance(module, nn.ModuleList | nn.Sequential)
    ]
    return list(max(lists, key=lambda module: sum(p.numel() for p in module.parameters()), default=[]))


class Call(NamedTuple):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any

    def reads(self, state: Tensor) -> bool:
        return bool(self.args) and self.args[0] is state


class _Reached(Exception):
    """Ends a forward pass early. Its argument is the state at that point."""


@dataclass
class Cut:
    """The modules above the cut, each with what the network passes it beside the state, such as rotary positions."""

    steps: list[tuple[nn.Module, tuple[Any, ...], dict[str, Any]]]
    grid: tuple[int, ...]  # of the state at the cut; empty if that is a sequence

    @classmethod
    def below(cls, blocks: Sequence[nn.Module], calls: Sequence[Call], features: Tensor) -> "Cut | None":
        """From the `calls` of a pass that gave `features`. None unless each module just reads the one before it."""
        start = next((index for index, call in enumerate(calls) if call.module is blocks[0] and call.args), None)
        if start is None:
            return None
        first = state = calls[start].args[0]
        steps = []
        for call in calls[start:]:
            if call.reads(state) and (state is not features or call.output is features):
                steps.append((call.module, call.args[1:], call.kwargs))
                state = state_of(call.output)
        if state is not features or [step[0] for step in steps[: len(blocks)]] != list(blocks):
            return None
        cut = cls(steps, tuple(first.shape[2:]) if first.ndim == 4 else ())
        again = cut.upper(cut._as_rows(first))
        return cut if torch.allclose(again, features, rtol=1e-3, atol=1e-4 * float(features.abs().max())) else None

    def lower(self, features: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Runs `features(images)` as far as the cut."""

        def stop(_: nn.Module, args: tuple[Any, ...], __: object) -> None:
            raise _Reached(args[0])

        try:
            with hooked([self.steps[0][0]], stop, before=True):
                features(images)
        except _Reached as reached:
            return self._as_rows(reached.args[0])
        raise RuntimeError("The network did not run its first tuned block.")

    def upper(self, rows: Tensor) -> Tensor:
        """From the output of `lower` to that of `features`."""
        self.steps = _on(rows.device, self.steps)
        state = rows.mT.unflatten(2, self.grid) if self.grid else rows
        for module, args, kwargs in self.steps:
            state = state_of(module(state, *args, **kwargs))
        return state

    def _as_rows(self, state: Tensor) -> Tensor:
        return state.flatten(2).mT if self.grid else state


def _on(device: torch.device, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on(device, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_on(device, item) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value
