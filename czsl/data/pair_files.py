"""Reading a text file with an attribute and an object on each line, however it was saved or typed."""

import logging
import re
from collections.abc import Set
from pathlib import Path

from czsl.data.limits import check_rows
from czsl.data.text import as_label, open_text
from czsl.utils.errors import CzslError

log = logging.getLogger(__name__)

Pair = tuple[str, str]  # attribute, object

_SEPARATOR = re.compile(r"\s*[\t+,;|]\s*|\s+")
_LONGEST_LINE = 1_000
_HEADER = re.compile(r"[\W_]*attr(ibutes?)?[\W_]+obj(ects?)?[\W_]*")


def read_pairs(path: Path, attributes: Set[str], objects: Set[str], titles: bool = True) -> list[Pair]:
    """The pairs of a file as it spells them. `attributes` and `objects` are the known names, after `as_label`.

    Without `titles`, a first line of unknown words is a misspelt pair: only comments and a header are passed over.
    """
    pairs: list[Pair] = []
    with open_text(path) as file:
        for number, raw in enumerate(file, start=1):
            check_rows(number, path)
            line = raw.strip()
            words = line.split()
            if len(words) == 2 and as_label(words[0]) in attributes and as_label(words[1]) in objects:
                pairs.append((words[0], words[1]))  # the field's own form wins, whatever signs the names hold
                continue
            if not as_label(line.strip(",;\t\x1a")):
                continue
            readings = _readings(line) if len(line) <= _LONGEST_LINE else {}
            known = {pair: (as_label(pair[0]) in attributes) + (as_label(pair[1]) in objects) for pair in readings}
            is_remark = is_comment(_SEPARATOR.split(line)[0], attributes) or _HEADER.fullmatch(as_label(line))
            if is_remark and 2 not in known.values():
                continue
            if titles and not pairs and not any(known.values()):
                log.warning(f"{path}, line {number}: '{line[:80]}' names no label of the dataset; taken as a heading.")
                continue
            choices = (
                [pair for pair in readings if known[pair] == 2]
                or [pair for pair, separator in readings.items() if separator.strip(" ")]
                or list(readings)
            )
            if len({(as_label(attribute), as_label(obj)) for attribute, obj in choices}) != 1:
                raise CzslError(
                    f"{path}, line {number}: cannot tell the attribute from the object in '{line[:80]}'. "
                    "Write one pair a line, with underscores inside names: navy_blue casual_shoes. "
                    "Start any other line with #."
                )
            pairs.append(choices[0])
    if not pairs:
        raise CzslError(f"{path} lists no pair of the dataset. Write one a line, attribute first: red shoes.")
    return pairs


def is_comment(first_word: str, names: Set[str]) -> bool:
    """Whether a line or row that starts so is a comment. A name may start with # too."""
    word = as_label(first_word.strip('"'))
    return word.startswith("#") and word not in names


def _readings(line: str) -> dict[Pair, str]:
    """Each way to cut a line in two -> the separator at the cut."""
    readings = {}
    for text in (line, line.strip(",;")):  # a spreadsheet pads rows with separators
        for cut in _SEPARATOR.finditer(text):
            readings[text[: cut.start()], text[cut.end() :]] = cut[0]
    for cut in re.finditer(r"\s+", line):  # the sign may belong to a name, as in `18+ film`
        readings.setdefault((line[: cut.start()], line[cut.end() :]), cut[0])
    unquoted = {(_unquote(left), _unquote(right)): separator for (left, right), separator in readings.items()}
    return {pair: separator for pair, separator in unquoted.items() if all(map(as_label, pair))}


def _unquote(name: str) -> str:
    return name[1:-1].strip() if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'" else name
