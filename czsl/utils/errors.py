"""The error for a user's mistake, and helpers that word it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class CzslError(Exception):
    """A mistake the user can fix. The message names the cause and the fix; commands print it without a traceback."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known words, with a leading space, or nothing when none is near."""
    matches = get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(matches)}?" if matches else ""


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """Such as `a, b, c and 4 more`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def brief(error: BaseException) -> str:
    """The first line of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
