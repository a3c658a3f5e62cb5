"""A whole epoch with its validation and checkpoints, through czsl's own `TrainingRun`, beside the loop of the field."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader

from czsl.data.dataset import Dataset, Samples
from czsl.data.loader import Pixels
from czsl.data.sampler import plan_epoch, torch_seed
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity
from czsl.runs.stored_run import LoadedModel
from czsl.runs.training_record import TrainingRecord
from czsl.training.initialization import Start
from czsl.training.run import TrainingRun
from tests.plain import ade as plain_ade
from tests.plain.protocol import dense_metrics

from . import ade
from .measuring import Case, Setup
from .workloads import UT_ZAPPOS, image_files, labelled, model_for, vocabulary_of

UT_ZAPPOS_IMAGES = 22_998, 3_214  # in training and in validation
ADE_IMAGES = 96, 14  # the same proportion; the plain form takes about a second for each on a CPU
DISTINCT_IMAGES = 1024  # more would only lengthen the set-up: an epoch reads a row of tokens for every sample
COMPCOS = "+experiment=compcos_ut_zappos", "labels.vectors=random", "backbone=resnet18"
SMALL_IMAGES = "backbone.resize=32", "backbone.crop=32"  # the cached token is the same size


class _Items(torch.utils.data.Dataset):
    """One image at a time: its inputs, then its partners', its attribute and its object."""

    def __init__(self, read: Callable[[int], Tensor], pairs: np.ndarray) -> None:
        self.read, self.pairs = read, pairs.tolist()

    def __getitem__(self, rows: Sequence[int]) -> tuple[Any, ...]:
        return *map(self.read, rows), *self.pairs[rows[0]]


class _PlainRun:
    """A copy of the model, trained on the same batches with the same dropout."""

    def __init__(self, run: TrainingRun, setup: Setup, fused: bool | None = None) -> None:
        self.model: Any = deepcopy(run.model)
        self.settings, self.splits, self.setup = run.settings, run.evaluator.dataset.splits, setup
        self.trained = {name: tensor for name, tensor in self.model.named_parameters() if tensor.requires_grad}
        rate, decay = self.settings.trainer.lr, self.settings.trainer.weight_decay
        self.optimizer = torch.optim.Adam(self.trained.values(), rate, weight_decay=decay, fused=fused)
        self.epoch, self.best = 0, -1.0

    def reader(self, split: str) -> Callable[[int], Tensor]:
        raise NotImplementedError

    def loss(self, views: Sequence[Tensor], pairs: Tensor) -> Tensor:
        raise NotImplementedError

    def scores(self, inputs: Tensor, pairs: Tensor) -> Tensor:
        raise NotImplementedError

    def run_epoch(self) -> dict[str, float]:
        self.epoch += 1
        seed, size, pairs = self.settings.seed, self.settings.trainer.batch_size, self.splits["train"].pairs
        shares = plan_epoch(pairs, self.model.needs_partners, size, 1, np.random.default_rng([seed, self.epoch]), 0, 1)
        torch.manual_seed(torch_seed(seed, self.epoch, 0))
        self.model.train()
        total = 0.0
        for *views, attributes, objects in self._batches("train", np.hstack([share.rows for share in shares]).T):
            loss = self.loss(views, torch.stack([attributes, objects], dim=1))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.item() * len(objects)

        metrics = self._validate()
        torch.save([self.trained, self.optimizer.state_dict()], self.setup.folder / "last.pt")
        if metrics["auc"] > self.best:
            self.best = metrics["auc"]
            torch.save(self.trained, self.setup.folder / "best.pt")
        return metrics | {"loss": total / len(pairs)}

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        self.model.eval()
        vocabulary, true = self.model.vocabulary, self.splits["val"].pairs
        pairs = vocabulary.candidates("closed", "val")
        table = torch.from_numpy(pairs).to(self.model.device)
        batches = self._batches("val", np.arange(len(true))[:, None])
        scores = torch.cat([self.scores(inputs, table).cpu() for inputs, _, _ in batches]).numpy()
        labels = (true[:, None] == pairs).all(axis=-1).argmax(axis=1)
        return dense_metrics(scores, pairs, vocabulary.seen[tuple(pairs.T)], labels)

    def _batches(self, split: str, rows: np.ndarray) -> Any:
        items, size = _Items(self.reader(split), self.splits[split].pairs), self.settings.trainer.batch_size
        for batch in DataLoader(items, size, sampler=rows.tolist(), generator=torch.Generator()):
            yield [part.to(self.setup.runtime.device) for part in batch]


class _PlainCompCos(_PlainRun):
    def __init__(self, run: TrainingRun, setup: Setup) -> None:
        super().__init__(run, setup)
        self.features = {}
        for split in "train", "val":
            source = run.evaluator.loader.source(self.splits[split].files, split)
            self.features[split] = list(source.read(np.arange(len(self.splits[split])))[:, 0].float())

    def reader(self, split: str) -> Callable[[int], Tensor]:
        return self.features[split].__getitem__

    def loss(self, views: Sequence[Tensor], pairs: Tensor) -> Tensor:
        classes = self.model.classes
        return F.cross_entropy(self.model.scale * self.scores(views[0], classes.pairs), classes.targets(pairs))

    def scores(self, inputs: Tensor, pairs: Tensor) -> Tensor:
        table = plain_ade.label_tables(self.model.labels, pairs)["pair"]
        return F.normalize(self.model.embedder(inputs)) @ F.normalize(table).T


class _PlainAde(_PlainRun):
    def reader(self, split: str) -> Callable[[int], Tensor]:
        pixels = Pixels(self.splits[split].files, self.model.backbone.preprocessing)
        return lambda row: pixels.read(np.array([row]))[0]

    def loss(self, views: Sequence[Tensor], pairs: Tensor) -> Tensor:
        return plain_ade.training_loss(self.model, *map(self.model.tokens, views), pairs)

    def scores(self, inputs: Tensor, pairs: Tensor) -> Tensor:
        return plain_ade.scores(self.model, self.model.tokens(inputs), pairs, beta=1.0)


def _epochs(setup: Setup, images: tuple[int, int], *overrides: str) -> TrainingRun:
    """With its tokens cached, as after a first epoch."""
    vocabulary = vocabulary_of(*UT_ZAPPOS)
    model, settings = model_for(setup, vocabulary, *overrides)
    training = np.random.default_rng(0).choice(vocabulary.pairs["train"], images[0])
    pairs = np.concatenate([training, labelled(vocabulary, "val", images[1])])
    files = image_files(setup.folder, pairs[:DISTINCT_IMAGES], (136, 102))
    repeated = files.select(np.arange(len(pairs)) % len(files))
    train, val = map(Samples(repeated.names, repeated.files, pairs).select, np.split(np.arange(len(pairs)), images[:1]))
    dataset = Dataset(setup.folder, vocabulary, {"train": train, "val": val, "test": val})
    start = Start(LoadedModel(settings, model, None, setup.runtime), dataset, Identity(), TrainingRecord())
    run = TrainingRun(start, RunFolder(setup.folder / "run"))
    run.trainer.images.load()
    run.evaluator.validate_epoch("closed")
    return run


def _case(run: TrainingRun, plain: _PlainRun, compared: Sequence[str]) -> Case:
    def check(record: dict[str, float], figures: dict[str, float]) -> None:
        has_same_loss = abs(record["train/loss"] / figures["loss"] - 1) <= 2e-3
        if not (has_same_loss and all(abs(record[f"val/closed/{name}"] - figures[name]) <= 0.2 for name in compared)):
            raise AssertionError(f"The first epochs differ: {record} and {figures}")

    return Case(lambda: run.run_epoch(), plain.run_epoch, check, has_products=True)


def compcos_epoch(setup: Setup) -> Case:
    run = _epochs(setup, UT_ZAPPOS_IMAGES, *COMPCOS, *SMALL_IMAGES)
    return _case(run, _PlainCompCos(run, setup), ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc"))


def ade_epoch(setup: Setup) -> Case:
    run = _epochs(setup, ADE_IMAGES, *ade.OVERRIDES, f"trainer.batch_size={ade.BATCH}")
    # Only the loss is compared: among so few validation images, one near tie would move a metric by many points.
    return _case(run, _PlainAde(run, setup, fused=True), ())
