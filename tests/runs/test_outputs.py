import errno
import shutil
from itertools import count
from pathlib import Path

import pytest

from czsl import CzslError
from czsl.runs.outputs import OutputFolder
from czsl.utils.files import atomic_write, write_text

FIRST = {"results.json": "A", "config.yaml": "A", "scores/test.npz": "A"}
SECOND = {"results.json": "B", "config.yaml": "B", "scores/val.npz": "B"}


@pytest.fixture
def output(tmp_path):
    output = OutputFolder(tmp_path / "out", "evaluate", ["results.json", "config.yaml", "scores/*.npz"])
    write(output, FIRST)
    return output


def write(output, files):
    with output.writing() as staging:
        for name, text in files.items():
            write_text(staging / name, text)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.name.startswith(".czsl-"))
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_a_result_replaces_the_whole_earlier_one_and_nothing_else(output):
    write_text(output.path / "scores/notes.txt", "mine")
    write(OutputFolder(output.path, "predict", ["predictions.csv"]), {"predictions.csv": "other"})
    moved = OutputFolder(output.path.rename(output.path.with_name("[moved]")), output.command, output.files)
    write(moved, SECOND)
    assert contents(moved.path) == SECOND | {"scores/notes.txt": "mine", "predictions.csv": "other"}


@pytest.mark.parametrize("name", [*FIRST, "scores/val.npz", "scores/never-written.npz"])
def test_a_file_that_the_user_made_or_edited_is_refused(output, name):
    write_text(output.path / name, "mine")
    with pytest.raises(CzslError, match=f"holds {name}, which you may have made or edited"):
        write(output, SECOND)
    assert contents(output.path) == FIRST | {name: "mine"}


@pytest.mark.parametrize("record", ["", "[]", '{"results.json": 1}'])
def test_without_a_readable_record_every_file_is_the_users(output, record):
    (output.path / ".czsl-evaluate.json").write_text(record)
    assert output.users_files() == list(FIRST)


def test_links_and_folders_are_the_users(output):
    (output.path / "scores/broken.npz").symlink_to("nowhere")
    (output.path / "scores/folder.npz").mkdir()
    assert output.users_files() == ["scores/broken.npz", "scores/folder.npz"]


def test_an_edit_during_the_work_survives(output):
    with pytest.raises(CzslError, match=r"holds config\.yaml"), output.writing() as staging:  # noqa: PT012
        write_text(staging / "config.yaml", "B")
        write_text(output.path / "config.yaml", "mine")
    assert contents(output.path) == FIRST | {"config.yaml": "mine"}


def test_a_full_disk_leaves_the_earlier_result_whole(output):
    with pytest.raises(CzslError, match=r"Cannot write .*out/results\.json: No space"):  # noqa: PT012, SIM117
        with output.writing() as staging:
            write_text(staging / "config.yaml", "B")
            with atomic_write(staging / "results.json"):
                raise OSError(errno.ENOSPC, "No space left")
    assert contents(output.path) == FIRST


@pytest.mark.parametrize("last_step", range(6))
def test_a_crash_at_any_step_leaves_one_result_or_an_unfinished_folder(output, monkeypatch, last_step):
    steps = count()

    def crashing(function):
        def step(path, *others):
            if path.suffix in (".json", ".yaml", ".npz") and next(steps) == last_step:
                raise KeyboardInterrupt
            return function(path, *others)

        return step

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", crashing(Path.unlink))
        patch.setattr(shutil, "move", crashing(shutil.move))
        with pytest.raises(KeyboardInterrupt):
            write(output, SECOND)
    left = contents(output.path)
    assert left == FIRST or ("results.json" not in left and len(set(left.values())) <= 1)
    write(output, SECOND)
    assert contents(output.path) == SECOND


def test_what_a_killed_command_left_is_cleared(output):
    write_text(output.path / ".evaluate.0123abcd.partial/config.yaml", "half")
    write(output, SECOND)
    assert contents(output.path) == SECOND


def test_a_folder_that_czsl_chose_gives_way_to_the_next_free_one(output, caplog):
    stem = output.path / "again"
    assert output.or_next_free(stem) == output
    write_text(output.path / "config.yaml", "mine")
    for _ in range(2):
        write(output.or_next_free(stem), SECOND)
    assert contents(output.path / "again-2") == SECOND
    assert "again-2" in caplog.text
    write_text(output.path / "again-2/results.json", "mine")
    assert output.or_next_free(stem).path == output.path / "again-3"
