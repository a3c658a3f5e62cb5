import os

import pytest

from czsl.preparation.image_index import AmbiguousImage, ImageIndex
from tests.data.builders import METADATA, write_files

FILES = [
    "Photos/DSC1.JPG",
    "upload/3/a.png",
    "upload/4/a.png",
    "shelf/item 2.png",
    "shelf/100%25.png",
    "031/0310001.png",
    "red/1.jpg",
    "top.jpg",
    "thumbs/top.jpg",
    "x/Case.jpg",
    "x/case.jpg",
    "a,b.jpg",
    f"prepared/{METADATA}",
    "prepared/images/red_hat/0310001.png",
]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("images"), dict.fromkeys(FILES, b""))
    (folder / "red/circle").symlink_to(folder)
    return folder


def find(base, cell):
    return [os.path.relpath(file, base) if os.path.exists(file) else None for file in ImageIndex(str(base)).find(cell)]


@pytest.mark.parametrize(
    ("cell", "files"),
    [
        ("photos/dsc1.jpg", ["Photos/DSC1.JPG"]),
        ("x/Case.jpg", ["x/Case.jpg"]),
        ("0310001", ["031/0310001.png"]),
        ("0310001.PNG", ["031/0310001.png"]),
        ("TOP", ["top.jpg"]),
        ("media/red/1.jpg", ["red/1.jpg"]),
        ("/absent-root/upload/3/a.png", ["upload/3/a.png"]),
        ("/absent-root/local-files/?d=shelf/item%202.png", ["shelf/item 2.png"]),
        ("C:\\Users\\me\\Pictures\\dsc1.jpg", ["Photos/DSC1.JPG"]),
        ("https://shop.invalid/w_9,h_9/4/a.png?v=2#top", ["upload/4/a.png"]),
        ("s3://bucket/shelf/100%25.png", ["shelf/100%25.png"]),
        ("a,b.jpg", ["a,b.jpg"]),
        *((f"red/1.jpg{sign}top.jpg", ["red/1.jpg", "top.jpg"]) for sign in (";", ", ", " | ", "\n", " ")),
        ('["red/1.jpg", "top.jpg"]', ["red/1.jpg", "top.jpg"]),
        ("['top.jpg']", ["top.jpg"]),
        ("0310001;dsc1", ["031/0310001.png", "Photos/DSC1.JPG"]),
        ("red/gone.jpg;red/top.jpg", [None, "top.jpg"]),
        ("blue/1.jpg", [None]),
        ("{base}/shelf/1.jpg", [None]),
        ("310001", [None]),
    ],
)
def test_a_cell_finds_its_files(base, cell, files):
    assert find(base, cell.format(base=base)) == files


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("a.png", "upload/3/a.png and upload/4/a.png"),
        ("D:/old/a.png", "upload/3/a.png and upload/4/a.png"),
        ("x/CASE.jpg", "x/Case.jpg and x/case.jpg"),
    ],
)
def test_files_that_fit_equally_well_are_both_named(base, cell, names):
    with pytest.raises(AmbiguousImage, match=names):
        find(base, cell)


def test_two_paths_from_elsewhere_do_not_share_a_file(base):
    index = ImageIndex(str(base))
    index.find("D:/red/1.jpg")
    with pytest.raises(AmbiguousImage, match="both fit"):
        index.find("D:/blue/1.jpg")


def test_the_folder_is_listed_once_and_only_when_needed(base, monkeypatch):
    walks, walk = [], os.walk
    monkeypatch.setattr(os, "walk", lambda *args, **options: walks.append(args) or walk(*args, **options))
    index = ImageIndex(str(base))
    for cell, count in [("red/1.jpg", 0), ("red/1", 0), ("0310001", 1), ("dsc1", 1), ("gone", 1)]:
        index.find(cell)
        assert len(walks) == count
