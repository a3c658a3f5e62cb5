"""Unpacking zip and tar files. Only plain files are made, so no link can lead a later one out of the target."""

import gzip
import logging
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from tqdm import tqdm

from czsl.data.images import is_image_name, is_junk
from czsl.utils.errors import CzslError, brief, first_few

log = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)

Members = Iterator[tuple[str, int, Callable[[], IO[bytes]]]]  # name, size, and what opens it
Choice = Callable[[PurePosixPath], bool]


class DamagedFile(CzslError):
    """Fetching the file again may help."""


def is_archive_name(path: Path) -> bool:
    """By its suffix."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and not is_junk(path.name)


def is_zip(path: Path) -> bool:
    """By its first bytes."""
    return _head(path).startswith(b"PK")


def is_web_page(path: Path) -> bool:
    """Whether it is HTML, as a server sends in place of a file that has moved."""
    return re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)", _head(path), re.IGNORECASE) is not None


def unpack(archive: Path, target: Path, wanted: Choice = lambda _: True, spared: Choice = lambda _: False) -> None:
    """A damaged member of a zip is left out with a warning if it can be `spared`. A tar has one checksum for all."""
    if is_web_page(archive):
        raise DamagedFile(f"{archive} is a web page, not an archive: its download failed. Fetch it again.")
    target.mkdir(parents=True, exist_ok=True)
    room = shutil.disk_usage(target).free
    is_one_stream = not is_zip(archive)
    damaged = []
    members = _tar_members(archive) if is_one_stream else _zip_members(archive)
    try:
        progress = tqdm(members, f"Unpacking {archive.name}", leave=False, unit="file", delay=1, disable=None)
        for name, size, open_member in progress:
            path = contained_path(name, archive)
            if any(map(is_junk, path.parts)) or not wanted(path):
                continue
            room -= size
            if room < 0:
                raise CzslError(f"{archive} does not fit on the disk of {target}. Free some space.")
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            try:
                with (target / path).open("wb") as file, open_member() as content:
                    shutil.copyfileobj(content, file)
            except _DAMAGE:
                (target / path).unlink()
                damaged.append(path)
                if is_one_stream:
                    raise
    except _DAMAGE as error:
        cause = f"or unreadable from {damaged[-1]} on" if damaged else "or not a zip or tar file"
        raise DamagedFile(f"{archive} is cut off, damaged, {cause}. Fetch it again.") from error
    except (OSError, RuntimeError) as error:  # zipfile raises the second for passwords and unknown compression
        cause = getattr(error, "strerror", None) or brief(error)
        raise CzslError(
            f"Cannot unpack {archive}: {cause}. Check the free space, or unpack it yourself and add archives=FOLDER."
        ) from error
    if needed := [path for path in damaged if not spared(path)]:
        can_skip = all(is_image_name(path.name) for path in needed)
        fix = "Fetch it again" + (", or add dataset.skip_bad_images=true to go on without them" if can_skip else "")
        raise DamagedFile(f"{archive} holds files that are cut off, damaged or altered: {first_few(needed)}. {fix}.")
    if damaged:
        log.warning(f"Skipped damaged files of {archive} ({len(damaged):,}): {first_few(damaged)}.")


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
                yield member.filename, member.file_size, partial(opened.open, member)


def _tar_members(archive: Path) -> Members:
    # By default, tarfile takes a damaged header for the end and silently drops all that follows. This loses one file.
    with tarfile.open(archive, ignore_zeros=True) as opened:
        for member in opened:
            if not member.isdir():
                yield member.name, member.size, partial(_open_in_tar, opened, member)
        if not opened.getmembers():
            raise tarfile.ReadError("no member")
        while opened.fileobj and opened.fileobj.read(1 << 20):  # a compressor checks its sum only at the end
            pass


def _open_in_tar(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    with suppress(KeyError, RecursionError):
        if content := archive.extractfile(member):  # for a link, the content of the member that it points to
            return content
    raise CzslError(
        f"{archive.name!s} holds '{member.name}', which is neither a file nor a link to one inside it. "
        "Get a copy without it."
    )


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
