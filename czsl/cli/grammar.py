"""The two languages that a value passes through: Hydra's for overrides, and then OmegaConf's for `${...}`."""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import GrammarParseError

from czsl.errors import CzslError

QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
MISSING = "???"
_MISSING_AS_TEXT = "${oc.select:_none_,???}"  # OmegaConf has no escape for it, but a resolver may return it
# A quote counts only around a whole item, so that the apostrophes of `men's,women's` hide no comma.
_TOKEN = re.compile(rf"(?:^|(?<=[,:\[{{(]))\s*{QUOTED}(?=\s*(?:\Z|[,\]}})]))|\\.|.", re.DOTALL)


def parsed(value: str) -> Override | None:
    """Hydra's reading of a value, if it has one."""
    try:
        return OverridesParser.create().parse_overrides([f"key={value}"])[0]
    except HydraException:
        return None


def is_plain(value: str) -> bool:
    """True where Hydra reads the value as this very text."""
    return "\\" not in value and (reading := parsed(value)) is not None and reading.value() == value


def quoted(text: str) -> str:
    return text if text and is_plain(text) else QuotedString(text, Quote.single).with_quotes()


def items(value: str) -> list[str]:
    """Splits at the commas that lie outside quotes and brackets."""
    found, depth = [""], 0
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


def without_interpolation(text: str) -> str:
    """What OmegaConf resolves to `text`."""
    return _MISSING_AS_TEXT if text == MISSING else re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def can_interpolate(text: str) -> bool:
    try:
        OmegaConf.create([text])
    except GrammarParseError:
        return False
    return text != MISSING


def unresolved(node: Any) -> Any:
    """A part of Hydra's own config as Hydra set it: it stores paths and overrides there without escaping them."""
    return OmegaConf.to_container(node, resolve=False)
