"""From gradients to a step: parameter groups, the schedule, clipping, the loss scale and weight averaging."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from czsl.config.schema import TrainerSettings, is_among
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError, first_few


def lr_factor(settings: TrainerSettings, steps_done: int, steps_per_epoch: int) -> float:
    """What every group's learning rate is multiplied by in the next step."""
    warmup = settings.warmup_epochs * steps_per_epoch
    factor = min((steps_done + 1) / warmup, 1.0) if warmup else 1.0
    if settings.schedule == "cosine" and steps_done > warmup:
        done = (steps_done - warmup) / (steps_per_epoch * settings.epochs - warmup)
        factor *= (1 + math.cos(math.pi * done)) / 2
    elif settings.schedule == "step":
        epochs, when = steps_done // steps_per_epoch, settings.step_epochs
        factor *= settings.step_factor ** (epochs // when if isinstance(when, int) else sum(epochs >= e for e in when))
    return factor


class Optimizer:
    """A PyTorch optimiser on a model's trained parameters, with its schedule and its loss scale."""

    def __init__(self, model: nn.Module, settings: TrainerSettings, runtime: Runtime, steps_per_epoch: int) -> None:
        named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.settings = settings
        self.parameters = list(named.values())
        self.last_lr = settings.lr  # of the latest step, outside `group_lr`
        self._factor = partial(lr_factor, settings, steps_per_epoch=steps_per_epoch)
        groups = [{"params": parameters, "lr": lr} for lr, parameters in _by_lr(named, settings).items()]
        options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
        self.inner: torch.optim.Optimizer
        if settings.optimizer == "sgd":  # not fused: that leaves its momentum unset if the first step overflows
            self.inner = torch.optim.SGD(groups, momentum=settings.momentum, **options)
        else:
            kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
            self.inner = kind(groups, eps=settings.eps, fused=True, **options)
        self.scheduler = LambdaLR(self.inner, self._factor)
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)

    @property
    def steps_done(self) -> int:
        return self.scheduler.last_epoch

    def step(self, frozen: Iterable[Tensor] = ()) -> None:
        """Clips the gradients, updates all parameters but the `frozen` ones, and advances the schedule."""
        for parameter in frozen:
            parameter.grad = None  # a zero would still let momentum and weight decay move it
        self.last_lr = self.settings.lr * self._factor(self.steps_done)
        if any(parameter.grad is not None for parameter in self.parameters):
            if self.settings.clip_norm is not None:
                self.scaler.unscale_(self.inner)
                nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
            self.scaler.step(self.inner)
            self.scaler.update()
            self.inner.zero_grad()
        with warnings.catch_warnings(action="ignore"):  # it warns if the loss scale made the first step be skipped
            self.scheduler.step()

    def gradient_norm(self, term: Tensor) -> float:
        """Through the loss scale, without which fp16 would round small gradients to zero."""
        scale = self.scaler.get_scale()
        while term.requires_grad:
            gradients = torch.autograd.grad(term * scale, self.parameters, retain_graph=True, allow_unused=True)
            norm = float(nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None])) / scale
            if math.isfinite(norm) or scale <= 1:
                return norm
            scale /= 8  # the scaler has yet to find a scale that does not overflow
        return 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self.steps_done, "optimiser": self.inner.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.inner.load_state_dict(state["optimiser"])
        for group, lr in zip(self.inner.param_groups, self.scheduler.base_lrs, strict=True):
            group["initial_lr"] = lr  # checkpoints of version 1 and 2 lack it
        self.scheduler = LambdaLR(self.inner, self._factor, last_epoch=state["steps_done"] - 1)
        if state["scaler"]:  # empty where the earlier device needed no loss scaling
            self.scaler.load_state_dict(state["scaler"])


def _by_lr(named: Mapping[str, nn.Parameter], settings: TrainerSettings) -> dict[float, list[nn.Parameter]]:
    """A parameter takes the rate of the longest name in `group_lr` that it lies under."""
    for group in settings.group_lr:
        # An experiment that tunes its backbone names a rate for it, and must still run with the backbone frozen.
        if group != "backbone" and not any(is_among(name, (group,)) for name in named):
            trained = list(dict.fromkeys(".".join(name.split(".")[:2]) for name in named))
            raise CzslError(f"trainer.group_lr.{group} names nothing that is trained. Use: {first_few(trained, 12)}.")
    by_lr: dict[float, list[nn.Parameter]] = {} if named else {settings.lr: []}
    for name, parameter in named.items():
        group = max((group for group in settings.group_lr if is_among(name, (group,))), key=len, default="")
        by_lr.setdefault(settings.group_lr.get(group, settings.lr), []).append(parameter)
    return by_lr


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
