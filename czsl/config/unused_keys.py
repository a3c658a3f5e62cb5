"""Keys that are valid, and do nothing beside the run's other values."""

import logging
from collections.abc import Iterable, Iterator, Mapping

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from czsl.config.composition import flatten
from czsl.config.schema import RunSettings, is_among
from czsl.utils.errors import CzslError
from czsl.utils.files import HUB_SCHEME, local_path, weights_file

log = logging.getLogger(__name__)


def unused_keys(settings: RunSettings, model_needs: Mapping[str, str], given: Iterable[str]) -> dict[str, str]:
    """The `given` keys that do nothing, each with what it needs. A value that turns something off does not count.

    `model_needs` is the model's `idle_options`.
    """
    needs = dict(_needs(settings)) | {f"model.{option}": need for option, need in model_needs.items()}
    values = flatten(settings.to_dict())
    switched_on = (key for key in given if values.get(key, True))
    return {key: need for key in switched_on for unused, need in needs.items() if is_among(key, (unused,))}


def refuse_unused_keys(settings: RunSettings, model_needs: Mapping[str, str], given: Iterable[str]) -> None:
    """Raises CzslError for `unused_keys`. A sweep's job is only warned, as the key may be meant for the other jobs."""
    unused = unused_keys(settings, model_needs, given)
    problems = [f"{key} does nothing in this run: it needs {need}." for key, need in unused.items()]
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        for problem in problems:
            log.warning(problem)
    elif problems:
        raise CzslError("\n".join(f"{problem} Add that, or remove it." for problem in problems))


def _needs(settings: RunSettings) -> Iterator[tuple[str, str]]:
    trainer = settings.trainer
    backbone = settings.backbone
    is_tuned = any(backbone.get(key) for key in ("lora_blocks", "adapter_blocks", "tuned_blocks"))
    name = str(backbone.get("name"))
    takes_tag = not (local_path(name) or name.startswith(HUB_SCHEME))
    is_file = isinstance(pretrained := backbone.get("pretrained"), str) and weights_file(pretrained)
    reads_pretrained = not pretrained or ((takes_tag or is_file) and not backbone.get("random_weights"))
    training = [f"trainer.{key}" for key, _ in trainer if key not in ("epochs", "select_world", "select_metric")]
    rules: list[tuple[Iterable[str], object, str]] = [
        (["backbone.lora_rank"], backbone.get("lora_blocks"), "backbone.lora_blocks"),
        (["backbone.adapter_rank"], backbone.get("adapter_blocks"), "backbone.adapter_blocks"),
        (["backbone.gradient_checkpointing", "trainer.group_lr.backbone"], is_tuned, "a backbone with trained blocks"),
        (["backbone.pretrained"], reads_pretrained, "a weights file, or the name of one of open_clip's own models"),
        (["labels.random_width", "labels.random_deviation"], "random" in settings.word_sources, "vectors=random"),
        (["trainer.momentum"], trainer.optimizer == "sgd", "trainer.optimizer=sgd"),
        (["trainer.eps"], trainer.optimizer != "sgd", "trainer.optimizer=adam or adamw"),
        (["trainer.step_epochs", "trainer.step_factor"], trainer.schedule == "step", "trainer.schedule=step"),
        (["trainer.select_from"], trainer.select_from <= trainer.epochs, "that many trainer.epochs"),
        (training, trainer.epochs, "trainer.epochs above 0"),
        (["feasibility.measure"], settings.feasibility.vectors, "feasibility.vectors"),
        (["dataset.aliases"], settings.word_sources - {"random"}, "labels.vectors or feasibility.vectors"),
        (["wandb.project", "wandb.entity", "wandb.group"], settings.wandb.mode != "disabled", "wandb.mode"),
        (["cache_memory_gb"], settings.cache_tokens, "cache_tokens=true"),
    ]
    for source, _ in settings.word_vectors:
        need = f"labels.vectors={source} or feasibility.vectors={source}"
        rules.append(([f"word_vectors.{source}"], source in settings.word_sources, need))
    return ((key, need) for keys, is_met, need in rules if not is_met for key in keys)
