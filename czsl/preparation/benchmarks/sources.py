"""One way to get at a file, whether a config gives its address or its path."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl.errors import CzslError
from czsl.preparation.benchmarks.archives import DamagedFile
from czsl.preparation.benchmarks.downloads import download, is_address
from czsl.preparation.settings import DownloadSettings


@contextmanager
def obtained(source: str, settings: DownloadSettings) -> Iterator[Path]:
    """Yields the file. A download found damaged is deleted, so that the next run fetches it; a user's file never is."""
    if not is_address(source):
        path = Path(source).expanduser().absolute()
        if not path.is_file():
            raise CzslError(f"There is no file at {path}. Check the path.")
        yield path
        return
    path = download(source, settings)
    try:
        yield path
    except DamagedFile as error:
        path.unlink(missing_ok=True)
        raise CzslError(
            f"{error}\nThat download of {source} was deleted. Run the command again, or add archives=FILE."
        ) from error
    except CzslError as error:
        raise CzslError(f"{error}\n{kept_download(path)}") from error


def kept_download(path: Path) -> str:
    return f"If the download {path} is not the right file, delete it: the next run would use it again."
