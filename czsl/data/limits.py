"""Sizes far above real use. Past them the input is a mistake, and refusing beats running out of memory."""

from czsl.utils.errors import CzslError

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 2_000  # backbones scale the short side up, which makes a sliver enormous
MAX_ROWS = 5_000_000
MAX_TEXT_BYTES = 1_000_000_000  # of a table or a list of pairs
MAX_LABEL_LENGTH = 200
MAX_NAMES = 20_000  # attributes, and objects
MAX_COMPOSITIONS = 25_000_000  # attributes x objects: the open world scores each


def check_rows(count: int, source: object) -> None:
    """Raises if the table or list `source` has too many rows."""
    if count > MAX_ROWS:
        raise CzslError(f"{source} has more than {MAX_ROWS:,} rows, which is the limit. Use a part of it.")


def check_vocabulary(attributes: int, objects: int, source: object) -> None:
    """Raises if `source` has too many attributes, objects or combinations."""
    if max(attributes, objects) > MAX_NAMES or attributes * objects > MAX_COMPOSITIONS:
        raise CzslError(
            f"{source} has at least {attributes:,} attributes and {objects:,} objects; the limits are {MAX_NAMES:,} "
            f"of each and {MAX_COMPOSITIONS:,} combinations. Check that the labels are not ids or free text."
        )
