"""The one rule for values on a command line: where a key is declared as a path or a string, its value stays as typed.

Hydra would read 1.10 as a number and [old] as a list, and it refuses most scripts, so such values get its quotes here.
A text key still takes `null` if it is optional, Hydra's own quotes and escapes, `${key}`, and commas in a sweep.
A path that exists goes before all of those but `null`.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import GrammarParseError, OmegaConfBaseException

from czsl.cli.console import ABOUT_INTERPOLATION
from czsl.cli.setting_types import ITEM, Key, SettingTypes
from czsl.config.composition import CONFIG_DIR
from czsl.utils.errors import CzslError, brief
from czsl.utils.files import as_path

_ESCAPED = r"()\[\]{}:=, \t"  # what Hydra lets a backslash stand before
_SWEEP_FUNCTION = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag|int|float|str|bool) *\(.*\)")
_SWEEP_FOLDERS = (("output_dir",), ("hydra", "sweep", "dir"))  # one for all jobs, so a comma is part of its name

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_MISSING = "???"
_MISSING_AS_TEXT = "${oc.select:_none_,???}"  # OmegaConf has no escape for it, but a resolver may return it
# A quote counts only around a whole item, so that the apostrophes of `men's,women's` hide no comma.
_TOKEN = re.compile(rf"(?:^|(?<=[,:\[{{(]))\s*{_QUOTED}(?=\s*(?:\Z|[,\]}})]))|\\.|.", re.DOTALL)


def quote_if_needed(argument: str, sweeping: bool, types: SettingTypes | None = None) -> str:
    """KEY=VALUE, spelt so that Hydra reads it by this module's rule. If `sweeping`, commas separate values."""
    name, equals, value = argument.partition("=")
    if argument.startswith("-") or not equals:
        return argument
    key = tuple(name.lstrip("+~").split("."))
    types = types or SettingTypes()
    if not name.isascii() or " " in name:
        raise _unspellable(name)
    if sweeping and key not in _SWEEP_FOLDERS:
        return f"{name}={_choices(value, key, types)}"
    return f"{name}={_value(value, key, types)}"


def as_changes(overrides: Sequence[str]) -> dict[str, Any]:
    """Overrides as dotted keys and values, for a command that applies them to a stored config."""
    changes: dict[str, Any] = {}
    for override in OverridesParser.create().parse_overrides([quote_if_needed(text, False) for text in overrides]):
        key = override.key_or_group
        if (CONFIG_DIR / key).is_dir() or override.is_sweep_override() or override.is_delete():
            raise CzslError(f"Cannot apply {override.input_line} to a run that has its own config. Remove it.")
        try:
            changes |= OmegaConf.to_container(OmegaConf.create({key: override.value()}), resolve=True)  # type: ignore[arg-type]
        except OmegaConfBaseException as error:
            raise CzslError(
                f"Cannot read {override.input_line}: {brief(error)}.\n{ABOUT_INTERPOLATION} "
                "The keys of a stored run cannot be named in this way, so write the value out."
            ) from error
    return changes


def typed_keys() -> list[str]:
    """The dotted keys that the user set on this job's command line, without + or ~. Empty outside Hydra."""
    if not HydraConfig.initialized():
        return []
    return [text.partition("=")[0].lstrip("+~") for text in unresolved(HydraConfig.get().overrides.task)]


def parsed(value: str) -> Override | None:
    """Hydra's reading of a value, if it has one."""
    try:
        return OverridesParser.create().parse_overrides([f"key={value}"])[0]
    except HydraException:
        return None


def unresolved(node: Any) -> Any:
    """A part of Hydra's own config as Hydra set it: it stores paths and overrides there without escaping them."""
    return OmegaConf.to_container(node, resolve=False)


def _choices(value: str, key: Key, types: SettingTypes) -> str:
    if _exists(value) and not all(map(_exists, value.split(","))):
        return _value(value, key, types)
    if listed := re.fullmatch(r"choice\((.+,.+)\)", value, re.DOTALL):
        value = listed[1]  # the same sweep, and choice() would drop the quotes
    if len(_split(value)) > 1:
        return _items(value, key, types)
    return value if _SWEEP_FUNCTION.fullmatch(value) else _value(value, key, types)


def _items(value: str, key: Key, types: SettingTypes) -> str:
    return ",".join(_value(item, key, types, is_item=True) for item in _split(value))


def _value(value: str, key: Key, types: SettingTypes, is_item: bool = False) -> str:
    if _is_plain(value) and _without_interpolation(value) == value:
        return value  # the usual case, which needs no type
    if types.is_list(key):
        is_one_path = Path in types.of((*key, ITEM)) and _exists(value)
        if (listed := re.fullmatch(r"\[(.*)\]", value, re.DOTALL)) and not is_one_path:
            return f"[{_items(listed[1], (*key, ITEM), types) if listed[1].strip() else ''}]"
        is_text = types.is_text((*key, ITEM))  # runs= and archives= take one path without brackets
    elif types.is_section(key) and (listed := re.fullmatch(r"\{(.*\S.*)\}", value, re.DOTALL)):
        return "{" + ",".join(_entry(entry, key, types) for entry in _split(listed[1])) + "}"
    else:
        is_text = types.is_text(key)
    if is_text and value.lower() == "null" and types.is_optional(key):
        return value
    if not is_text and parsed(value):
        return value
    return _quoted(_text(value, is_item))  # a wrong value too, so that its error comes from the settings


def _entry(entry: str, key: Key, types: SettingTypes) -> str:
    """NAME:VALUE, in braces. Hydra has no quotes for a name."""
    found = re.fullmatch(r"((?:\\.|[^:\\])+?) *: *(.*)", entry, re.DOTALL)
    reading = parsed(f"{{{found[1]}:0}}") if found else None
    if not (found and reading) or [str(name) for name in reading.value()] != [_unescaped(found[1])]:  # type: ignore[union-attr]
        raise _unspellable(f"{entry} in {'.'.join(key)}")
    return f"{found[1]}:{_value(found[2], (*key, found[1]), types, is_item=True)}"


def _text(value: str, is_item: bool) -> str:
    """What OmegaConf must be given."""
    if not _exists(value):
        reading = parsed(value)
        if reading and re.fullmatch(_QUOTED, value, re.DOTALL):
            value = str(reading.value())
        elif (reading or is_item) and re.search(rf"(?<!\\)(\\\\)*\\[{_ESCAPED}]", value):
            value = _unescaped(value)
    # The part of a path that exists is taken as typed, and the rest may name other keys: a${b}/run-${seed}
    ends = [found.start() for found in re.finditer(r"/|\Z", value)]
    end = max((end for end in ends if "${" in value[:end] and _exists(value[:end])), default=0)
    text = _without_interpolation(value[:end]) + value[end:]
    return text if _can_interpolate(text) else _without_interpolation(value)


def _unescaped(value: str) -> str:
    return re.sub(rf"\\([\\{_ESCAPED}])", r"\1", value)


def _exists(value: str) -> bool:
    return os.path.lexists(as_path(value))


def _unspellable(what: str) -> CzslError:
    return CzslError(
        f"Cannot read {what}: on a command line, a key must be a plain name in ASCII. Check its spelling. To set a "
        "key such as a label's alias, write it in an experiment file and add --config-dir."
    )


def _is_plain(value: str) -> bool:
    """True where Hydra reads the value as this very text."""
    return "\\" not in value and (reading := parsed(value)) is not None and reading.value() == value


def _quoted(text: str) -> str:
    return text if text and _is_plain(text) else QuotedString(text, Quote.single).with_quotes()


def _split(value: str) -> list[str]:
    """Splits at the commas that lie outside quotes and brackets."""
    found = [""]
    depth = 0
    for token in _TOKEN.findall(value):
        depth = max(0, depth + (token in ("(", "[", "{")) - (token in (")", "]", "}")))
        if token == "," and depth == 0:
            found.append("")
        else:
            found[-1] += token
    found = [re.sub(r"^[ \t]+|(?<!\\)[ \t]+\Z", "", item) for item in found]
    if "," in value and (depth or not all(found)):
        cause = "a bracket is not closed" if depth else "one of them is empty"
        raise CzslError(f"Cannot tell the values in {value} apart, as {cause}. Quote each: \"KEY='a','b'\".")
    return found


def _without_interpolation(text: str) -> str:
    """What OmegaConf resolves to `text`."""
    return _MISSING_AS_TEXT if text == _MISSING else re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _can_interpolate(text: str) -> bool:
    try:
        OmegaConf.create([text])
    except GrammarParseError:
        return False
    return text != _MISSING
