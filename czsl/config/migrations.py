"""A config that a run stored: bringing it up to date, what it may decide on this machine, and what tells it apart."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from omegaconf import OmegaConf

from czsl.config.composition import CONFIG_DIR, flatten, with_changes
from czsl.config.schema import Role, RunSettings, is_among, keys_with
from czsl.utils.errors import CzslError
from czsl.utils.files import HUB_SCHEME, local_path, weights_file

_VECTOR_FILES = {"fasttext": "cc.en.300.vec.gz", "numberbatch": "numberbatch-en.txt"}
_FORMER_FASTTEXT = "crawl-300d-2M.vec"
_TUNING = {"tuned_blocks": 0, "adapter_blocks": 0, "adapter_rank": 64}
_LORA = {"lora_blocks": 0, "lora_rank": 4, "gradient_checkpointing": False}

# Every key that the first release lacks, with the value at which it does what that release did. A new key goes here.
ADDED_KEYS: dict[str, Any] = {
    "cache_limit_gb": None,
    "cache_memory_gb": None,
    "trust_code": False,
    "budget": "published",
    "init_from": None,
    "experiment_name": None,
    "dataset.train_fraction": 1.0,
    "trainer.optimizer": "adam",
    "trainer.lr_width": None,
    "trainer.momentum": 0.9,
    "trainer.eps": 1e-8,
    "trainer.clip_norm": None,
    "trainer.warmup_epochs": 0.0,
    "trainer.step_epochs": 10,
    "trainer.step_factor": 0.1,
    "trainer.select_from": 1,
    "trainer.patience": None,
    "feasibility.measure": "companions",
}
# The same for the options of a backbone, labels or a model, by its class.
ADDED_OPTIONS: dict[str, dict[str, Any]] = {
    "czsl.backbones.clip.ClipBackbone": _TUNING | {"quick_gelu": None, "preprocessing": None},
    "czsl.backbones.timm_models.TimmBackbone": _TUNING | _LORA | {"pretrained": None, "quick_gelu": None},
    "czsl.backbones.transformers_models.TransformersBackbone": _TUNING | _LORA,
    "czsl.labels.soft_prompts.SoftPrompts": {"train_names": True, "layout": "separate"},
    "czsl.labels.word_tables.WordTables": {"trained": True},
    "czsl.models.ade.Ade": {"emd_images": None},
    "czsl.models.rapr.Rapr": {"database_update": "after_epoch", "same_images": False},
}


def upgraded(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config that this version would have stored for the same run."""
    folder = PurePath(str(config.get("data_dir")), "word_vectors")
    added = _added(config) | {f"word_vectors.{source}": str(folder / name) for source, name in _VECTOR_FILES.items()}
    present = flatten(config)
    lacking = {key: value for key, value in added.items() if key not in present}
    fasttext = PurePath(str(present.get("word_vectors.fasttext")))
    if fasttext.name == _FORMER_FASTTEXT and not _uses_fasttext(config):
        lacking["word_vectors.fasttext"] = str(fasttext.with_name(_VECTOR_FILES["fasttext"]))
    return with_changes(config, lacking | (_weights_as_trained(present) if "backbone.quick_gelu" in lacking else {}))


def _uses_fasttext(config: Mapping[str, Any]) -> bool:
    return any("fasttext" in str(flatten(config).get(f"{section}.vectors")) for section in ("labels", "feasibility"))


def _weights_as_trained(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Before `backbone.quick_gelu`, the name alone chose the activation, and a file got OpenAI's preprocessing."""
    name = str(stored.get("backbone.name"))
    folder = local_path(name)
    if stored["backbone._target_"].endswith("TimmBackbone"):
        description = folder / "config.json" if folder else None
        architecture = name + (description.read_text("utf-8") if description and description.is_file() else "")
        return {"backbone.quick_gelu": False} if re.search(r"vit_\w+_clip_\d", architecture) else {}
    if not weights_file(stored.get("backbone.pretrained")) or stored.get("backbone.random_weights"):
        return {}
    if folder or name.startswith(HUB_SCHEME):  # whose own weights were used
        return {"backbone.pretrained": None}
    return {"backbone.quick_gelu": "quickgelu" in name, "backbone.preprocessing": "openai"}


def settings_here(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> RunSettings:
    """A stored config with the user's dotted `changes`. Where czsl writes, and what it trusts, is never stored."""
    return RunSettings.of(with_changes(stored, _local_defaults() | dict(changes)))


def local_choices(settings: RunSettings) -> dict[str, Any]:
    """What the user must say again to continue a run as it was started."""
    usual = settings_here(settings.to_dict(), {"output_dir": settings.output_dir})
    return {key: getattr(settings, key) for key in _local_defaults() if getattr(settings, key) != getattr(usual, key)}


def _local_defaults() -> dict[str, Any]:
    machine: Any = OmegaConf.load(CONFIG_DIR / "machine.yaml")
    return {key: machine[key] for key in keys_with(Role.LOCAL, RunSettings)}


def evaluation_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The user's dotted keys as they apply to a checkpoint. Most keys would be recorded and have no effect."""
    changeable = keys_with(Role.EVALUATE, RunSettings)
    if fixed := [key for key in changes if not is_among(key, changeable)]:
        raise CzslError(f"{', '.join(fixed)} cannot change at evaluation. These can: {', '.join(changeable)}.")
    applied = dict(changes)
    if applied.keys() & {"feasibility.vectors", "feasibility.measure"}:
        applied.setdefault("feasibility.threshold", None)  # the run's belongs to the run's own feasibility
        if applied.get("feasibility.vectors") == "none":
            applied["feasibility.vectors"] = None
    return applied


def method_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that tell one method from another, for a config of any version."""
    unlisted = keys_with(Role.UNLISTED, RunSettings)
    settings = {key: value for key, value in flatten(upgraded(config)).items() if not is_among(key, unlisted)}
    for key in settings.keys() & {f"word_vectors.{source}" for source in ("glove", "word2vec", *_VECTOR_FILES)}:
        settings[key] = PurePath(settings[key]).name  # their folder follows data_dir
    return settings


def method_digest(config: Mapping[str, Any]) -> str:
    """Of all that decides a result but the seed and the data. An added key counts only where it changes something."""
    neutral = _added(config) | {f"word_vectors.{source}": name for source, name in _VECTOR_FILES.items()}
    if _uses_fasttext(config):
        neutral["word_vectors.fasttext"] = _FORMER_FASTTEXT
    deciding = {key: v for key, v in method_settings(config).items() if key not in neutral or v != neutral[key]}
    deciding |= {"topk": config["topk"], "precision": config["precision"]}
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:8]


def _added(config: Mapping[str, Any]) -> dict[str, Any]:
    targets = {section: flatten(config).get(f"{section}._target_") for section in ("backbone", "labels", "model")}
    options = {section: ADDED_OPTIONS.get(str(target), {}) for section, target in targets.items()}
    return ADDED_KEYS | flatten(options)
