import os
import subprocess
import sys

import pytest

from czsl.cache import eviction
from czsl.cache.eviction import listing, trim
from czsl.data import digests
from czsl.data.digests import content_digests, inspect_images, memory_file
from czsl.data.images import file_digests
from czsl.utils.files import atomic_write, in_use, write_text
from tests.data.builders import logged, read_files, write_files
from tests.data.encoders import image_files

OLDEST_FIRST = [
    "tokens-v1/old/a.f16",
    "downloads/0123abcd-glove.zip",
    "demo/czsl.json",
    "checked_images/a.v1",
    "word_vectors/0123456789abcdef.json",
    "tokens-v2/new-global-8/a.f16",
]
FOREIGN = ["notes.txt", "downloads/mine.zip", "photos/a.jpg"]


@pytest.fixture
def cache(tmp_path):
    write_files(tmp_path, dict.fromkeys(OLDEST_FIRST + FOREIGN, b'"source": "demo"'.ljust(1000)))
    for day, name in enumerate(OLDEST_FIRST):
        os.utime(tmp_path / name.removesuffix("/czsl.json"), (0, 1e9 + 86400 * day))
    return tmp_path


def test_the_listing_has_sizes_and_last_use(cache):
    lines = listing(cache).splitlines()
    assert lines[2].split()[:4] == ["frozen", "tokens", "tokens-v2/new-global-8", "1.00kB"]
    assert "tokens-v1/old" in lines[7]
    assert "2001-09-0" in lines[7]
    assert lines[-1] == f"6.00kB in {cache}"
    assert "empty" in listing(cache / "notes.txt/absent")


@pytest.mark.parametrize("kept", range(7))
def test_trimming_drops_the_oldest_and_nothing_foreign(cache, kept):
    trim(cache, (1000 * kept + 1) / 1e9)
    assert read_files(cache).keys() == {*OLDEST_FIRST[6 - kept :], *FOREIGN}


def test_a_users_own_folder_called_demo_is_never_dropped(tmp_path):
    trim(write_files(tmp_path, {"demo/a.jpg": bytes(1000)}), 1e-9)
    assert read_files(tmp_path).keys() == {"demo/a.jpg"}


def test_the_demo_and_a_download_stay_while_in_use(cache):
    (lock := cache / "downloads/.0123abcd-glove.zip.lock").touch()
    eviction.begin_run(cache, [str(cache / "demo/images/a.jpg")])
    with in_use(lock):
        trim(cache, 1e-9)
    assert read_files(cache).keys() & set(OLDEST_FIRST) == set(OLDEST_FIRST[1:3])


def test_a_killed_writers_file_is_cleared_and_a_live_ones_is_not(tmp_path):
    script = (
        "import sys, pathlib, czsl.cache.eviction, czsl.utils.files\n"
        "with czsl.utils.files.atomic_write(pathlib.Path(sys.argv[1])):\n"
        "    print('torch' in sys.modules, flush=True), input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "theirs"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as writer:
        assert writer.stdout.readline().strip() == b"False", "listing the cache must not wait for torch"
        write_text(tmp_path / "mine.partial", "")
        assert len(list(tmp_path.glob(".theirs.*.partial"))) == 1
        writer.kill()
    with atomic_write(tmp_path / "outer"):
        write_text(tmp_path / "inner", "")
    assert read_files(tmp_path).keys() == {"mine.partial", "inner", "outer"}


def test_opening_a_dataset_clears_killed_writers_files_from_the_whole_cache(cache):
    before = read_files(cache)
    write_files(cache, {f"{folder}/.a.0123abcd.partial": b"" for folder in ("tokens-v1/old", "word_vectors")})
    inspect_images([], memory_file(cache, cache))
    assert read_files(cache) == before


def test_a_damaged_memory_of_checked_images_is_not_believed(tmp_path):
    files, memory = image_files(tmp_path, 3), memory_file(tmp_path / "cache", tmp_path)
    first = inspect_images(files, memory)
    memory.write_bytes(memory.read_bytes()[:-4] + b"HHHH")
    with logged() as messages:
        assert inspect_images(files, memory) == inspect_images(files, memory) == first
    assert len(messages) == 1


def test_only_files_that_changed_since_their_check_are_hashed_again(tmp_path, monkeypatch):
    files, hashed = image_files(tmp_path, 3), []
    inspect_images(files, memory_file(tmp_path / "cache", tmp_path))
    (tmp_path / "1.jpg").write_bytes(b"other")
    monkeypatch.setattr(digests, "file_digests", lambda some: hashed.extend(some) or file_digests(some))
    assert content_digests(files) == file_digests(files)
    assert hashed == files[1:2]
