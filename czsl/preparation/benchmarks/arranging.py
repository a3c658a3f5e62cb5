"""From a benchmark's archives, fetched or given, to a checked dataset in the field's layout."""

import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

from czsl.data.checks import check_dataset
from czsl.data.dataset import Dataset
from czsl.data.inspection import memory_file
from czsl.data.layout import METADATA, read_layout, read_metadata, split_files
from czsl.data.manifest import write_manifest
from czsl.data.staging import staged
from czsl.data.statistics import compare_with_published
from czsl.errors import CzslError, first_few
from czsl.files import refuse_inside
from czsl.preparation.benchmarks.archives import contained_path
from czsl.preparation.benchmarks.downloads import is_address
from czsl.preparation.benchmarks.parts import Parts, holds_only_splits
from czsl.preparation.benchmarks.sources import kept_download, obtained
from czsl.preparation.destination import require_outside, require_room
from czsl.preparation.settings import PrepareSettings

log = logging.getLogger(__name__)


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
    has_splits = holds_only_splits(root)
    require_room(root, settings.overwrite or has_splits)
    require_outside(root, [*settings.archives, *(s for s in benchmark.sources.values() if not is_address(s))])
    with staged(root) as folder:
        scratch = folder / "unpacked"
        scratch.mkdir()
        parts = Parts(scratch, benchmark)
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


def _gather(settings: PrepareSettings, parts: Parts, splits_in_place: Path | None) -> None:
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
        with obtained(benchmark.sources[part], settings.download) as archive:
            parts.unpack(archive)
        if is_address(benchmark.sources[part]):
            parts.downloads.append(archive)
        parts.layout = parts.layout or parts.unpacked_layout()


def _arrange(parts: Parts, target: Path) -> None:
    layout = parts.layout
    fix = f"Check that they are those of {parts.benchmark.name}, and give every part: archives=FOLDER."
    fix = "\n".join([fix, *map(kept_download, parts.downloads)])
    lacking = [name for name in split_files(layout) if not (layout / name).is_file()] if layout else [METADATA]
    if layout is None or lacking:
        raise CzslError(f"The archives lack {first_few(lacking)}. {fix}")
    records = read_metadata(layout / METADATA)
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
