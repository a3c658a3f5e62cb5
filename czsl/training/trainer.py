"""One training loop for every model. It knows nothing of files, validation or tracking."""

import inspect
import math
import time
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from czsl import distributed
from czsl.config.schema import TrainerSettings
from czsl.data.dataset import Samples
from czsl.data.feeding import Feeder, progress
from czsl.errors import CzslError
from czsl.models.base import Losses, Model
from czsl.training.averaging import WeightAverage
from czsl.training.batches import Share, plan_epoch
from czsl.training.images import TrainingSet

BATCHES_PER_CHECK = 50  # the loss is read this rarely, since reading it waits for the GPU


class Trainer:
    """All randomness of an epoch comes from the seed and the epoch's number, so a resume needs no generator state.
    Between epochs the model holds the weights to evaluate: with `average_epochs`, the averaged ones."""

    def __init__(self, model: Model, samples: Samples, feeder: Feeder, settings: TrainerSettings, seed: int) -> None:
        self.model, self.feeder, self.settings, self.seed = model, feeder, settings, seed
        self.runtime = feeder.runtime
        self.images = TrainingSet(samples, model, feeder, settings.augment, seed)
        self.pairs = torch.from_numpy(samples.pairs).to(self.runtime.device)
        self.epochs_done = self.steps_done = 0
        self.steps_per_epoch = math.ceil(len(samples) / (settings.batch_size * settings.accumulate))
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(
            [{"params": self.parameters}], settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        self.scaler = torch.amp.GradScaler(self.runtime.device.type, enabled=self.runtime.dtype == torch.float16)
        horizon = settings.average_epochs * self.steps_per_epoch
        self.average = WeightAverage(self.parameters, horizon) if horizon and self.parameters else None
        self.parallel: nn.Module = model
        if distributed.count() > 1 and self.parameters:
            self.parallel = _data_parallel(model)
        self.forward = torch.compile(self.parallel) if settings.compile else self.parallel

    def train_epoch(self) -> dict[str, float]:
        """Returns the epoch's mean losses and diagnostics."""
        epoch, settings, source = self.epochs_done + 1, self.settings, self.images.source
        started = time.perf_counter()  # after `source`, which may first fill the token cache
        rank, ranks = distributed.rank(), distributed.count()
        rng = np.random.default_rng([self.seed, epoch])
        pairs = self.images.samples.pairs
        shares = plan_epoch(
            pairs, self.model.needs_partners, settings.batch_size, settings.accumulate, rng, rank, ranks
        )
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch, rank]).generate_state(1)[0]))
        self._swap_average()
        self.model.train()

        totals, norms = _Totals(), {}
        batches = self.feeder.batches(source, [share.rows for share in shares], epoch)
        bar = progress(shares, f"Epoch {epoch}/{settings.epochs}")
        for index, (share, (rows, inputs)) in enumerate(zip(bar, batches, strict=True)):
            if index == 0 and settings.gradient_norms:
                norms = self._gradient_norms(inputs, rows[0])
            totals.add(self.train_step(share, inputs, rows[0]), share.rows.shape[1] if share.weight else 0)
            if (index + 1) % BATCHES_PER_CHECK == 0:
                bar.set_postfix(loss=self._finite(totals.means(), epoch)["loss"])
        means = self._finite(totals.means(), epoch)

        self._swap_average()
        self.epochs_done = epoch
        speed = len(pairs) / (time.perf_counter() - started)
        self.refresh()
        return means | norms | {"lr": self.optimiser.param_groups[0]["lr"], "images_per_second": speed}

    def train_step(self, share: Share, inputs: Tensor, rows: Tensor) -> Losses:
        parallel = self.parallel
        local = isinstance(parallel, DistributedDataParallel) and not share.ends_step
        with parallel.no_sync() if local else nullcontext():  # type: ignore[operator]
            with self.runtime.autocast():
                losses = self.forward(inputs, self.pairs[rows], rows)
            # DistributedDataParallel averages over the processes, and the weights are meant to be summed.
            self.scaler.scale(losses.total * (share.weight * distributed.count())).backward()
        if share.ends_step:
            self.optimiser.param_groups[0]["lr"] = self._learning_rate()
            self.scaler.step(self.optimiser)
            self.scaler.update()
            self.optimiser.zero_grad()
            self.steps_done += 1
            if self.average:
                self.average.update(self.steps_done)
        return losses

    @torch.no_grad()
    def refresh(self) -> None:
        self.model.eval()
        self.model.refresh(self.images, self.epochs_done)

    def state_dict(self) -> dict[str, Any]:
        return {
            "epochs_done": self.epochs_done,
            "steps_done": self.steps_done,
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "unaveraged": self.average.spare if self.average else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs_done, self.steps_done = state["epochs_done"], state["steps_done"]
        self.optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:  # empty where the earlier device needed no loss scaling
            self.scaler.load_state_dict(state["scaler"])
        if self.average:
            self.average.spare = [tensor.to(self.runtime.device) for tensor in state["unaveraged"]]

    def _swap_average(self) -> None:
        if self.average:
            self.average.swap()

    def _learning_rate(self) -> float:
        if self.settings.schedule == "constant":
            return self.settings.lr
        done = self.steps_done / (self.steps_per_epoch * self.settings.epochs)
        return self.settings.lr * (1 + math.cos(math.pi * done)) / 2

    def _gradient_norms(self, inputs: Tensor, rows: Tensor) -> dict[str, float]:
        """Of each weighted loss term on one batch, in a pass of its own that leaves training as it was."""
        device = self.runtime.device
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), self.runtime.autocast():
            terms = self.model(inputs, self.pairs[rows], rows).terms
        norms = {}
        for name, term in terms.items():
            gradients = torch.autograd.grad(term, self.parameters, retain_graph=True, allow_unused=True)
            norms[f"gradient_norm/{name}"] = float(nn.utils.get_total_norm([g for g in gradients if g is not None]))
        return norms

    def _finite(self, means: dict[str, float], epoch: int) -> dict[str, float]:
        broken = [name[5:] for name, value in means.items() if name.startswith("loss/") and not math.isfinite(value)]
        if broken:
            precision = "" if self.runtime.dtype == torch.float32 else ", or with precision=fp32"
            raise CzslError(
                f"The loss became NaN or infinite in epoch {epoch} (terms: {', '.join(broken)}). Earlier checkpoints "
                f"are intact. Start a new run with a trainer.lr below {self.settings.lr:g}{precision}."
            )
        return means


def _data_parallel(model: Model) -> DistributedDataParallel:
    """Buffers, such as RAPR's databases, are the same in every process, so no step needs to send them."""
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
    return DistributedDataParallel(model, **options)


class _Totals:
    """Sums over the images of an epoch, kept on the device."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.sums = torch.zeros(())

    def add(self, losses: Losses, images: int) -> None:
        total = losses.total
        values = {"loss": total} | {f"loss/{name}": term for name, term in losses.terms.items()} | losses.diagnostics
        self.names = list(values)
        self.sums = self.sums + images * torch.stack([torch.ones_like(total), *values.values()]).detach().double()

    def means(self) -> dict[str, float]:
        images, *sums = distributed.sum_over_ranks(self.sums.clone()).tolist()
        return {name: value / images for name, value in zip(self.names, sums, strict=True)}
