"""What a table needs of one run folder."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from czsl.config.migrations import method_settings
from czsl.data.vocabulary import WORLDS
from czsl.evaluation.metrics import interval_of
from czsl.runs.folder import RunFolder
from czsl.runs.identity import TRAINING_IMAGES, Identity
from czsl.utils.errors import CzslError, brief

METRICS = ("auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "attr_acc_unseen_bias", "obj_acc_unseen_bias")
METRICS_IN_FILES = (*METRICS, "accuracy", "exact_auc", "exact_hm")


class Protocol(NamedTuple):
    """Runs compare only where all of this is the same."""

    dataset: str
    split_fingerprint: str
    topk: int


@dataclass(frozen=True, eq=False)
class FinishedRun:
    folder: RunFolder
    protocol: Protocol
    seed: int
    settings: dict[str, Any]  # dotted keys
    comparability: dict[str, Any]
    values: dict[tuple[str, str, str], float | None]  # by split, world and metric
    identity: Identity
    versions: dict[str, str] = field(default_factory=dict)  # those of `settings` that `groups.told_apart` added

    @classmethod
    def read(cls, folder: RunFolder) -> "FinishedRun":
        """The CzslError says why a run cannot be in a table."""
        if not folder.is_taken:
            raise CzslError("not started: it is waiting, or it failed before its first epoch")
        try:
            config, provenance = folder.config(), folder.provenance()
            if not folder.is_finished:
                raise CzslError(f"unfinished, {len(folder.history())} of {config['trainer']['epochs']} epochs done")
            protocol = Protocol(str(config["dataset"]["name"]), str(provenance["split_fingerprint"]), config["topk"])
            comparability = dict(provenance["comparability"])
            settings = method_settings(config)
            settings |= {key: comparability[key] for key in ("started_with", "checkpoint") if key in comparability}
            identity = Identity.recorded_in(provenance)
            comparability["may_score_training_images"] = _may_score_training_images(provenance, identity)
            return cls(folder, protocol, int(config["seed"]), settings, comparability, _values(folder), identity)
        except OSError as error:
            raise CzslError(f"unreadable: {brief(error)}") from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise CzslError(f"unreadable: its files are incomplete ({brief(error)})") from error


def _may_score_training_images(provenance: dict[str, Any], identity: Identity) -> bool:
    """Only weights of version 0.2 or earlier can, and only on another split than they were trained on."""
    own = provenance["split_fingerprint"]
    earlier = provenance.get("init_from", {}).get("split_fingerprint", own)
    is_other_split = earlier != own or TRAINING_IMAGES in identity.input_digests
    return is_other_split and not provenance.get("knows_training_images")


def _values(folder: RunFolder) -> dict[tuple[str, str, str], float | None]:
    results, values = folder.results(), {}
    for split in "val", "test":
        for world in WORLDS:
            metrics = results[split][world]
            found = {name: metrics[name] for name in METRICS_IN_FILES}
            for name in "auc", "hm":
                found[f"{name}_low"], found[f"{name}_high"] = interval_of(metrics, name) or (None, None)
            for name, value in found.items():
                values[split, str(world), name] = None if value is None else float(value)
    return values
