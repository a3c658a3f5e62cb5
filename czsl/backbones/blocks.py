"""Finds a network's blocks, and cuts it below one of them, so that the lower part can be cached.

It works through forward hooks, so that czsl need not rewrite the forward pass of each library and architecture.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

BLOCK_LISTS = ("resblocks", "blocks", "stages", "layers", "layer")  # their names in open_clip, timm and transformers


@contextmanager
def hooked(modules: Iterable[nn.Module], hook: Callable[..., Any], before: bool = False) -> Iterator[None]:
    """Calls `hook(module, args, kwargs, output)` after each of `modules`, or `hook(module, args, kwargs)` before."""
    thread = threading.get_ident()

    def in_this_thread(*arguments: Any) -> Any:  # a server may run one model in several
        return hook(*arguments) if threading.get_ident() == thread else None

    with ExitStack() as handles:
        for module in modules:
            register = module.register_forward_pre_hook if before else module.register_forward_hook
            handles.enter_context(register(in_this_thread, with_kwargs=True))
        yield


def state_of(output: Any) -> Tensor:
    """The hidden state in a block's output. Some blocks return their attention weights too."""
    return output[0] if isinstance(output, tuple) else output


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
    """One call of a module in a forward pass, as a hook saw it."""

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any

    def reads(self, state: Tensor) -> bool:
        """Whether `state` itself was the first argument."""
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
        first = calls[start].args[0]
        state = first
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
        """Runs `features(images)` as far as the cut: [B, 3, H, W] -> [B, positions, width]."""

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
