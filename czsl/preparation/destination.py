"""Whether a new dataset may take the place of what is at `dataset.root`."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from czsl.data.images import is_system_name
from czsl.data.layout import IMAGE_FOLDERS, MANIFEST, METADATA, PAIR_FILES, ImageLocator, has_layout, read_metadata
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import is_vacant


def require_room(root: Path, overwrite: bool) -> None:
    """Only a dataset is ever replaced, only when asked, and only if nothing else would go with it."""
    if is_vacant(root):
        return
    if not has_layout(root):
        raise CzslError(f"{root} exists and is not a dataset. Choose a new or empty folder as dataset.root.")
    if not overwrite:
        raise CzslError(f"{root} already holds a dataset. Choose another dataset.root, or add overwrite=true.")
    if others := sorted(_unlisted_files(root)):
        raise CzslError(
            f"Replacing {root} would also delete {first_few(others)}. Move that out, or choose another dataset.root."
        )


def _unlisted_files(root: Path) -> Iterator[str]:
    try:
        records = read_metadata(root / METADATA)
    except CzslError as error:
        raise CzslError(
            f"Cannot read {root / METADATA} to tell the dataset's files from others. "
            "Delete the folder yourself, or choose another dataset.root."
        ) from error
    locator = ImageLocator([root / folder for folder in IMAGE_FOLDERS])
    listed = {str(root / name) for name in (METADATA, MANIFEST, *PAIR_FILES.values())}
    listed.update(os.path.normpath(locator.find(record)) for record in records)
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not is_system_name(name)]
        for name in names:
            if not is_system_name(name) and (file := os.path.join(folder, name)) not in listed:
                yield os.path.relpath(file, root)
        for link in filter(os.path.islink, (os.path.join(folder, name) for name in subfolders)):
            if not any(file.startswith(link + os.sep) for file in listed):
                yield os.path.relpath(link, root)


def require_outside(root: Path, sources: Iterable[str | Path]) -> None:
    """Refuses to replace `root` if one of `sources` lies in it, directly or behind a link."""
    if is_vacant(root):
        return
    inside = os.path.join(root.resolve(), "")
    real_folder = cache(os.path.realpath)
    for source in sources:
        folder, name = os.path.split(source)
        file = os.path.join(real_folder(folder), name)
        if os.path.join(os.path.realpath(file) if os.path.islink(file) else file, "").startswith(inside):
            raise CzslError(f"Replacing {root} would delete its own source, {source}. Choose another dataset.root.")
