"""Settings and archives for the tests of `czsl.prepare`."""

import io
import tarfile
import zipfile
from functools import cache
from pathlib import Path

from omegaconf import OmegaConf

from czsl.config.composition import compose
from czsl.config.schema import DatasetSettings
from czsl.config.validation import parse
from czsl.data.checks import open_dataset
from czsl.data.dataset import Dataset
from czsl.preparation.config import PrepareSettings
from czsl.preparation.jobs import run_job


@cache
def _defaults(dataset: str) -> dict:
    return compose("prepare", [f"dataset={dataset}", "dataset.root=null"])


def prepare(folder: Path, *overrides: str, dataset: str = "custom") -> str:
    """Prepares `folder/out` as the command would, without Hydra's start-up for each call."""
    unused = ["dataset.root"] if any(text.startswith("vectors=") for text in overrides) else []
    places = [f"{key}={folder / name}" for key, name in _PLACES.items() if key not in unused]
    config = OmegaConf.merge(_defaults(dataset), OmegaConf.from_dotlist([*places, *overrides]))
    return run_job(parse(PrepareSettings, OmegaConf.to_container(config)))


_PLACES = {"data_dir": "data", "cache_dir": "cache", "download.dir": "cache/downloads", "dataset.root": "out"}


def prepared(folder: Path, name: str = "out") -> Dataset:
    return open_dataset(DatasetSettings(name="custom", root=folder / name), folder / "cache")


def below(top: str, files: dict[str, bytes]) -> dict[str, bytes]:
    return {f"{top}/{name}": content for name, content in files.items()}


def zipped(files: dict[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files: dict[str, bytes], links: dict[str, str] | None = None) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return content.getvalue()
