"""The settings of a run, as `configs/train.yaml` lays them out and `config.yaml` stores them."""

import os
import re
from collections.abc import Iterator, Mapping
from enum import Flag, auto
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Field, field_validator

from czsl.config.composition import CONFIG_DIR, flatten
from czsl.config.validation import (
    Count,
    CountOrZero,
    Dropout,
    Fraction,
    OneOrMore,
    Positive,
    RunPath,
    Settings,
    UserPath,
    Weight,
    parse,
)
from czsl.utils.files import absolute_name, as_path, weights_file

# Findings that leave a dataset trainable, so that a config may turn them into warnings.
Flaw = Literal[
    "pairs_without_images", "untrained_primitives", "identical_images", "repeated_images", "two_labels", "repeated_rows"
]

World = Literal["closed", "open"]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Workers = CountOrZero | Literal["auto"]
Augmentation = Literal["crop", "flip", "perspective", "rotation"] | dict[str, Any]  # or a transform, by `_target_`
FEATURE_BACKBONE = "czsl.backbones.features.FeatureBackbone"
# The options that say how a backbone's weights were trained. Null finds out.
WEIGHTS_OPTIONS = {
    "czsl.backbones.clip.ClipBackbone": ("quick_gelu", "preprocessing"),
    "czsl.backbones.timm_models.TimmBackbone": ("pretrained", "quick_gelu"),
}


class Role(Flag):
    """What may be done with a key. A field declares its roles in its `Annotated` type."""

    RESUME = auto()  # it may change when a run is resumed
    EVALUATE = auto()  # it may change when a checkpoint is evaluated
    UNLISTED = auto()  # it does not tell one method from another, in a table or a reproduction's hash
    BY_CONTENT = auto()  # it says where something lies, which is then recognised by its content
    LOCAL = auto()  # it says where czsl writes, what it deletes or what it trusts, so no stored config sets it

    INCIDENTAL = RESUME | UNLISTED
    MACHINE = RESUME | EVALUATE | UNLISTED


class Keys:
    """The roles of keys inside a section whose class is elsewhere, such as the options of a backbone."""

    def __init__(self, **roles: Role) -> None:
        self.roles = roles


def _model_keys(command: str, role: Role) -> Keys:
    """The options of models that a command may change are those that its config lists."""
    return Keys(**dict.fromkeys(yaml.safe_load((CONFIG_DIR / f"{command}.yaml").read_bytes())["model"], role))


def keys_with(role: Role, schema: type[Settings]) -> tuple[str, ...]:
    """The dotted keys that have `role`. A section stands for all its keys."""
    return tuple(key for key, roles in _roles(schema, "") if role in roles)


def is_among(key: str, keys_or_sections: tuple[str, ...]) -> bool:
    """Whether a dotted key is one of `keys_or_sections`, or lies inside one."""
    return any(key == name or key.startswith(f"{name}.") for name in keys_or_sections)


def _roles(schema: type[Settings], prefix: str) -> Iterator[tuple[str, Role]]:
    for name, field in schema.model_fields.items():
        for note in field.metadata:
            if isinstance(note, Role):
                yield prefix + name, note
            elif isinstance(note, Keys):
                yield from ((f"{prefix}{name}.{key}", roles) for key, roles in note.roles.items())
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _roles(field.annotation, f"{prefix}{name}.")


class Counts(Settings):
    """The size of a dataset. None where a figure was not published."""

    attributes: Count | None = None
    objects: Count | None = None
    seen_pairs: Count | None = None
    train_images: Count | None = None
    val_images: Count | None = None
    test_images: Count | None = None


class DatasetSettings(Settings):
    """The `dataset` section: where a dataset is, and which of its flaws are accepted."""

    name: str
    root: UserPath
    aliases: dict[str, str] = Field(default_factory=dict)  # label -> the words to look up in a word-vector file
    train_fraction: Annotated[float, Field(gt=0, le=1, strict=True)] = 1.0  # see `sampler.training_share`
    skip_bad_images: bool = False
    tolerate: list[Flaw] = Field(default_factory=list)
    folder_names: list[str] = Field(default_factory=list)  # what other codebases call the root
    published: Counts | None = None
    sources: dict[str, str] = Field(default_factory=dict)  # part -> address or path of its archive
    fetch_by_hand: str | None = None  # the page to fetch the dataset from, where a program cannot

    @property
    def is_benchmark(self) -> bool:
        """Whether it is a published dataset, and not the user's own."""
        return bool(self.sources or self.fetch_by_hand)

    @property
    def tolerated(self) -> list[Flaw]:
        """The flaws that only warn. A benchmark's rows are not the user's to mend, so it has more of them."""
        if self.is_benchmark:
            return [*self.tolerate, "repeated_images", "two_labels", "repeated_rows"]
        return self.tolerate


class TrainerSettings(Settings):
    """The `trainer` section: optimiser, schedule, augmentation and the choice of the best epoch."""

    epochs: Annotated[CountOrZero, Role.RESUME]
    batch_size: Count
    accumulate: Count = 1
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Positive
    lr_width: Count | None = None
    group_lr: dict[str, Positive] = Field(default_factory=dict)  # the name of a module or parameter -> its own rate
    weight_decay: Weight = 0.0
    momentum: Dropout = 0.9
    eps: Positive = 1e-8
    clip_norm: Positive | None = None
    schedule: Literal["constant", "cosine", "step"] = "constant"
    warmup_epochs: Weight = 0.0
    step_epochs: Count | list[Count] = 10  # every so many epochs, or after each of these
    step_factor: Fraction = 0.1
    average_epochs: Weight = 0.0
    augment: list[Augmentation] = Field(default_factory=list)
    select_world: World = "closed"
    select_metric: Literal["auc", "hm", "seen", "unseen", "exact_auc", "accuracy", "loss"] = "auc"
    select_from: Count = 1
    patience: Annotated[Count | None, Role.RESUME] = None
    gradient_norms: Annotated[bool, Role.INCIDENTAL] = True
    compile: Annotated[bool, Role.INCIDENTAL] = False

    @field_validator("group_lr", mode="before")
    @classmethod
    def _dotted(cls, rates: object) -> object:
        if not isinstance(rates, Mapping):
            return rates
        return {name: rate for name, rate in flatten(rates).items() if rate is not None}

    def for_width(self, width: int) -> "TrainerSettings":
        """With `lr` for a backbone of that width. One Adam step moves a layer's output in proportion to its inputs."""
        factor = (self.lr_width or width) / width
        return self.model_copy(update={"lr": self.lr * factor, "lr_width": None})


class WordVectorSettings(Settings):
    """The `word_vectors` section: where each source of label vectors is."""

    glove: UserPath
    word2vec: UserPath
    fasttext: UserPath
    numberbatch: UserPath
    text_encoder: Annotated[str, AfterValidator(absolute_name)]

    @property
    def files(self) -> dict[str, Path]:
        """Source -> path, for the sources that are files."""
        return {source: place for source, place in self if isinstance(place, Path)}


class FeasibilitySettings(Settings):
    """The `feasibility` section: the filter that rules out unlikely pairs in the open world."""

    vectors: Literal["glove", "word2vec", "fasttext", "numberbatch", "text_encoder", "clip"] | None = None
    measure: Literal["companions", "relatedness"] = "companions"
    threshold: Annotated[float, Field(ge=-1, le=1, strict=True)] | None = None

    @field_validator("threshold")
    @classmethod
    def _needs_vectors(cls, threshold: float | None, info: Any) -> float | None:
        if threshold is not None and info.data.get("vectors") is None:
            raise ValueError("it needs feasibility.vectors, such as feasibility.vectors=glove")
        return threshold


class WandbSettings(Settings):
    """The `wandb` section: logging to Weights & Biases."""

    mode: Literal["disabled", "offline", "online"] = "disabled"
    project: str = "czsl"
    entity: str | None = None
    group: str | None = None


Adaptation = Literal["tomcat", "prior"]


class AdaptationSettings(Settings):
    """Of `czsl evaluate adapt=`. `configs/evaluate.yaml` describes each key."""

    lr: Annotated[list[Weight], OneOrMore, Field(min_length=1)]
    alpha: Annotated[list[Weight], OneOrMore, Field(min_length=1)]
    beta: Weight
    theta: Weight
    alignment: Weight
    weight_decay: Weight
    order: CountOrZero
    steps: Annotated[list[CountOrZero], OneOrMore, Field(min_length=1)]

    def used_by(self, method: Adaptation) -> dict[str, Any]:
        """The keys that `method` reads, with their values."""
        return {key: value for key, value in self.model_dump().items() if (key == "steps") == (method == "prior")}


class MachineSettings(Settings):
    """What every command that runs a model takes."""

    device: Annotated[str, Role.MACHINE] = "auto"
    precision: Annotated[Precision, Role.EVALUATE | Role.UNLISTED] = "auto"
    workers: Annotated[Workers, Role.MACHINE] = "auto"
    cache_dir: Annotated[UserPath, Role.MACHINE | Role.LOCAL]
    cache_tokens: Annotated[bool, Role.MACHINE] = True
    cache_limit_gb: Annotated[Positive | None, Role.MACHINE | Role.LOCAL] = None
    cache_memory_gb: Annotated[Weight | None, Role.MACHINE | Role.LOCAL] = None
    trust_code: Annotated[bool, Role.MACHINE | Role.LOCAL] = False
    output_dir: Annotated[UserPath | None, Role.MACHINE | Role.LOCAL] = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|(cpu|cuda)(:\d+)?", device):
            raise ValueError("it should be auto, cpu, cuda or cuda:N")
        return device


class RunSettings(MachineSettings):
    """The whole config of a training run. `configs/train.yaml` describes each key."""

    experiment_name: Annotated[str | None, Role.INCIDENTAL] = None  # as typed, unless its model was replaced
    seed: Annotated[Seed, Role.UNLISTED]
    recipe: Literal["paper", "released"]
    budget: Literal["published", "cpu"] = "published"
    topk: Annotated[Count, Role.EVALUATE | Role.UNLISTED]
    init_from: RunPath | None = None
    data_dir: Annotated[UserPath, Role.INCIDENTAL]
    dataset: Annotated[
        DatasetSettings,
        Keys(
            root=Role.MACHINE,
            skip_bad_images=Role.MACHINE,
            tolerate=Role.INCIDENTAL,
            sources=Role.INCIDENTAL,
            **dict.fromkeys(("name", "folder_names", "published", "fetch_by_hand"), Role.UNLISTED),
        ),
    ]
    # Each of these three is checked against the constructor that its `_target_` names.
    backbone: Annotated[
        dict[str, Any],
        Keys(
            name=Role.RESUME | Role.EVALUATE | Role.BY_CONTENT,
            second=Role.RESUME | Role.EVALUATE | Role.BY_CONTENT,
            pretrained=Role.RESUME | Role.EVALUATE | Role.BY_CONTENT,
            file=Role.RESUME | Role.EVALUATE | Role.BY_CONTENT,
            gradient_checkpointing=Role.INCIDENTAL,
        ),
    ]
    labels: Annotated[dict[str, Any], Keys(chunk_size=Role.MACHINE)]
    model: Annotated[dict[str, Any], _model_keys("evaluate", Role.EVALUATE), _model_keys("resume", Role.RESUME)]
    trainer: TrainerSettings
    word_vectors: Annotated[WordVectorSettings, Role.RESUME | Role.EVALUATE]
    feasibility: Annotated[FeasibilitySettings, Role.EVALUATE]
    wandb: Annotated[WandbSettings, Role.INCIDENTAL]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "RunSettings":
        """Checks a resolved config. Raises CzslError with a line for each wrong key."""
        config = dict(config)
        if isinstance(config.get("model"), Mapping) and "emd" in config["model"]:
            config.pop("emd", None)  # only a short name for model.emd
        return parse(cls, config)

    @field_validator("backbone")
    @classmethod
    def _absolute_weights(cls, backbone: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint must find its backbone from any working folder."""
        names = {key: absolute_name(backbone[key]) for key in ("name", "second") if isinstance(backbone.get(key), str)}
        file = weights_file(backbone["pretrained"]) if isinstance(backbone.get("pretrained"), str) else None
        if file and file.exists():
            names["pretrained"] = str(file)
        if backbone.get("_target_") == FEATURE_BACKBONE and isinstance(backbone.get("file"), str):
            names["file"] = os.path.abspath(as_path(backbone["file"]))
        # Stored even where a config leaves them out, since their absence marks a run from before they existed.
        options = WEIGHTS_OPTIONS.get(str(backbone.get("_target_")), ())
        return backbone | {key: backbone.get(key) for key in options} | names

    @property
    def model_name(self) -> str:
        """Such as `rapr`."""
        return model_name(self.model)

    @property
    def name(self) -> str:
        """Such as `rapr_cgqa`."""
        return f"{self.model_name}_{self.dataset.name}"

    @property
    def feature_file(self) -> Path | None:
        """That of `backbone=features`."""
        return Path(str(self.backbone.get("file"))) if self.backbone.get("_target_") == FEATURE_BACKBONE else None

    @property
    def word_sources(self) -> set[str]:
        """The word vectors that the labels or the feasibility filter start from, such as `glove`."""
        wanted = self.labels.get("vectors")
        return set(filter(None, [*(wanted if isinstance(wanted, list) else [wanted]), self.feasibility.vectors]))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as config.yaml and checkpoints store them."""
        return self.model_dump(mode="json")


def model_name(model_config: Mapping[str, Any]) -> str:
    """The module of the model's class: `rapr` for `czsl.models.rapr.Rapr`. For a class of a notebook, its own name."""
    module, _, name = str(model_config["_target_"]).rpartition(".")
    if module == "__main__" or module.endswith("<locals>"):
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return module.rpartition(".")[2]
