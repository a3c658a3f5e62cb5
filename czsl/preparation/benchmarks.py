"""From a benchmark's archives, fetched or given, to a checked dataset in the field's layout."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from czsl.config.schema import DatasetSettings
from czsl.data.checks import check_dataset
from czsl.data.dataset import Dataset, compare_with_published
from czsl.data.digests import memory_file
from czsl.data.images import is_image_name, is_junk
from czsl.data.layout import (
    IMAGE_FOLDERS,
    METADATA,
    ImageLocator,
    Record,
    has_layout,
    read_layout,
    read_metadata,
    split_files,
    write_manifest,
)
from czsl.preparation.archives import Choice, contained_path, is_archive_name, unpack
from czsl.preparation.config import PrepareSettings
from czsl.preparation.destination import require_outside, require_room
from czsl.preparation.downloads import file_name, is_address, kept_download, local_file
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import refuse_inside, staged

log = logging.getLogger(__name__)
_DEEPEST = 4  # folders above the metadata or the images
_PROBES = 20  # images looked for, to tell which folder holds them


class PartFinder:
    """Archives are unpacked into `scratch`; folders are searched where they lie.

    A folder may be the user's Downloads, so its archives of unknown name are opened only for a part that is lacking.
    """

    def __init__(self, scratch: Path, benchmark: DatasetSettings) -> None:
        self.scratch = scratch
        self.benchmark = benchmark
        self.layout: Path | None = None  # the folder of the split files
        self.doubts: list[str] = []  # what may explain a part that is lacking
        self.downloads: list[Path] = []
        self.read_metadata = cache(read_metadata)  # a benchmark's takes seconds
        self._given: list[Path] = []
        self._folders: list[Path] = []  # those given, and all below them
        self._untried: list[Path] = []
        self._knows_a_part = False  # by its name; another dataset beside it is then not taken for this one

    def unpack(self, archive: Path) -> None:
        """Unpacks all of `archive` into the scratch folder."""
        unpack(archive, self.scratch, spared=self._can_spare)

    def take(self, given: Path) -> None:
        """Adds an archive or a folder that the user gave as `archives=`."""
        if given.is_file():
            return self.unpack(given)
        if not given.is_dir():
            raise CzslError(f"There is no archive or folder at {given}. Check archives=.")
        self._given.append(given)
        self._folders += [folder for folder in _folders(given) if not folder.is_relative_to(self.benchmark.root)]
        usual_names = set(map(file_name, self.benchmark.sources.values()))
        for folder in _folders(given, deepest=2):
            if folder == given or self._has_usual_name(folder) or has_layout(folder):
                for archive in _archives(folder):
                    if archive.name in usual_names:
                        self.unpack(archive)
                    else:
                        self._untried.append(archive)
        stems = {name.partition(".")[0] for name in usual_names} if "splits" in self.benchmark.sources else set()
        self._knows_a_part |= any(name.partition(".")[0] in stems for name in os.listdir(given))

    def find_layout(self) -> None:
        """Sets `layout`, if what was given holds this benchmark's split files."""
        self._unpack_nested()
        layouts = list(filter(has_layout, self._folders))
        sure = [folder for folder in layouts if folder in self._given or self._has_usual_name(folder)]
        self.layout = self.unpacked_layout() or self._only(sure)
        if self.layout is None:
            self._try_archives(lambda member: any(map(self._has_usual_name, member.parents)))
            self.layout = self.unpacked_layout() or (None if self._knows_a_part else self._only(layouts))

    def unpacked_layout(self) -> Path | None:
        """The folder of the split files among what has been unpacked."""
        return self._only(filter(has_layout, _folders(self.scratch)))

    def find_images(self) -> ImageLocator | None:
        """None also while there are no split files, which tell the images when seen."""
        if self.layout is None:
            return None
        records = self.read_metadata(self.layout / METADATA)
        locator = _locate(records, [*_folders(self.scratch), *self._folders])
        if self._untried and not (locator and all(os.path.isfile(locator.find(record)) for record in records)):
            names = {
                PurePosixPath(record[key]).name for record in records for key in record.keys() & {"image", "_image"}
            }
            self._try_archives(lambda member: member.name in names)
            self._untried = []
            locator = _locate(records, [*_folders(self.scratch), *self._folders])
        return locator

    def is_begun(self) -> bool:
        """Whether what was given holds any part of the benchmark."""
        folders = (*_folders(self.scratch), *self._folders)
        return bool(self.layout) or self._knows_a_part or any(folder.name in IMAGE_FOLDERS for folder in folders)

    def _try_archives(self, wanted: Choice) -> None:
        for archive in list(self._untried):
            try:
                if self._knows_a_part:
                    unpack(archive, self.scratch, wanted, self._can_spare)
                else:
                    self._untried.remove(archive)
                    self.unpack(archive)
                    self._unpack_nested()
            except CzslError as error:  # it may have nothing to do with the benchmark
                if str(error) not in self.doubts:
                    log.warning(f"Passed over an archive: {error}")
                    self.doubts.append(str(error))

    def _unpack_nested(self) -> None:
        """Google Drive zips a folder as it is, with any archives in it."""
        for folder in list(_folders(self.scratch, deepest=2)):
            for archive in _archives(folder):
                try:
                    unpack(archive, folder, spared=self._can_spare)
                finally:
                    archive.unlink()

    def _can_spare(self, member: PurePosixPath) -> bool:
        if is_image_name(member.name):
            return self.benchmark.skip_bad_images
        return not (member.name == METADATA or member.name.endswith("_pairs.txt") or is_archive_name(Path(member)))

    def _has_usual_name(self, folder: Path | PurePosixPath) -> bool:
        return folder.name.lower() in self.benchmark.folder_names

    def _only(self, layouts: Iterable[Path]) -> Path | None:
        found = list(dict.fromkeys(layouts))
        own = list(filter(self._has_usual_name, found)) or found  # one archive holds two
        if len(own) > 1:
            places = first_few([f.relative_to(self.scratch) if f.is_relative_to(self.scratch) else f for f in own])
            name = self.benchmark.name
            raise CzslError(f"The archives hold several datasets: {places}. Give only {name} as archives=.")
        return own[0] if own else None


def prepare_benchmark(settings: PrepareSettings) -> Dataset:
    """Writes `dataset.root`; call it under `locked`. The dataset returned serves for its statistics only."""
    benchmark = settings.dataset
    root = benchmark.root
    refuse_inside(root, **{"cache_dir": settings.cache_dir, "download.dir": settings.download.dir})
    if not benchmark.sources and not settings.archives:
        raise CzslError(
            f"{benchmark.name} is on Google Drive, which a program cannot fetch from.\n"
            f"1. Open {benchmark.fetch_by_hand} and download the whole folder: the images, {METADATA} "
            "and compositional-split-natural/. Drive sends one zip file or several.\n"
            f"2. Put them in an empty folder and run: czsl prepare dataset={benchmark.name} archives=FOLDER"
        )
    has_splits = holds_only_splits(root)
    require_room(root, settings.overwrite or has_splits)
    require_outside(root, [*settings.archives, *(s for s in benchmark.sources.values() if not is_address(s))])
    with staged(root) as folder:
        scratch = folder / "unpacked"
        scratch.mkdir()
        parts = PartFinder(scratch, benchmark)
        try:
            _gather(settings, parts, root if has_splits else None)
            _arrange(parts, folder)
            shutil.rmtree(scratch)
            write_manifest(folder, source=benchmark.name)
            dataset = read_layout(benchmark.model_copy(update={"root": folder}))
            compare_with_published(dataset, benchmark)
            dataset = check_dataset(dataset, benchmark, memory_file(settings.cache_dir, root))
        except CzslError as error:
            raise CzslError("\n".join([str(error), *parts.doubts])) from error
    return replace(dataset, root=root)


def _gather(settings: PrepareSettings, parts: PartFinder, splits_in_place: Path | None) -> None:
    """Takes what the user gave, then fetches the parts that are still lacking."""
    benchmark = settings.dataset
    for given in settings.archives:
        parts.take(given)
    parts.find_layout()
    seem_wrong = settings.archives and not parts.is_begun()
    parts.layout = parts.layout or splits_in_place
    if seem_wrong:
        return  # better to say so than to start a long download
    for part in sorted(benchmark.sources, key=lambda part: part == "images"):  # the metadata tells images when seen
        if part == "images" and parts.layout is None:
            return
        if parts.layout and (part == "splits" or parts.find_images()):
            continue
        if settings.archives:
            log.info(f"The archives given lack the {part} of {benchmark.name}.")
        with local_file(benchmark.sources[part], settings.download) as archive:
            parts.unpack(archive)
        if is_address(benchmark.sources[part]):
            parts.downloads.append(archive)
        parts.layout = parts.layout or parts.unpacked_layout()


def _arrange(parts: PartFinder, target: Path) -> None:
    layout = parts.layout
    fix = f"Check that they are those of {parts.benchmark.name}, and give every part: archives=FOLDER."
    fix = "\n".join([fix, *map(kept_download, parts.downloads)])
    lacking = [name for name in split_files(layout) if not (layout / name).is_file()] if layout else [METADATA]
    if layout is None or lacking:
        raise CzslError(f"The archives lack {first_few(lacking)}. {fix}")
    records = parts.read_metadata(layout / METADATA)
    for record in records:
        for key in record.keys() & {"image", "_image"}:
            contained_path(record[key], Path(METADATA))
    locator = parts.find_images()
    if locator is None:
        raise CzslError(f"The archives lack the images that {METADATA} lists. {fix}")

    moved: dict[str, Path] = {}
    for record, file in [(record, locator.find(record)) for record in records]:
        place = target / "images" / contained_path(record["image"], Path(METADATA))
        if place.exists() or not (file in moved or os.path.isfile(file)):  # the checks report what is missing
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        if file in moved or not Path(file).is_relative_to(parts.scratch):  # the user's own files stay
            shutil.copyfile(moved.get(file, file), place)
        else:
            moved[file] = Path(file).rename(place)
    for name in split_files(layout):
        (target / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(layout / name, target / name)


def holds_only_splits(root: Path) -> bool:
    """Whether `root` has the split files and no image yet."""
    if not all((root / name).is_file() for name in split_files(root)):
        return False
    return not any(_has_files(root / folder) for folder in IMAGE_FOLDERS)


def _has_files(folder: Path) -> bool:
    return folder.is_symlink() or any(not is_junk(name) for _, _, names in os.walk(folder) for name in names)


def _locate(records: Sequence[Record], folders: Iterable[Path]) -> ImageLocator | None:
    """Over every folder that holds some of the images, the fullest first: Google Drive's zips may unpack apart."""
    probes = records[:: max(1, len(records) // _PROBES)]
    locators = ((folder, ImageLocator([folder])) for folder in folders)
    hits = {folder: sum(os.path.isfile(locator.find(record)) for record in probes) for folder, locator in locators}
    tops = sorted(filter(hits.get, hits), key=lambda folder: -hits[folder])
    return ImageLocator(tops) if tops else None


def _archives(folder: Path) -> list[Path]:
    return sorted(
        Path(entry.path) for entry in _entries(folder) if entry.is_file() and is_archive_name(Path(entry.path))
    )


def _folders(top: Path, deepest: int = _DEEPEST) -> Iterator[Path]:
    """`top` and the folders below it, nearest first."""
    level = [top]
    for _ in range(deepest):
        yield from level
        level = sorted(Path(e.path) for f in level for e in _entries(f) if e.is_dir() and not is_junk(e.name))
    yield from level


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(PermissionError), os.scandir(folder) as entries:  # such as lost+found
        yield from entries
