"""Unpacking zip and tar files. Only plain files are made, so no link can lead a later one out of the target."""

import gzip
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import IO

from tqdm import tqdm

from czsl.data.images import is_junk
from czsl.errors import CzslError, brief

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)

Members = Iterator[tuple[str, int, IO[bytes]]]  # name, size, content


class DamagedFile(CzslError):
    """Fetching the file again may help."""


def is_archive_name(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and not is_junk(path.name)


def is_zip(path: Path) -> bool:
    return _head(path).startswith(b"PK")


def is_web_page(path: Path) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)", _head(path), re.IGNORECASE) is not None


def unpack(archive: Path, target: Path, wanted: Callable[[PurePosixPath], bool] = lambda _: True) -> None:
    if is_web_page(archive):
        raise DamagedFile(f"{archive} is a web page, not an archive: its download failed. Fetch it again.")
    target.mkdir(parents=True, exist_ok=True)
    room = shutil.disk_usage(target).free
    members = _zip_members(archive) if is_zip(archive) else _tar_members(archive)
    try:
        progress = tqdm(members, f"Unpacking {archive.name}", leave=False, unit="file", delay=1, disable=None)
        for name, size, content in progress:
            path = contained_path(name, archive)
            if any(map(is_junk, path.parts)) or not wanted(path):
                continue
            room -= size
            if room < 0:
                raise CzslError(f"{archive} does not fit on the disk of {target}. Free some space.")
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            with (target / path).open("wb") as file:
                shutil.copyfileobj(content, file)
    except _DAMAGE as error:
        raise DamagedFile(f"{archive} is cut off, damaged, or not a zip or tar file. Fetch it again.") from error
    except (OSError, RuntimeError) as error:  # zipfile raises the second for passwords and unknown compression
        cause = getattr(error, "strerror", None) or brief(error)
        raise CzslError(
            f"Cannot unpack {archive}: {cause}. Check the free space, or unpack it yourself and add archives=FOLDER."
        ) from error


def contained_path(name: str, source: Path) -> PurePosixPath:
    """`name` as a relative path that cannot leave the folder it is joined to."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts or re.match(r"[A-Za-z]:", name):
        raise CzslError(f"{source} names '{name}', which lies outside its own folder. Get a copy that you can trust.")
    return path


def _zip_members(archive: Path) -> Members:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            if not member.filename.endswith(("/", "\\")):
                with opened.open(member) as content:
                    yield member.filename, member.file_size, content


def _tar_members(archive: Path) -> Members:
    with tarfile.open(archive) as opened:
        for member in opened:
            if member.isdir():
                continue
            try:
                content = opened.extractfile(member)  # for a link, the content of the member that it points to
            except (KeyError, RecursionError):
                content = None
            if content is None:
                raise CzslError(
                    f"{archive} holds '{member.name}', which is neither a file nor a link to one inside it. "
                    "Get a copy without it."
                )
            with closing(content):
                yield member.name, member.size, content
        while opened.fileobj and opened.fileobj.read(1 << 20):  # a compressor checks its sum only at the end
            pass


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
