"""One training loop for every model. It knows nothing of files, validation or tracking."""

import inspect
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from czsl.config.schema import TrainerSettings
from czsl.data.augmentation import Step
from czsl.data.dataset import Samples
from czsl.data.loader import Loader, Source, progress
from czsl.data.sampler import MicroBatch, plan_epoch, torch_seed
from czsl.data.tokens import check_range
from czsl.models.base import Losses, Model
from czsl.training.optimizer import Optimizer, WeightAverage
from czsl.utils import distributed
from czsl.utils.errors import CzslError

BATCHES_PER_CHECK = 50  # the loss is read this rarely, since reading it waits for the GPU
STATISTICS_BATCHES = 32  # from which the BatchNorm statistics of averaged weights are estimated


class Trainer:
    """Trains any model, an epoch at a time.

    All randomness of an epoch comes from the seed and the epoch's number, so a resume needs no generator state.
    Between epochs the model holds the weights to evaluate: with `average_epochs`, the averaged ones.
    """

    def __init__(self, model: Model, samples: Samples, loader: Loader, settings: TrainerSettings, seed: int) -> None:
        self.model = model
        self.loader = loader
        self.settings = settings.for_width(model.backbone.width)
        self.seed = seed
        self.runtime = loader.runtime
        self.images = TrainingSet(samples, model, loader, settings.augment, seed)
        self.pairs = torch.from_numpy(samples.pairs).to(self.runtime.device)
        self.epochs_done = 0
        steps_per_epoch = math.ceil(len(samples) / (settings.batch_size * settings.accumulate))
        self.optimizer = Optimizer(model, self.settings, self.runtime, steps_per_epoch)
        self.parameters = self.optimizer.parameters
        horizon = settings.average_epochs * steps_per_epoch
        self.average = WeightAverage(self.parameters, horizon) if horizon and self.parameters else None
        self.parallel: nn.Module = model
        if distributed.count() > 1 and self.parameters:
            self.parallel = _data_parallel(model)
        self.forward = torch.compile(self.parallel) if settings.compile else self.parallel

    def train_epoch(self) -> dict[str, float]:
        """Returns the epoch's mean losses and diagnostics."""
        epoch = self.epochs_done + 1
        source = self.images.load()
        started = time.perf_counter()
        plan = self._plan(epoch)
        with torch.no_grad():
            self.model.eval().before_epoch(self.images, epoch)
        torch.manual_seed(torch_seed(self.seed, epoch, distributed.rank()))
        self._swap_average()
        self.model.train()

        meter = LossMeter()
        norms: dict[str, float] = {}
        frozen = list(self.model.frozen_in(epoch))
        batches = self.loader.batches(source, [batch.rows for batch in plan], epoch)
        bar = progress(plan, f"Epoch {epoch}/{self.settings.epochs}")
        for index, (batch, (rows, inputs)) in enumerate(zip(bar, batches, strict=True)):
            logs_norms = index == 0 and self.settings.gradient_norms
            losses = self.train_step(batch, inputs, rows, frozen, norms if logs_norms else None)
            meter.add(losses, batch.rows.shape[1] if batch.weight else 0)
            if (index + 1) % BATCHES_PER_CHECK == 0:
                bar.set_postfix(loss=self._finite(meter.means(), plan[: index + 1], epoch)["loss"])
        means = self._finite(meter.means(), plan, epoch)

        self._swap_average()
        statistics = self._statistics()
        if self.average and statistics:
            self._estimate_statistics(plan[:STATISTICS_BATCHES], epoch)
        distributed.copy_from_main(statistics)  # each process has kept those of its own images
        self.epochs_done = epoch
        speed = len(self.pairs) / (time.perf_counter() - started)
        self.refresh()
        return means | norms | {"lr": self.optimizer.last_lr, "images_per_second": speed}

    def train_step(
        self,
        batch: MicroBatch,
        inputs: Tensor,
        rows: Tensor,
        frozen: Sequence[Tensor] = (),
        norms: dict[str, float] | None = None,
    ) -> Losses:
        """One forward and backward pass and, if `batch` ends a step, the optimiser's step.

        Args:
            batch: its weight in the step, and whether it ends the step.
            inputs: pixels [V, B, 3, H, W] or frozen tokens [V, B, T, D] of V views of B images.
            rows: [V, B], their places in the training split.
            frozen: the parameters that the step must leave as they are.
            norms: is filled with each loss term's gradient norm.
        """
        parallel = self.parallel
        is_wrapped = self.forward is not self.model
        if norms is not None and is_wrapped:  # a compiled or distributed graph allows only one backward pass
            norms |= self._gradient_norms_apart(inputs, rows)
        local = isinstance(parallel, DistributedDataParallel) and not batch.ends_step
        with parallel.no_sync() if local else nullcontext():  # type: ignore[operator]
            with self.runtime.autocast():
                losses = self.forward(inputs, *self._labels(rows))
            if norms is not None and not is_wrapped:
                norms |= self._gradient_norms(losses)
            # DistributedDataParallel averages over the processes, and the weights are meant to be summed.
            self.optimizer.scaler.scale(losses.total * (batch.weight * distributed.count())).backward()
        if batch.ends_step:
            self.optimizer.step(frozen)
            if self.average:
                self.average.update(self.optimizer.steps_done)
        return losses

    @torch.no_grad()
    def refresh(self) -> None:
        """Lets the model update what it derives from the training images."""
        self.model.eval()
        self.model.refresh(self.images, self.epochs_done)

    def state_dict(self) -> dict[str, Any]:
        unaveraged = self.average.spare if self.average else []
        return {"epochs_done": self.epochs_done, **self.optimizer.state_dict(), "unaveraged": unaveraged}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs_done = state["epochs_done"]
        self.optimizer.load_state_dict(state)
        if self.average:
            self.average.spare = [tensor.to(self.runtime.device) for tensor in state["unaveraged"]]

    def _plan(self, epoch: int) -> list[MicroBatch]:
        rng = np.random.default_rng([self.seed, epoch])
        sizes = self.settings.batch_size, self.settings.accumulate
        pairs = self.model.vocabulary.objects_by_kind(self.images.samples.pairs)
        return plan_epoch(pairs, self.model.needs_partners, *sizes, rng, distributed.rank(), distributed.count())

    def _labels(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The arguments of `Model.forward` after its inputs."""
        pairs = self.pairs[rows]
        return (pairs[0], rows[0], pairs[1:]) if len(rows) > 1 else (pairs[0], rows[0])

    def _swap_average(self) -> None:
        if self.average:
            self.average.swap()

    def _batch_norms(self) -> list[Any]:
        """The layers, such as BatchNorm, that a forward pass in training changes by itself."""
        return [layer for layer in self.model.modules() if getattr(layer, "track_running_stats", 0) and layer.training]

    def _statistics(self) -> list[Tensor]:
        return [buffer for norm in self._batch_norms() for buffer in norm.buffers(recurse=False)]

    @torch.no_grad()
    def _estimate_statistics(self, plan: Sequence[MicroBatch], epoch: int) -> None:
        """The running statistics are those of the last steps' weights, and do not fit their average.

        Dropout stays on: the layers after a norm have learnt the scale that it gives to inputs with dropout.
        """
        momenta = {norm: norm.momentum for norm in self._batch_norms()}
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean over the batches
        for rows, inputs in self.loader.batches(self.images.load(), [batch.rows for batch in plan], epoch):
            with self.runtime.autocast():
                self.model(inputs, *self._labels(rows))
        for norm, momentum in momenta.items():
            norm.momentum = momentum

    def _gradient_norms(self, losses: Losses) -> dict[str, float]:
        return {f"gradient_norm/{name}": self.optimizer.gradient_norm(term) for name, term in losses.terms.items()}

    def _gradient_norms_apart(self, inputs: Tensor, rows: Tensor) -> dict[str, float]:
        """In a pass of their own that leaves training as it was."""
        device, kept = self.runtime.device, [(buffer, buffer.clone()) for buffer in self._statistics()]
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), self.runtime.autocast():
            losses = self.model(inputs, *self._labels(rows))
        norms = self._gradient_norms(losses)
        for buffer, before in kept:
            buffer.copy_(before)
        return norms

    def _finite(self, means: dict[str, float], plan: Sequence[MicroBatch], epoch: int) -> dict[str, float]:
        broken = [name[5:] for name, value in means.items() if name.startswith("loss/") and not math.isfinite(value)]
        if broken:
            self._check_tokens(plan[-BATCHES_PER_CHECK:], epoch)
            precision = "" if self.runtime.dtype == torch.float32 else ", or with precision=fp32"
            raise CzslError(
                f"The loss became NaN or infinite in epoch {epoch} (terms: {', '.join(broken)}). Earlier checkpoints "
                f"are intact. Start a new run with a trainer.lr below {self.settings.lr:g}{precision}."
            )
        return means

    def _check_tokens(self, plan: Sequence[MicroBatch], epoch: int) -> None:
        """No step waits to check its tokens, so they are read again before the learning rate is blamed."""
        backbone = self.model.backbone
        for _, inputs in self.loader.batches(self.images.load(), [batch.rows.ravel() for batch in plan], epoch):
            if inputs.is_floating_point():
                check_range(inputs)
            elif backbone.has_frozen_part:
                with self.runtime.autocast():
                    check_range(backbone.frozen_tokens(inputs, self.model.reads_patches))


def _data_parallel(model: Model) -> DistributedDataParallel:
    """Buffers, such as RAPR's databases, are the same in every process, so no step needs to send them."""
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
    return DistributedDataParallel(model, **options)


@dataclass(eq=False)
class TrainingSet:
    """The training images, for the loop and for a model that wants to embed some of them."""

    samples: Samples
    model: Model
    loader: Loader
    augment: Sequence[Step]
    seed: int
    _source: Source | None = None
    _unaugmented: dict[bytes, Source] = field(default_factory=dict)

    def load(self) -> Source:
        """Where batches are read from. The first call encodes the images that the token cache lacks."""
        if self._source is None:
            self._source = self.loader.source(self.samples.files, "train", self.augment, self.seed, every_step=True)
        return self._source

    def encode(self, rows: np.ndarray, encoder: Callable[[Tensor], Tensor]) -> Tensor:
        """As `TrainingImages.encode`."""
        if not self.augment:
            self.load()
        return self.encode_sample(rows, encoder)

    def encode_sample(self, rows: np.ndarray, encoder: Callable[[Tensor], Tensor]) -> Tensor:
        """As `encode`, but it does not make all training images be loaded."""
        source, places = self._without_augmentation(rows)
        parts = []
        for _, inputs in self.loader.in_order(source, places, "Encoding training images"):
            with self.loader.runtime.autocast():
                encoded = encoder(self.model.tokens(inputs))
            parts.append(encoded.cpu() if distributed.count() > 1 else encoded)
        return torch.cat(distributed.gather_shares(parts)).to(self.model.device)

    def _without_augmentation(self, rows: np.ndarray) -> tuple[Source, np.ndarray]:
        if self._source is not None and not self.augment:
            return self._source, rows
        if rows.tobytes() not in self._unaugmented:
            self._unaugmented[rows.tobytes()] = self.loader.source(self.samples.select(rows).files, "sampled training")
        return self._unaugmented[rows.tobytes()], np.arange(len(rows))


class LossMeter:
    """An epoch's mean losses, added up on the device so that no step waits for them."""

    def __init__(self) -> None:
        self._images = 0
        self._sums: dict[tuple[str, ...], Tensor] = {}  # by the names of a step's values, which may vary

    def add(self, losses: Losses, images: int) -> None:
        values = {f"loss/{name}": term for name, term in losses.terms.items()} | losses.diagnostics
        with torch.no_grad():
            stacked, names = torch.stack(list(values.values())), tuple(values)
            if names not in self._sums:
                self._sums[names] = torch.zeros_like(stacked, dtype=torch.float64)
            self._sums[names].add_(stacked, alpha=images)
        self._images += images

    def means(self) -> dict[str, float]:
        """Over the images of all processes. A value that a step lacks counts as 0 there."""
        own = [dict(zip(names, sums.tolist(), strict=True)) for names, sums in self._sums.items()]
        shares = distributed.gather_shares([(self._images, own)])
        totals: Counter[str] = Counter()
        for sums in (sums for _, share in shares for sums in share):
            totals.update(sums)
        images = sum(images for images, _ in shares)
        means = {name: total / images for name, total in totals.items()}
        return {"loss": sum(value for name, value in means.items() if name.startswith("loss/"))} | means
