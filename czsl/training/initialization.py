"""`init_from`: a new run starts with another run's weights, wherever the two have them alike."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from czsl.config.schema import RunSettings
from czsl.data.vocabulary import Vocabulary
from czsl.models.base import Model
from czsl.models.build import ModelBuilder
from czsl.runs.checkpoint import Checkpoint, checkpoint_file, require_backbone, require_sound_weights, with_history
from czsl.runs.folder import RunFolder
from czsl.runs.vocabulary_resize import carry, new_names, places_of
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import atomic_write, file_sha256
from czsl.utils.output import printable

log = logging.getLogger(__name__)

WEIGHT_KEYS = "name", "second", "pretrained", "random_weights"  # of a backbone


class WarmStart:
    """Its checkpoint is copied into the new run until that has one of its own, so that a resume never needs it."""

    def __init__(self, settings: RunSettings, folder: RunFolder, resume: bool) -> None:
        assert settings.init_from is not None
        self.given = settings.init_from
        has_copy = resume and copy_in(folder).is_file()
        self.file = copy_in(folder) if has_copy else checkpoint_file(self.given, "init_from")
        self.checkpoint = with_history(Checkpoint.read(self.file), self.file, settings)

    def initialise(self, model: Model, builder: ModelBuilder) -> dict[str, Any]:
        """Returns what provenance.json records of it."""
        checkpoint, wanted = self.checkpoint, builder.settings.backbone
        had = checkpoint.config["backbone"]
        # A signature is of the frozen part, which is another if the same weights are tuned to another depth.
        if wanted == had or any(wanted.get(key) != had.get(key) for key in WEIGHT_KEYS):
            require_backbone(checkpoint, model.backbone, wanted.get("name"))
        require_sound_weights(checkpoint.model, model)

        carried = carry(checkpoint, model, builder)
        # Whole numbers may be indices of the old names or images.
        taken = {name: t for name, t in carried.tensors.items() if t.is_floating_point() or t.ndim == 0}
        taken = {name: t for name, t in taken.items() if not (name in carried.gaps and carried.gaps[name].all())}
        if not taken:
            raise CzslError(
                f"init_from={self.given} has no weights that fit model={builder.settings.model_name} on this "
                "dataset. Give a run of the same model, with the same widths, or remove init_from."
            )
        model.load_trained_state(model.trained_state() | taken)

        anew = sorted({*carried.unlike, *carried.entangled, *carried.tensors} - taken.keys())
        unused = sorted(checkpoint.model.keys() - model.trained_state().keys())
        new, dropped = (
            new_names(model.vocabulary, checkpoint.vocabulary),
            new_names(checkpoint.vocabulary, model.vocabulary),
        )
        log.info("Starting from epoch %d of %s. Tensors taken: %d.", checkpoint.epoch, self.given, len(taken))
        _tell("Not taken, so they start as usual", anew)
        _tell("Not taken, as this model lacks them", unused)
        for kind in new:
            _tell(f"New {kind}s, which start as usual", new[kind])
            _tell(f"Left behind, as the dataset lacks these {kind}s", dropped[kind])
        leaked = _trained_on_held_out(checkpoint.vocabulary, model.vocabulary)
        origin = {"run": str(self.given), "checkpoint_sha256": file_sha256(self.file), "epoch": checkpoint.epoch}
        origin |= {
            "split_fingerprint": checkpoint.split_fingerprint,
            "taken": sorted(taken),
            "not_taken": anew + unused,
        }
        return {"init_from": origin | {"new_names": new, "trained_on_held_out_pairs": leaked}}

    def keep_in(self, folder: RunFolder) -> None:
        if self.file != copy_in(folder):
            with atomic_write(copy_in(folder)) as copy:
                copy.write(self.file.read_bytes())


def copy_in(folder: RunFolder) -> Path:
    return folder.best_checkpoint.with_name("init_from.pt")


def _tell(heading: str, names: Sequence[str]) -> None:
    if names:
        log.info("%s: %s.", heading, printable(first_few(names)))


def _trained_on_held_out(old: Vocabulary, new: Vocabulary) -> list[str]:
    places = np.ix_(places_of(new.attributes, old.attributes), places_of(new.objects, old.objects))
    was_seen = np.pad(old.seen, (0, 1))[places]  # a new name has the place -1
    return [new.pair_name(*pair) for pair in np.argwhere(was_seen & new.grid("val", "test") & ~new.seen)]
