"""The settings of a run, as `configs/train.yaml` lays them out and `config.yaml` stores them."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from czsl.config.validation import Count, CountOrZero, Positive, Settings, UserPath, Weight, parse
from czsl.data.settings import DatasetSettings
from czsl.data.vocabulary import World

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Workers = CountOrZero | Literal["auto"]
Augmentation = Literal["crop", "flip", "perspective", "rotation"] | dict[str, Any]  # or a transform, by `_target_`


class TrainerSettings(Settings):
    epochs: CountOrZero
    batch_size: Count
    accumulate: Count = 1
    lr: Positive
    weight_decay: Weight = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    average_epochs: Weight = 0.0
    augment: list[Augmentation] = Field(default_factory=list)
    select_world: World = "closed"
    select_metric: Literal["auc", "hm", "seen", "unseen", "exact_auc", "accuracy"] = "auc"
    gradient_norms: bool = True
    compile: bool = False


class WordVectorSettings(Settings):
    glove: UserPath
    word2vec: UserPath
    text_encoder: str


class FeasibilitySettings(Settings):
    vectors: Literal["glove", "word2vec", "text_encoder", "clip"] | None = None
    threshold: Annotated[float, Field(ge=-1, le=1, strict=True)] | None = None

    @field_validator("threshold")
    @classmethod
    def _needs_vectors(cls, threshold: float | None, info: Any) -> float | None:
        if threshold is not None and info.data.get("vectors") is None:
            raise ValueError("it needs feasibility.vectors, such as feasibility.vectors=glove")
        return threshold


class WandbSettings(Settings):
    mode: Literal["disabled", "offline", "online"] = "disabled"
    project: str = "czsl"
    entity: str | None = None
    group: str | None = None


class MachineSettings(Settings):
    """What every command that runs a model takes."""

    device: str = "auto"
    precision: Precision = "auto"
    workers: Workers = "auto"
    cache_dir: UserPath
    cache_tokens: bool = True
    cache_limit_gb: Positive | None = None
    cache_memory_gb: Weight | None = None
    trust_code: bool = False
    output_dir: UserPath | None = None


class RunSettings(MachineSettings):
    seed: Seed
    recipe: Literal["paper", "released"]
    budget: Literal["published", "cpu"] = "published"
    topk: Count
    data_dir: UserPath
    dataset: DatasetSettings
    # Each of these three is checked against the constructor that its `_target_` names.
    backbone: dict[str, Any]
    labels: dict[str, Any]
    model: dict[str, Any]
    trainer: TrainerSettings
    word_vectors: WordVectorSettings
    feasibility: FeasibilitySettings
    wandb: WandbSettings

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "RunSettings":
        config = dict(config)
        if isinstance(config.get("model"), Mapping) and "emd" in config["model"]:
            config.pop("emd", None)  # only a short name for model.emd
        return parse(cls, config)

    @field_validator("backbone")
    @classmethod
    def _absolute_weights(cls, backbone: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint must find its backbone from any working folder."""
        paths = {key: backbone[key] for key in ("name", "pretrained") if isinstance(backbone.get(key), str)}
        return backbone | {key: _absolute_if_local(value) for key, value in paths.items()}

    @property
    def model_name(self) -> str:
        return model_name(self.model)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def model_name(model_config: Mapping[str, Any]) -> str:
    """The module of the model's class: `rapr` for `czsl.models.rapr.Rapr`."""
    return str(model_config["_target_"]).rpartition(".")[0].rpartition(".")[2]


def _absolute_if_local(name: str) -> str:
    scheme = "local-dir:" if name.startswith("local-dir:") else ""
    path = os.path.expanduser(name.removeprefix(scheme))
    return scheme + os.path.abspath(path) if scheme or (os.sep in path and os.path.exists(path)) else name
