import shutil
from types import SimpleNamespace

import pytest

from czsl.preparation.archives import DamagedFile, unpack
from czsl.utils.errors import CzslError
from tests.data.builders import picture, read_files
from tests.preparation.support import tarred, zipped

FILES = {"top/a b/1.jpg": picture(1), "top/2.jpg": picture(2)}


def unpacked(folder, content):
    (folder / "archive").write_bytes(content)
    unpack(folder / "archive", folder / "deep/target")
    return read_files(folder / "deep/target")


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_files_come_out_without_the_junk(tmp_path, pack):
    junk = dict.fromkeys(["__MACOSX/top/._2.jpg", "top/.DS_Store", "top/Thumbs.db"], b"junk")
    assert unpacked(tmp_path, pack({**FILES, **junk, "./top\\3.jpg": b"3"})) == {**FILES, "top/3.jpg": b"3"}


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../out.txt", "top/../../out.txt", "..\\out.txt", "{folder}/out.txt"])
def test_nothing_lands_outside_the_target(tmp_path, pack, name):
    with pytest.raises(CzslError, match="outside its own folder"):
        unpacked(tmp_path, pack({name.format(folder=tmp_path): b"x"}))
    assert list(read_files(tmp_path)) == ["archive"]


def test_a_link_is_copied_if_it_points_inside_and_refused_if_not(tmp_path):
    assert unpacked(tmp_path, tarred(FILES, links={"top/3.jpg": "2.jpg"}))["top/3.jpg"] == picture(2)
    with pytest.raises(CzslError, match="neither a file nor a link to one inside"):
        unpacked(tmp_path, tarred(FILES, links={"up": ".."}))
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 255]) + content[position + 1 :]


DAMAGED = {
    "cut zip": zipped(FILES)[:-200],
    "cut tar": tarred(FILES)[:-200],
    "tar without its checksum": tarred(FILES)[:-4],
    "flipped zip": flipped(zipped(FILES), 500),
    "flipped tar": flipped(tarred(FILES), 700),
    "empty": b"",
    "web page": b"<html><body>Not found</body></html>",
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_recognised(tmp_path, damage):
    with pytest.raises(DamagedFile, match="web page" if damage == "web page" else "cut off, damaged"):
        unpacked(tmp_path, DAMAGED[damage])


def test_what_cannot_fit_is_refused_before_it_fills_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(CzslError, match="does not fit"):
        unpacked(tmp_path, zipped({"large": bytes(2000)}))
    assert read_files(tmp_path / "deep") == {}
