"""Downloads with progress, retries, resumption and checksums."""

import hashlib
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3
from tqdm import tqdm

from czsl.cache.eviction import touch
from czsl.preparation.archives import DamagedFile, is_web_page
from czsl.preparation.config import DownloadSettings
from czsl.utils.errors import CzslError, brief
from czsl.utils.files import locked

log = logging.getLogger(__name__)

# SHA-256 of the files whose content is known.
CHECKSUMS = {
    "https://senthilpurushwalkam.com/publications/compositional/compositional_split_natural.tar.gz": (
        "8fde559df6483c766531bf5addc6d61a5742ddc780d013e61673949ad2e0d7e1"
    ),
}
_BLOCK = 1 << 16
_LONGEST_WAIT = 30  # seconds
_BY_HAND = "Fetch it another way and add archives=FILE to the command."


class _Interrupted(Exception):
    """A failure that another try may get past."""


def is_address(source: str) -> bool:
    """Whether `source` is a web address, and not a path."""
    return source.lower().startswith(("http://", "https://"))


def file_name(source: str) -> str:
    """The last part of an address, made safe as a file's name."""
    return re.sub(r"[^\w.-]", "_", urlsplit(source).path.rpartition("/")[2])[-100:]


def download(address: str, settings: DownloadSettings) -> Path:
    """The file at `address`, fetched once. It gets its name only when whole."""
    target = settings.dir / f"{hashlib.sha256(address.encode()).hexdigest()[:8]}-{file_name(address)}"
    partial, version = target.with_name(f"{target.name}.part"), target.with_name(f"{target.name}.version")
    with locked(target):
        if target.exists():
            touch(target)
            log.info(f"Using the earlier download {target}.")
            return target
        log.info(f"Downloading {address} to {target}.")
        _fetch_with_retries(address, partial, version, settings)
        version.unlink(missing_ok=True)
        if is_web_page(partial):
            partial.unlink()
            raise CzslError(f"{address} sent a web page, not the file: it has moved or needs a login. {_BY_HAND}")
        partial.replace(target)
    return target


def _fetch_with_retries(address: str, partial: Path, version: Path, settings: DownloadSettings) -> None:
    failures, furthest = 0, _size(partial)
    while True:
        try:
            return _fetch(address, partial, version, settings.timeout)
        except (requests.exceptions.SSLError, requests.TooManyRedirects, ValueError) as error:
            raise CzslError(f"Cannot download {address}: {brief(error)}. {_BY_HAND}") from error
        except (_Interrupted, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            # Only tries that get no further count, so a shaky line still finishes a large file.
            failures = 1 if _size(partial) > furthest else failures + 1
            furthest = max(furthest, _size(partial))
            if failures > settings.retries:
                raise CzslError(
                    f"Cannot download {address}: {_cause(error)}. "
                    f"Run the command again to go on from byte {_size(partial):,}. Or: {_BY_HAND}"
                ) from error
            wait = min(2 ** (failures - 1), _LONGEST_WAIT)
            log.warning(f"{address}: {_cause(error)}. Trying again in {wait} s.")
            time.sleep(wait)
        except OSError as error:
            raise CzslError(
                f"Cannot write {partial}: {error.strerror}. Free some space, or choose another download.dir."
            ) from error


def _fetch(address: str, partial: Path, version: Path, timeout: float) -> None:
    start = _size(partial)
    headers = {"Accept-Encoding": "identity"}  # ranges and lengths must count the file's own bytes
    if start:
        headers["Range"] = f"bytes={start}-"
        if _size(version):  # the server then starts over if the file has changed
            headers["If-Range"] = version.read_text(encoding="utf-8")
    with requests.get(address, headers=headers, stream=True, timeout=timeout) as response:
        status, sent = response.status_code, response.headers
        if status in (408, 429) or status >= 500:
            raise _Interrupted(f"the server answered {status} {response.reason}")
        if status == 416 and sent.get("Content-Range") == f"bytes */{start}":
            return  # stopped between the last byte and the renaming
        resumed = re.fullmatch(rf"bytes {start}-\d+/(\d+)", sent.get("Content-Range", "")) if status == 206 else None
        if status in (206, 416) and not resumed:
            partial.unlink(missing_ok=True)
            raise _Interrupted("the server's file does not fit the part fetched earlier")
        if status not in (200, 206):
            raise CzslError(f"Cannot download {address}: the server answered {status} {response.reason}. {_BY_HAND}")

        total = int(resumed[1] if resumed else sent.get("Content-Length", 0)) or None
        with partial.open("ab" if resumed else "wb") as file:
            if not resumed:
                tag = sent.get("ETag", "W/")  # If-Range does not take a weak tag
                version.write_text(sent.get("Last-Modified", "") if tag.startswith("W/") else tag, encoding="utf-8")
            name = file_name(address)
            with tqdm(desc=name, total=total, initial=file.tell(), unit="B", unit_scale=True, disable=None) as progress:
                for block in response.raw.stream(_BLOCK, decode_content=False):
                    progress.update(file.write(block))
    if total and _size(partial) < total:
        raise _Interrupted("the file was cut off")


def _cause(error: Exception) -> str:
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return "the server did not answer in time"
    if isinstance(error, requests.ConnectionError):
        return "the server cannot be reached"
    return "the file was cut off" if isinstance(error, urllib3.exceptions.ProtocolError) else brief(error)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


@contextmanager
def local_file(source: str, settings: DownloadSettings) -> Iterator[Path]:
    """Yields the file. A download found damaged is deleted, so that the next run fetches it; a user's file never is."""
    if not is_address(source):
        path = Path(source).expanduser().absolute()
        if not path.is_file():
            raise CzslError(f"There is no file at {path}. Check the path.")
        yield path
        return
    path = download(source, settings)
    try:
        _verify_checksum(path, source)
        yield path
    except DamagedFile as error:
        path.unlink(missing_ok=True)
        raise CzslError(
            f"{error}\nThat download of {source} was deleted. Run the command again, or add archives=FILE."
        ) from error
    except CzslError as error:
        raise CzslError(f"{error}\n{kept_download(path)}") from error


def _verify_checksum(path: Path, address: str) -> None:
    if expected := CHECKSUMS.get(address):
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != expected:
            raise DamagedFile(f"{path} is not the official file: its SHA-256 is {found}, and should be {expected}.")


def kept_download(path: Path) -> str:
    """Advice for an error that a download in the cache may have caused."""
    return f"If the download {path} is not the right file, delete it: the next run would use it again."
