"""Whether a new dataset may take the place of what is at `dataset.root`."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from czsl.data.images import is_junk
from czsl.data.layout import IMAGE_FOLDERS, MANIFEST, METADATA, PAIR_FILES, has_layout
from czsl.data.staging import is_vacant
from czsl.errors import CzslError, first_few

_LAYOUT_NAMES = {Path(name).parts[0] for name in (METADATA, MANIFEST, *PAIR_FILES.values(), *IMAGE_FOLDERS)}


def require_room(root: Path, overwrite: bool) -> None:
    """Only a dataset is ever replaced, only when asked, and only if nothing else would go with it."""
    if is_vacant(root):
        return
    if not has_layout(root):
        raise CzslError(f"{root} exists and is not a dataset. Choose a new or empty folder as dataset.root.")
    if not overwrite:
        raise CzslError(f"{root} already holds a dataset. Choose another dataset.root, or add overwrite=true.")
    others = sorted(n for n in os.listdir(root) if n not in _LAYOUT_NAMES and not (is_junk(n) and (root / n).is_file()))
    if others:
        raise CzslError(
            f"Replacing {root} would also delete {first_few(others)}. Move that out, or choose another dataset.root."
        )


def require_outside(root: Path, sources: Iterable[str | Path]) -> None:
    if is_vacant(root):
        return
    inside = os.path.join(root.resolve(), "")
    real_folder = cache(os.path.realpath)
    for source in sources:
        folder, name = os.path.split(source)
        file = os.path.join(real_folder(folder), name)
        if os.path.join(os.path.realpath(file) if os.path.islink(file) else file, "").startswith(inside):
            raise CzslError(f"Replacing {root} would delete its own source, {source}. Choose another dataset.root.")
