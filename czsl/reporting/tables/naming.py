"""Short labels that tell configs apart."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from czsl.config.schema import model_name

Config = Mapping[str, Any]  # dotted keys

MOST_KEYS = 3
# Each of these sets many other keys, so it is the better name for a difference.
_LEADING_KEYS = ("recipe", "labels._target_")


def differing_keys(configs: Sequence[Config]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if _kinds(configs, [key]) > 1]


def labels_of(configs: Sequence[Config]) -> list[str]:
    """The model, the backbone if there are several, and the keys that differ among the runs of that pair."""
    backbones = _short_backbones(str(config.get("backbone.name")) for config in configs)
    heads = [model_name({"_target_": config.get("model._target_")}) for config in configs]
    if len(backbones) > 1:
        heads = [f"{head} {backbones[str(c.get('backbone.name'))]}" for head, c in zip(heads, configs, strict=True)]
    labels = []
    for head, config in zip(heads, configs, strict=True):
        siblings = [other for other_head, other in zip(heads, configs, strict=True) if other_head == head]
        keys = differing_keys(siblings)
        shown = keys if len(keys) <= MOST_KEYS else _telling_keys(siblings, keys)
        parts = [f"{_short_key(key, keys)}={_short_value(key, config)}" for key in shown]
        labels.append(" ".join([head, *parts] + [f"(+{len(keys) - len(shown)} keys)"] * (shown != keys)))
    return labels


def as_override(value: Any) -> str:
    """As it would be typed in a command."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, float):  # weight=1 and weight=1.0 are one setting
        return str(value).removesuffix(".0")
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _kinds(configs: Sequence[Config], keys: Sequence[str]) -> int:
    return len({tuple(as_override(config.get(key)) for key in keys) for config in configs})


def _telling_keys(configs: Sequence[Config], keys: Sequence[str]) -> list[str]:
    """Leaves out each key that tells no more configs apart than the earlier ones do."""
    telling: list[str] = []
    for key in sorted(keys, key=lambda key: key not in _LEADING_KEYS):
        if _kinds(configs, [*telling, key]) > _kinds(configs, telling):
            telling.append(key)
    return telling


def _short_backbones(names: Iterable[str]) -> dict[str, str]:
    short = {name: PurePath(name).name for name in names}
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
