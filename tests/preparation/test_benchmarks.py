import gzip
import io
import json
import tarfile
import zipfile

import pytest
import torch

from czsl.config.composition import compose
from czsl.config.schema import DatasetSettings
from czsl.data.dataset import count
from czsl.data.layout import read_layout
from czsl.preparation import benchmarks, downloads
from czsl.preparation.config import DownloadSettings
from czsl.utils.errors import CzslError
from tests.data.builders import (
    METADATA,
    contents,
    expected_contents,
    logged,
    picture,
    read_files,
    records_of,
    split_files,
    write_files,
)
from tests.helpers import SHARED, needs_shared, train
from tests.preparation.miniatures import NAMES, archives, miniature
from tests.preparation.support import below, prepare, prepared, tarred, zipped

BY_HAND = ("clothing16k", "vaw_czsl")


def served(server, benchmark):
    """The overrides that point every address of a benchmark at the test's server."""
    parts = {} if benchmark in BY_HAND else archives(benchmark)
    return [f"dataset.sources.{part}={server.offer(*file)}" for part, file in parts.items()]


def saved(folder, benchmark):
    return write_files(folder, dict(archives(benchmark).values()))


def is_whole(folder, benchmark):
    return contents(prepared(folder)) == expected_contents(miniature(benchmark).labels)


@pytest.mark.parametrize("benchmark", NAMES)
def test_a_benchmark_goes_from_its_archives_to_results(tmp_path, server, benchmark):
    given = [f"archives={saved(tmp_path / 'drive', benchmark)}"] if benchmark in BY_HAND else []
    report = prepare(tmp_path, *served(server, benchmark), *given, dataset=benchmark)
    files, small = read_files(tmp_path / "out"), miniature(benchmark)
    assert b'"format_version": 1' in files.pop("czsl.json")
    assert files == small.arranged_images | small.splits
    assert is_whole(tmp_path, benchmark)
    published = {"mit_states": "115", "ut_zappos": "16", "cgqa": "413", "clothing16k": "9", "vaw_czsl": "440"}
    assert report.splitlines()[1].split() == ["attributes", "3", published[benchmark]]

    model = "rapr" if benchmark == "mit_states" else "ade"
    results = train(tmp_path / "run", f"+experiment={model}_{benchmark}", f"dataset.root={tmp_path / 'out'}")
    assert all(0 <= results["test"][world]["auc"] <= 100 for world in ("closed", "open"))
    assert json.loads((tmp_path / "run/results.json").read_text())["test"] == results["test"]


@pytest.mark.parametrize(
    ("benchmark", "top"),
    [*((name, None) for name in NAMES), ("mit_states", "images"), ("ut_zappos", "_images"), ("ut_zappos", "images")],
)
def test_raw_trees_and_other_codebases_folders_are_read_as_they_are(tmp_path, server, benchmark, top):
    small = miniature(benchmark)
    images = {(f"{top}/{name.split('images/')[1]}" if top else name): data for name, data in small.images.items()}
    root = write_files(tmp_path / "out", images | small.splits)
    assert "is ready" in prepare(tmp_path, *served(server, benchmark), dataset=benchmark)
    assert is_whole(tmp_path, benchmark)
    assert (read_files(root), server.requests) == (images | small.splits, [])


@needs_shared
def test_the_miniatures_use_real_labels():
    folders = {"mit_states": "mit-states", "ut_zappos": "ut-zappos", "cgqa": "cgqa", "vaw_czsl": "vaw-czsl"}
    for benchmark, folder in folders.items():
        words = [
            word for file in (SHARED / "data/splits" / folder).glob("*_pairs.*") for word in file.read_text().split()
        ]
        assert set(NAMES[benchmark][0]) <= set(words[0::2])
        assert set(NAMES[benchmark][1]) <= set(words[1::2])


@needs_shared
@pytest.mark.parametrize(
    ("benchmark", "folder", "counts"),
    [("mit_states", "mit-states", [115, 245, 1262, 300, 400]), ("ut_zappos", "ut-zappos", [16, 12, 83, 15, 18])],
)
def test_the_real_pair_lists_give_the_published_counts(tmp_path, server, benchmark, folder, counts):
    lists = read_files(SHARED / "data/splits" / folder)
    lists = {name: content for name, content in lists.items() if name.endswith("_pairs.txt")}
    labels = [(*line.split(), name.split("_")[0]) for name in lists for line in lists[name].decode().splitlines()]
    # The images play no part in these counts, so one a split stands for all.
    records = [record | {"image": f"{record['set']}.jpg"} for record in records_of(labels)]
    images = {f"images/{split}.jpg": picture(number) for number, split in enumerate(["train", "val", "test"])}
    write_files(
        tmp_path, {"a.zip": zipped(images | split_files(records) | below("compositional-split-natural", lists))}
    )
    report = prepare(tmp_path, *served(server, benchmark), f"archives={tmp_path / 'a.zip'}", dataset=benchmark)
    assert [int(line[18:28].replace(",", "")) for line in report.splitlines()[1:6]] == counts


def pinned(monkeypatch, server, benchmark, content):
    """Serves `content` as the splits, under the checksum of the address in the benchmark's config."""
    official = compose("prepare", [f"dataset={benchmark}"])["dataset"]["sources"]["splits"]
    address = server.offer("splits.tar.gz", content)
    monkeypatch.setitem(downloads.CHECKSUMS, address, downloads.CHECKSUMS[official])
    return f"dataset.sources.splits={address}"


@pytest.mark.parametrize("benchmark", ["mit_states", "ut_zappos"])
def test_other_splits_than_the_official_ones_are_refused(tmp_path, server, monkeypatch, benchmark):
    splits = pinned(monkeypatch, server, benchmark, archives(benchmark)["splits"][1])
    with pytest.raises(CzslError, match=r"(?s)not the official file.*was deleted"):
        prepare(tmp_path, *served(server, benchmark), splits, dataset=benchmark)
    assert not (tmp_path / "out").exists()


@needs_shared
def test_the_official_archive_has_the_pinned_checksum(tmp_path, server, monkeypatch):
    content = (SHARED / "data/splits/compositional_split_natural.tar.gz").read_bytes()
    address = pinned(monkeypatch, server, "ut_zappos", content).partition("=")[2]
    with downloads.local_file(address, DownloadSettings(dir=tmp_path)) as file:
        assert file.read_bytes() == content


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "folder", "counts"),
    [
        ("ut_zappos", "ut-zap50k", [16, 12, 83, 15, 18, 22_998, 3_214, 2_914]),
        ("mit_states", "mit-states", [115, 245, 1262, 300, 400, 30_338, 10_420, 12_995]),
    ],
)
def test_the_official_archive_gives_the_published_split(tmp_path, server, monkeypatch, benchmark, folder, counts):
    archive = SHARED / "data/splits/compositional_split_natural.tar.gz"
    with tarfile.open(archive) as opened:
        metadata = opened.extractfile(f"{folder}/{METADATA}").read()
    # A few stand-ins, where the raw archive of images has them, and the others are skipped.
    rows = torch.load(io.BytesIO(metadata), weights_only=True)
    images = {}
    for number, row in enumerate(rows[:: len(rows) // 20]):
        images[f"raw/{row.get('_image') or row['image'].replace('_', ' ', 1)}"] = picture(number)
    sources = pinned(monkeypatch, server, benchmark, archive.read_bytes())
    offered = f"dataset.sources.images={server.offer('images.zip', zipped(images))}"
    prepare(tmp_path, sources, offered, "dataset.skip_bad_images=true", dataset=benchmark)
    assert (tmp_path / "out" / METADATA).read_bytes() == metadata
    assert sorted(read_files(tmp_path / "out/images").values()) == sorted(images.values())
    assert list(count(read_layout(DatasetSettings(name=benchmark, root=tmp_path / "out"))).values()) == counts


def test_archives_for_a_benchmark_that_is_there_already_are_refused(tmp_path):
    given = f"archives={saved(tmp_path / 'drive', 'clothing16k')}"
    prepare(tmp_path, given, dataset="clothing16k")
    with pytest.raises(CzslError, match=r"Remove archives.*overwrite=true"):
        prepare(tmp_path, given, dataset="clothing16k")


@pytest.mark.parametrize("benchmark", BY_HAND)
def test_a_drive_benchmark_says_what_to_fetch(tmp_path, benchmark):
    with pytest.raises(CzslError, match=rf"(?s)drive.google.com/drive/folders/.*dataset={benchmark} archives=FOLDER"):
        prepare(tmp_path, dataset=benchmark)


def test_only_the_part_that_the_user_lacks_is_fetched(tmp_path, server):
    name, content = archives("ut_zappos")["images"]
    folder = write_files(tmp_path / "Downloads", {name: content, "unrelated.zip": b"PK"})
    prepare(tmp_path, *served(server, "ut_zappos"), f"archives={folder}", dataset="ut_zappos")
    assert server.requests == [("compositional_split_natural.tar.gz", None)]
    assert is_whole(tmp_path, "ut_zappos")


ZAPPOS, CLOTHING = miniature("ut_zappos"), miniature("clothing16k")
IMAGES, SPLITS = (archives("ut_zappos")[part] for part in ("images", "splits"))
FOLDERS = {
    "gunzipped": ("ut_zappos", dict([IMAGES, ("compositional_split_natural.tar", gzip.decompress(SPLITS[1]))])),
    "renamed": ("ut_zappos", dict([SPLITS, ("shoes (1).zip", IMAGES[1]), ("a damaged.zip", b"PK")])),
    "images unpacked": ("ut_zappos", dict([SPLITS]) | ZAPPOS.images),
    "splits unpacked": ("ut_zappos", dict([IMAGES]) | below("ut-zap50k", ZAPPOS.splits)),
    "drive folder": ("clothing16k", below("x", CLOTHING.images | CLOTHING.splits) | {"a.zip": zipped({"a": b""})}),
    "drive zips unpacked apart": (
        "clothing16k",
        below("1", CLOTHING.splits | dict(list(CLOTHING.images.items())[:9]))
        | below("2", dict(list(CLOTHING.images.items())[9:])),
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_parts_are_found_in_a_folder_in_any_form(tmp_path, server, case):
    benchmark, files = FOLDERS[case]
    folder = write_files(tmp_path / "Downloads", files)
    prepare(tmp_path, *served(server, benchmark), f"archives={folder}", dataset=benchmark)
    assert is_whole(tmp_path, benchmark)
    assert (read_files(folder), server.requests) == (files, [])


def test_another_dataset_in_the_folder_is_not_taken_for_the_lacking_part(tmp_path, server):
    files = dict([IMAGES, archives("cgqa")["archive"]]) | below("mine", CLOTHING.splits)
    folder = write_files(tmp_path / "Downloads", files)
    prepare(tmp_path, *served(server, "ut_zappos"), f"archives={folder}", dataset="ut_zappos")
    assert is_whole(tmp_path, "ut_zappos")


def test_a_damaged_archive_in_the_folder_is_named_if_a_part_is_lacking(tmp_path):
    folder = write_files(tmp_path / "drive", {"1.zip": zipped(CLOTHING.splits), "2.zip": zipped(CLOTHING.images)[:-99]})
    with pytest.raises(CzslError, match=r"(?s)lack the images.*2\.zip is cut off"):
        prepare(tmp_path, f"archives={folder}", dataset="clothing16k")


@pytest.mark.parametrize(
    ("benchmark", "fetched"), [("ut_zappos", []), ("ut_zappos", [IMAGES[0]]), ("cgqa", ["cgqa.zip"])]
)
def test_split_files_in_place_need_only_their_images(tmp_path, server, benchmark, fetched):
    write_files(tmp_path, below("out", miniature(benchmark).splits) | {"given.zip": IMAGES[1]})
    given = [] if fetched else [f"archives={tmp_path / 'given.zip'}"]
    prepare(tmp_path, *served(server, benchmark), *given, dataset=benchmark)
    assert is_whole(tmp_path, benchmark)
    assert [name for name, _ in server.requests] == fetched


def test_a_download_with_the_wrong_content_is_named_for_deletion(tmp_path, server):
    source = f"dataset.sources.archive={server.offer('moved.zip', zipped({'README': b'moved'}))}"
    with pytest.raises(CzslError, match=r"downloads/\w+-moved\.zip is not the right file, delete it"):
        prepare(tmp_path, source, dataset="cgqa")


def test_an_archive_needs_no_top_folder_and_a_folder_no_archive(tmp_path, server):
    files = miniature("cgqa").images | miniature("cgqa").splits
    write_files(tmp_path, {"flat.zip": zipped(files), **below("unpacked", files)})
    for given in ("flat.zip", "unpacked"):
        prepare(tmp_path, *served(server, "cgqa"), f"archives={tmp_path / given}", "overwrite=true", dataset="cgqa")
        assert is_whole(tmp_path, "cgqa")
    assert (read_files(tmp_path / "unpacked"), server.requests) == (files, [])


def test_a_damaged_download_is_fetched_again_by_the_next_run(tmp_path, server):
    sources = served(server, "mit_states")
    server.files["release_dataset.zip"] = server.files["release_dataset.zip"][:-99]
    with pytest.raises(CzslError, match=r"(?s)cut off.*was deleted"):
        prepare(tmp_path, *sources, dataset="mit_states")
    assert not (tmp_path / "out").exists()
    prepare(tmp_path, *served(server, "mit_states"), dataset="mit_states")
    assert is_whole(tmp_path, "mit_states")
    assert [name for name, _ in server.requests][1:] == ["release_dataset.zip"] * 2


def test_an_interrupted_run_leaves_no_dataset_and_the_next_needs_no_download(tmp_path, server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(benchmarks, "check_dataset", interrupt)
        with pytest.raises(KeyboardInterrupt):
            prepare(tmp_path, *served(server, "cgqa"), dataset="cgqa")
    with pytest.raises(CzslError, match="There is no dataset"):
        prepare(tmp_path, *served(server, "cgqa"), "check=true", dataset="cgqa")
    write_files(tmp_path, {".out.partial/images/000000.jpg": b"left by a killed run"})
    prepare(tmp_path, *served(server, "cgqa"), dataset="cgqa")
    assert is_whole(tmp_path, "cgqa")
    assert len(server.requests) == 1


SMALL = miniature("clothing16k")
INCOMPLETE = {
    "lack metadata": SMALL.images,
    "lack the images": SMALL.splits,
    r"000000.jpg \(it is missing\)": dict(list(SMALL.images.items())[1:]) | SMALL.splits,
    "several datasets: a, b": below("a", SMALL.splits) | below("b", SMALL.splits),
    "outside its own folder": SMALL.images | split_files([{**records_of()[0], "image": "../../up.jpg"}]),
}


@pytest.mark.parametrize("message", INCOMPLETE)
def test_an_incomplete_archive_makes_no_dataset(tmp_path, message):
    write_files(tmp_path, {"given.zip": zipped(INCOMPLETE[message])})
    with pytest.raises(CzslError, match=message):
        prepare(tmp_path, f"archives={tmp_path / 'given.zip'}", dataset="clothing16k")
    assert [path.name for path in tmp_path.iterdir() if path.is_dir() and path.name != "cache"] == []
    assert (tmp_path / "given.zip").exists()


def damaged(content, part):
    assert content.count(part) == 1
    return content.replace(part, bytes(len(part)))


def stored(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


WHOLE = SMALL.images | SMALL.splits
FIRST = next(iter(SMALL.images))
ONE_BAD_IMAGE = {
    "zip content": damaged(stored(WHOLE), picture(0)[-40:]),
    "zip header": b"PK\0\0" + stored(WHOLE)[4:],
    "tar content": damaged(gzip.decompress(tarred(WHOLE)), picture(0)),
    "tar header": gzip.decompress(tarred(WHOLE)).replace(FIRST.encode(), FIRST.upper().encode(), 1),
}


@pytest.mark.parametrize("damage", ONE_BAD_IMAGE)
def test_one_bad_image_in_an_archive_is_named_and_can_be_skipped(tmp_path, damage):
    given = f"archives={write_files(tmp_path, {'given': ONE_BAD_IMAGE[damage]}) / 'given'}"
    with pytest.raises(CzslError, match=r"000000\.jpg.*dataset\.skip_bad_images=true"):
        prepare(tmp_path, given, dataset="clothing16k")
    with logged() as messages:
        report = prepare(tmp_path, given, "dataset.skip_bad_images=true", dataset="clothing16k")
    assert any("Skipped" in message and "000000.jpg" in message for message in messages)
    assert [int(line[18:28]) for line in report.splitlines()[6:9]] == [14, 7, 8]


def test_a_damaged_member_stops_the_command_only_if_it_is_needed(tmp_path):
    content = stored(WHOLE | {"README": b"read me first"})
    write_files(
        tmp_path, {"a": damaged(content, b"read me first"), "b": damaged(content, SMALL.splits[METADATA][-99:])}
    )
    with pytest.raises(CzslError, match=r"natural\.t7\. Fetch it again\.$"):
        prepare(tmp_path, f"archives={tmp_path / 'b'}", "dataset.skip_bad_images=true", dataset="clothing16k")
    prepare(tmp_path, f"archives={tmp_path / 'a'}", dataset="clothing16k")
    assert is_whole(tmp_path, "clothing16k")


def test_an_archive_needs_no_pair_files(tmp_path):
    write_files(tmp_path, {"given.zip": zipped(SMALL.images | {METADATA: SMALL.splits[METADATA]})})
    prepare(tmp_path, f"archives={tmp_path / 'given.zip'}", dataset="clothing16k")
    assert is_whole(tmp_path, "clothing16k")
