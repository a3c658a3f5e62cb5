"""The one rule for every command that writes a result into a folder. Nothing here imports torch.

A file that the user made or edited is never replaced or deleted. A command's own unedited files are replaced together,
so a folder never mixes two results. A hidden record of each file's SHA-256 tells the two kinds apart.
"""

import glob
import itertools
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import WriteError, file_sha256, partial_folder, write_json
from czsl.utils.output import printable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputFolder:
    """The files of one command in a folder, which may hold anything else besides.

        output = OutputFolder(path, "evaluate", ["results.json", "config.yaml", "scores_*.npz"])
        output.check()
        ...  # the work
        with output.writing() as staging:
            write_json(staging / "results.json", results)

    Args:
        path: The folder. It need not exist.
        command: Names the record, so that several commands can share a folder.
        files: Glob patterns for every file that the command can write, with any settings. The first is the name of
            the file that marks a whole result: it is the first to be removed and the last to be written.
    """

    path: Path
    command: str
    files: Sequence[str]

    def check(self) -> None:
        """Refuses a folder in which a user's file has one of the command's names. Call it before the work."""
        if self.path.exists() and not self.path.is_dir():
            raise CzslError(f"{self.path} is a file. Set output_dir to a folder.")
        if names := self.users_files():
            raise CzslError(f"{self._conflict(names)} Choose another output_dir, or move or delete what is named.")

    def or_next_free(self, stem: Path) -> "OutputFolder":
        """This folder if `check` would pass, or else the first of STEM-2, STEM-3... that would.

        For a folder that czsl chose. One that the user named is refused instead, as a script may read from it.
        """
        if not (names := self.users_files()):
            return self
        others = (replace(self, path=stem.with_name(f"{stem.name}-{number}")) for number in itertools.count(2))
        free = next(other for other in others if not (other.path.is_file() or other.users_files()))
        log.warning("%s", printable(f"{self._conflict(names)} Nothing there is updated: writing into {free.path}."))
        return free

    def users_files(self) -> list[str]:
        """The files with one of the command's names that it did not write, or that were edited since."""
        record = self._read_record()

        def is_ours(name: str) -> bool:
            file = self.path / name
            return name in record and file.is_file() and not file.is_symlink() and file_sha256(file) in record[name]

        return [name for name in self._names_in(self.path) if not is_ours(name)]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder, whose files replace the command's earlier result when the block ends.

        If the block fails, the earlier result stays whole. Of several processes, only one should enter it.
        """
        self.check()
        try:
            with partial_folder(self.path / self.command) as staging:
                try:
                    yield staging
                except WriteError as error:
                    raise WriteError(str(error).replace(str(staging), str(self.path))) from error.__cause__
                with FileLock(self._record.with_suffix(".lock")):
                    self._move_in(staging)
        except OSError as error:
            raise WriteError(
                f"Cannot write in {self.path}: {error.strerror or error}. "
                "Free some space or choose a folder you can write to."
            ) from error

    def _move_in(self, staging: Path) -> None:
        new = {name: [file_sha256(staging / name)] for name in self._names_in(staging)}
        written = {file.relative_to(staging).as_posix() for file in staging.rglob("*") if file.is_file()}
        if undeclared := written - new.keys():
            raise ValueError(f"{self.command} wrote {sorted(undeclared)}, which match none of {self.files}")
        self.check()  # again, as the work may have taken hours
        old = self._read_record()
        # Both results are on record during the exchange, so that what a crash leaves is still known to be ours.
        write_json(self._record, {name: [*old.get(name, ()), *new.get(name, ())] for name in old | new})
        for name in self._names_in(self.path):
            (self.path / name).unlink()
        for name in reversed(new):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, self.path / name)
        write_json(self._record, new)

    def _names_in(self, folder: Path) -> list[str]:
        """In the order of `files`, and then the other files of the earlier result."""
        earlier = (
            name for name in self._read_record() if not Path(name).is_absolute() and ".." not in Path(name).parts
        )
        patterns = [*self.files, *map(glob.escape, earlier)]
        found = (name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=folder)))
        return list(dict.fromkeys(Path(name).as_posix() for name in found))

    @property
    def _record(self) -> Path:
        return self.path / f".czsl-{self.command}.json"

    def _read_record(self) -> dict[str, list[str]]:
        """The digests by file name. Without a readable record, every file counts as the user's."""
        try:
            return {name: list(digests) for name, digests in json.loads(self._record.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def _conflict(self, names: Sequence[str]) -> str:
        return (
            f"{self.path} holds {first_few(names)}, which you may have made or edited: "
            f"czsl has no record that {self.command} wrote that content."
        )
