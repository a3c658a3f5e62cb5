"""Fetching GloVe, word2vec and fastText to where training looks for them."""

import gzip
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl.labels.word_vectors import is_gzipped, scan_vectors
from czsl.preparation.archives import DamagedFile, is_web_page, is_zip, unpack
from czsl.preparation.config import PrepareSettings, VectorKind
from czsl.preparation.downloads import local_file
from czsl.utils.errors import CzslError
from czsl.utils.files import atomic_write, locked

log = logging.getLogger(__name__)

FILE_NAMES = {
    "glove": "glove.6B.300d.txt",
    "word2vec": "GoogleNews-vectors-negative300.bin.gz",
    "fasttext": "cc.en.300.vec.gz",
}
WIDTH = 300


def prepare_vectors(kind: VectorKind, settings: PrepareSettings) -> Path:
    """A file that is there already is verified and kept, unless `overwrite` is set."""
    target = settings.data_dir / "word_vectors" / FILE_NAMES[kind]
    if len(settings.archives) > 1:
        raise CzslError(f"vectors={kind} takes one file. Give archives=FILE.")
    if target.exists() and not settings.overwrite:
        if settings.archives:
            raise CzslError(f"{target} exists already. Add overwrite=true to replace it.")
        try:
            _verify(target)
        except CzslError as error:
            raise CzslError(f"{error}\nRun: czsl prepare vectors={kind} overwrite=true") from error
        return target
    if settings.check:
        raise CzslError(f"There are no word vectors at {target}. Remove check=true to fetch them.")
    with locked(target):
        source = str(settings.archives[0]) if settings.archives else settings.vector_sources[kind]
        with local_file(source, settings.download) as file, _unzipped(file, target) as vectors:
            _verify(vectors)
            _install(vectors, target)
    return target


@contextmanager
def _unzipped(file: Path, target: Path) -> Iterator[Path]:
    if not is_zip(file):
        yield file
        return
    names = {target.name, target.name.removesuffix(".gz")}
    scratch = target.with_name(f".{target.name}.unpacked")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a killed run
    try:
        unpack(file, scratch, wanted=lambda member: member.name in names)
        found = next((path for path in scratch.rglob("*") if path.is_file()), None)
        if found is None:
            raise CzslError(f"{file} does not hold {target.name}. Give the right file as archives=FILE.")
        yield found
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _verify(vectors: Path) -> None:
    if is_web_page(vectors):
        raise DamagedFile(f"{vectors} is a web page, not word vectors: its download failed. Fetch it again.")
    log.info(f"Checking {vectors}.")
    try:
        _, width = scan_vectors(vectors, frozenset())
    except CzslError as error:
        raise DamagedFile(str(error)) from error
    if width != WIDTH:
        raise CzslError(f"The vectors in {vectors} have {width} numbers each. Give the file with {WIDTH}.")


def _install(vectors: Path, target: Path) -> None:
    """Compressed or not, as the target's name says."""
    is_compressed, wants_compressed = is_gzipped(vectors), target.suffix == ".gz"
    with (
        gzip.open(vectors) if is_compressed and not wants_compressed else vectors.open("rb") as content,
        atomic_write(target) as output,
    ):
        if wants_compressed and not is_compressed:
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=output) as compressed:
                shutil.copyfileobj(content, compressed)
        else:
            shutil.copyfileobj(content, output)
