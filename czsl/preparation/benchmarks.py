"""From a benchmark's archives, fetched or given, to a checked dataset in the field's layout."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from czsl.data.checks import check_dataset
from czsl.data.dataset import Dataset
from czsl.data.images import is_junk
from czsl.data.inspection import memory_file
from czsl.data.layout import (
    IMAGE_FOLDERS,
    METADATA,
    PAIR_FILES,
    ImageLocator,
    Record,
    has_layout,
    read_layout,
    read_metadata,
    write_manifest,
)
from czsl.data.settings import DatasetSettings
from czsl.data.staging import staged
from czsl.data.statistics import compare_with_published
from czsl.errors import CzslError, first_few
from czsl.files import refuse_inside
from czsl.preparation.archives import contained_path, is_archive_name, unpack
from czsl.preparation.destination import require_outside, require_room
from czsl.preparation.downloads import file_name, is_address
from czsl.preparation.settings import PrepareSettings
from czsl.preparation.sources import obtained

log = logging.getLogger(__name__)

_DEEPEST = 4  # folders above the metadata or the images
_PROBES = 20  # images looked for, to tell which folder holds them


def prepare_benchmark(settings: PrepareSettings) -> Dataset:
    """Writes `dataset.root`; call it under `locked`. The dataset returned serves for its statistics only."""
    benchmark, root = settings.dataset, settings.dataset.root
    refuse_inside(root, **{"cache_dir": settings.cache_dir, "download.dir": settings.download.dir})
    if not benchmark.sources and not settings.archives:
        raise CzslError(
            f"{benchmark.name} is on Google Drive, which a program cannot fetch from.\n"
            f"1. Open {benchmark.fetch_by_hand} and download the whole folder: the images, {METADATA} "
            "and compositional-split-natural/. Drive sends one zip file or several.\n"
            f"2. Put them in an empty folder and run: python -m czsl.prepare dataset={benchmark.name} archives=FOLDER"
        )
    require_room(root, settings.overwrite)
    require_outside(root, [*settings.archives, *(s for s in benchmark.sources.values() if not is_address(s))])
    with staged(root) as folder:
        scratch = folder / "unpacked"
        scratch.mkdir()
        _gather(settings, scratch)
        _arrange(scratch, folder, benchmark)
        shutil.rmtree(scratch)
        write_manifest(folder, source=benchmark.name)
        dataset = read_layout(benchmark.model_copy(update={"root": folder}))
        compare_with_published(dataset, benchmark)
        dataset = check_dataset(dataset, benchmark, memory_file(settings.cache_dir, root))
    return replace(dataset, root=root)


def _gather(settings: PrepareSettings, scratch: Path) -> None:
    """Unpacks what the user gave, then fetches the parts that are still lacking."""
    benchmark = settings.dataset
    for given in settings.archives:
        _take(given, scratch, benchmark)
    _unpack_nested(scratch)
    for part in sorted(benchmark.sources, key=lambda part: part == "images"):  # the metadata tells images when seen
        layout = _find_layout(scratch, benchmark)
        if layout and (part != "images" or _find_images(scratch, read_metadata(layout / METADATA))):
            continue
        is_begun = layout or any(folder.name in IMAGE_FOLDERS for folder in _folders(scratch))
        if (settings.archives or part == "images") and not is_begun:
            return  # the wrong archives: better to say so than to start a long download
        if settings.archives:
            log.info(f"The archives given lack the {part} of {benchmark.name}.")
        with obtained(benchmark.sources[part], settings.download) as archive:
            unpack(archive, scratch)


def _take(given: Path, scratch: Path, benchmark: DatasetSettings) -> None:
    if given.is_file():
        return unpack(given, scratch)
    if not given.is_dir():
        raise CzslError(f"There is no archive or folder at {given}. Check archives=.")
    archives = sorted(filter(is_archive_name, given.iterdir()))
    usual_names = set(map(file_name, benchmark.sources.values()))
    named = [archive for archive in archives if archive.name in usual_names]
    if named or (archives and not has_layout(given)):
        for archive in named or archives:
            unpack(archive, scratch)
    elif scratch.is_relative_to(given.resolve()):
        raise CzslError(f"dataset.root lies inside {given}. Give the dataset's own folder as archives=.")
    else:
        # Not copytree: it would copy a read-only folder's permissions, and the images could not be moved.
        for folder, _, names in os.walk(given, followlinks=True):
            copy = scratch / given.name / os.path.relpath(folder, given)
            copy.mkdir(parents=True, exist_ok=True)
            for name in names:
                shutil.copyfile(os.path.join(folder, name), copy / name)


def _unpack_nested(scratch: Path) -> None:
    """Google Drive zips a folder as it is, with any archives in it."""
    for folder in list(_folders(scratch, deepest=2)):
        for archive in sorted(filter(is_archive_name, folder.iterdir())):
            unpack(archive, folder)
            archive.unlink()


def _folders(top: Path, deepest: int = _DEEPEST) -> Iterator[Path]:
    """`top` and the folders below it, nearest first."""
    level = [top]
    for _ in range(deepest):
        yield from level
        level = sorted(Path(e.path) for f in level for e in os.scandir(f) if e.is_dir() and not is_junk(e.name))
    yield from level


def _find_layout(scratch: Path, benchmark: DatasetSettings) -> Path | None:
    found = list(filter(has_layout, _folders(scratch)))
    own = [folder for folder in found if folder.name in benchmark.folder_names] or found  # one archive holds two
    if len(own) > 1:
        places = first_few([folder.relative_to(scratch) for folder in own])
        raise CzslError(f"The archives hold several datasets: {places}. Give only {benchmark.name} as archives=.")
    return own[0] if own else None


def _find_images(scratch: Path, records: Sequence[Record]) -> ImageLocator | None:
    probes = records[:: max(1, len(records) // _PROBES)]
    for folder in _folders(scratch):
        locator = ImageLocator([folder])
        if any(os.path.isfile(locator.find(record)) for record in probes):
            return locator
    return None


def _arrange(scratch: Path, target: Path, benchmark: DatasetSettings) -> None:
    fix = f"Check that they are those of {benchmark.name}, and give every part: archives=FOLDER."
    layout = _find_layout(scratch, benchmark)
    lacking = [name for name in (METADATA, *PAIR_FILES.values()) if not (layout and (layout / name).is_file())]
    if layout is None or lacking:
        raise CzslError(f"The archives lack {first_few(lacking)}. {fix}")
    records = read_metadata(layout / METADATA)
    for record in records:
        for key in record.keys() & {"image", "_image"}:
            contained_path(record[key], Path(METADATA))
    locator = _find_images(scratch, records)
    if locator is None:
        raise CzslError(f"The archives lack the images that {METADATA} lists. {fix}")

    moved: dict[str, Path] = {}
    for record, file in [(record, locator.find(record)) for record in records]:
        place = target / "images" / contained_path(record["image"], Path(METADATA))
        if place.exists() or not (file in moved or os.path.isfile(file)):  # the checks report what is missing
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        if file in moved:
            shutil.copyfile(moved[file], place)
        else:
            moved[file] = Path(file).rename(place)
    for name in (METADATA, *PAIR_FILES.values()):
        (target / name).parent.mkdir(exist_ok=True)
        (layout / name).rename(target / name)
