"""The names of a table's rows: as papers write them, and as short labels that tell configs apart."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from czsl.config.schema import model_name

# A method, backbone or dataset that is not listed here keeps the name that its config gives it.
METHODS = {
    **{name.lower(): name for name in ("ADE", "CANet", "CAPE", "CGE", "CompCos", "IVR", "OADis", "ProtoProp", "SCEN")},
    **{name.lower(): name for name in ("CAMS", "CoOp", "CSP", "DFSP", "DRPT", "PLID", "RAPR", "SymNet", "Troika")},
    "blend": "Blend",
    "tandem": "Tandem",
    "co_cge": "Co-CGE",
    "kg_sp": "KG-SP",
    "clip_zero_shot": "CLIP zero-shot",
    "primitives": "Primitives",
}

# Only the weights that the papers use: published.csv has the same names, and rows are matched by them.
BACKBONES = {
    "microsoft/resnet-18": "ResNet-18",
    "resnet18.tv_in1k": "ResNet-18",
    "vit_base_patch16_224.dino": "DINO ViT-B/16",
    "ViT-L-14-quickgelu": "CLIP ViT-L/14",
}

DATASETS = {
    "cgqa": "C-GQA",
    "clothing16k": "Clothing16K",
    "mit_states": "MIT-States",
    "ut_zappos": "UT-Zappos",
    "vaw_czsl": "VAW-CZSL",
}

Config = Mapping[str, Any]  # dotted keys

MOST_KEYS = 3
JOINED = " + "  # between the networks of one backbone
# Each of these sets many other keys, so it is the better name for a difference.
_LEADING_KEYS = ("recipe", "budget", "labels._target_")


class Name(NamedTuple):
    """The ways to name a row."""

    label: str  # in the words of the configs: "ade resnet18.a1_in1k lr=0.1"
    model: str  # "ade"
    usual: str  # for a paper: "ADE (lr=0.1)"
    usual_backbone: str
    backbone: str  # in full, as several may have one usual name


class Title(NamedTuple):
    """What a layout says of a row, beside its name."""

    place: tuple[Any, ...]  # rows are sorted by it
    latex: str | None


def differing_keys(configs: Sequence[Config]) -> list[str]:
    """The keys whose value is not the same in all configs."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if _kinds(configs, [key]) > 1]


def names_of(configs: Sequence[Config], experiments: Sequence[str | None] = ()) -> list[Name]:
    """The model, the backbone if there are several, and the keys that differ among the runs of that pair.

    A config that has one of `experiments` is labelled by that, and by what differs among that experiment's runs.
    """
    names = _names_by_model(configs)
    for experiment in set(filter(None, experiments)):
        places = [place for place, own in enumerate(experiments) if own == experiment]
        for place, name in zip(places, _names_by_model([configs[place] for place in places]), strict=True):
            names[place] = names[place]._replace(label=experiment + name.label.removeprefix(name.model))
    return names


def _names_by_model(configs: Sequence[Config]) -> list[Name]:
    heads = [(model_name({"_target_": c.get("model._target_")}), _networks(c)) for c in configs]
    backbones = _short_backbones(backbone for _, backbone in heads)
    siblings: dict[tuple[str, str], list[Config]] = {}
    for head, config in zip(heads, configs, strict=True):
        siblings.setdefault(head, []).append(config)
    variants = {head: _variants(alike) for head, alike in siblings.items()}
    names = []
    for (model, backbone), config in zip(heads, configs, strict=True):
        variant = next(variants[model, backbone])
        label = " ".join(filter(None, [model, backbones[backbone] * (len(backbones) > 1), variant]))
        usual = METHODS.get(model, model) + f" ({variant})" * bool(variant)
        weights = config.get("backbone.pretrained")
        if weights in (None, "openai"):
            backbone_names = BACKBONES.get(backbone, backbones[backbone]), backbone
        else:
            backbone_names = f"{backbones[backbone]} ({PurePath(weights).name})", f"{backbone} ({weights})"
        names.append(Name(label, model, usual, *backbone_names))
    return names


def as_override(value: Any) -> str:
    """As it would be typed in a command."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, float):  # weight=1 and weight=1.0 are one setting
        return str(value).removesuffix(".0")
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _variants(configs: Sequence[Config]) -> Iterator[str]:
    keys = differing_keys(configs)
    shown = keys if len(keys) <= MOST_KEYS else _telling_keys(configs, keys)
    short_keys = {key: _short_key(key, keys) for key in shown}
    for config in configs:
        parts = [f"{short}={_short_value(key, config)}" for key, short in short_keys.items()]
        yield " ".join(parts + [f"(+{len(keys) - len(shown)} keys)"] * (len(shown) < len(keys)))


def _kinds(configs: Sequence[Config], keys: Sequence[str]) -> int:
    return len({tuple(as_override(config.get(key)) for key in keys) for config in configs})


def _telling_keys(configs: Sequence[Config], keys: Sequence[str]) -> list[str]:
    """Leaves out each key that tells no more configs apart than the earlier ones do."""
    telling: list[str] = []
    for key in sorted(keys, key=lambda key: key not in _LEADING_KEYS):
        if _kinds(configs, [*telling, key]) > _kinds(configs, telling):
            telling.append(key)
    return telling


def _networks(config: Config) -> str:
    first = config.get("backbone.name") or config.get("backbone.file") or config.get("backbone._target_")
    return JOINED.join(map(str, [first, *filter(None, [config.get("backbone.second")])]))


def _short_backbones(names: Iterable[str]) -> dict[str, str]:
    short = {name: JOINED.join(PurePath(network).name for network in name.split(JOINED)) for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in short}


def _short_key(key: str, keys: Sequence[str]) -> str:
    section, _, name = key.rpartition(".")
    if name == "_target_":
        return section
    is_clear = section in ("model", "trainer") and sum(other.endswith(f".{name}") for other in keys) == 1
    return name if is_clear else key


def _short_value(key: str, config: Config) -> str:
    text = as_override(config.get(key))
    return text.rpartition(".")[2] if key.endswith("._target_") else text
