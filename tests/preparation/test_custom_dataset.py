import csv
import errno
import json
import os
import shutil
from itertools import product

import pytest
import torch

from czsl.config.schema import DatasetSettings
from czsl.data.layout import read_layout
from czsl.utils.errors import CzslError
from tests.data.builders import (
    LABELS,
    METADATA,
    contents,
    expected_contents,
    logged,
    picture,
    read_files,
    write_files,
)
from tests.helpers import SHARED, needs_shared, train
from tests.preparation.support import prepare, prepared


def write_table(folder, labels=LABELS, extra_rows=()):
    """Every image is called photo.jpg, so that names clash within a pair."""
    write_files(folder, {f"{number}/photo.jpg": picture(number) for number in range(len(labels))})
    rows = [(f"{number}/photo.jpg", *label) for number, label in enumerate(labels)]
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "attribute", "object", "split"), *rows, *extra_rows])
    return f"source={folder / 'labels.csv'}"


def test_the_command_writes_the_fields_layout_and_leaves_the_source(tmp_path, command):
    source, out = write_table(tmp_path / "my photos (1)"), tmp_path / "out"
    before = read_files(tmp_path / "my photos (1)")
    assert "is ready" in command(source, f"dataset.root={out}")
    assert read_files(tmp_path / "my photos (1)") == before

    # Read as other codebases read it.
    rows = torch.load(out / METADATA, weights_only=True)
    found = [(row["attr"], row["obj"], row["set"], (out / "images" / row["image"]).read_bytes()) for row in rows]
    assert sorted(found) == expected_contents()
    assert (out / "compositional-split-natural/val_pairs.txt").read_text() == "blue shoe\nred hat\n"
    assert json.loads((out / "czsl.json").read_text())["format_version"] == 1

    assert "is ready" in command(f"dataset.root={out}", "check=true")
    (out / "images" / rows[0]["image"]).unlink()
    with pytest.raises(SystemExit, match=r"photo\.jpg \(it is missing\)"):
        command(f"dataset.root={out}", "check=true")


@pytest.mark.parametrize(
    "names",
    [
        ("na", "none", "1", "1.5", "nan"),
        ("тёмно_синий", "赤", "casual_shoes", "靴", "قبعة"),
        ("..", "a/b", "../up", "c:\\d", "長" * 200),
        ("#1", "18+", "a,b", ";", "'hat'"),
    ],
    ids=["missing values", "scripts", "paths", "separators"],
)
def test_any_label_comes_back_as_it_went_in(tmp_path, names):
    renamed = dict(zip(["red", "blue", "hat", "shoe", "bag"], names, strict=True))
    labels = [(renamed[attribute], renamed[obj], split) for attribute, obj, split in LABELS]
    prepare(tmp_path, write_table(tmp_path / "in", labels))
    dataset = prepared(tmp_path)
    assert contents(dataset) == expected_contents(labels)
    assert all(name.count("/") == 1 and not name.startswith(".") for name in dataset.splits["train"].names)


def test_a_tree_gets_a_seeded_split_that_keeps_copies_together(tmp_path):
    cells = list(product(["red", "blue", "green"], ["hat", "shoe", "bag"], range(3)))
    files = {f"{a}/{o}/{n}{copy}.jpg": picture(i) for i, (a, o, n) in enumerate(cells) for copy in ("", " copy")}
    source = f"source={write_files(tmp_path / 'in', files)}"
    results = []
    for seed in (0, 0, 1):
        prepare(tmp_path, source, f"seed={seed}", "overwrite=true", "split.remake=true", "link=true")
        results.append(contents(prepared(tmp_path)))
    assert results[0] == results[1] != results[2]
    assert (len(results[0]), len(set(results[0]))) == (54, 27)
    assert all(file.is_symlink() for file in (tmp_path / "out").rglob("*.jpg"))


def test_bad_images_and_double_labels_stop_with_their_rows_or_are_skipped(tmp_path):
    extra = [(name, "red", obj, "train") for name, obj in [("gone.jpg", "hat"), ("x.jpg", "hat"), ("x.jpg", "shoe")]]
    source = write_table(write_files(tmp_path / "in", {"x.jpg": picture(99)}), extra_rows=extra)
    with pytest.raises(CzslError, match=r"(?s)row 10: \S+gone.jpg.*row 11: x.jpg \(red hat\) = row 12: x.jpg \(red sh"):
        prepare(tmp_path, source)
    assert not (tmp_path / "out").exists()
    prepare(tmp_path, source, "dataset.skip_bad_images=true")
    assert contents(prepared(tmp_path)) == expected_contents()
    assert json.loads((tmp_path / "out/czsl.json").read_text())["skipped_images"] == 3
    assert prepared(tmp_path).skipped_images == {"train": 3}
    assert "skip_bad_images" not in prepare(tmp_path, "check=true")


def test_images_skipped_before_the_split_is_made_are_counted_too(tmp_path):
    source = write_table(tmp_path / "in", LABELS * 3, [("gone.jpg", "red", "hat", "train")])
    assert "skip_bad_images" not in prepare(tmp_path, source, "split.remake=true", "dataset.skip_bad_images=true")
    assert prepared(tmp_path).skipped_images == {"unsplit": 1}
    results = train(tmp_path / "run", "model=clip_zero_shot", f"dataset.root={tmp_path / 'out'}")
    assert results["test"]["closed"]["skipped_before_splitting"] == 1


def test_labels_keep_their_commonest_spelling_beside_the_stored_one(tmp_path):
    spelt = {"blue": " Navy  Blue", "hat": "HAT"}
    labels = [("navy_blue", "hat", "train"), *((spelt.get(a, a), spelt.get(o, o), split) for a, o, split in LABELS)]
    prepare(tmp_path, write_table(tmp_path / "in", labels))
    dataset = prepared(tmp_path)
    assert dataset.spellings == {
        "attribute": {"navy_blue": "Navy Blue", "red": "red"},
        "object": {"bag": "bag", "hat": "HAT", "shoe": "shoe"},
    }
    (tmp_path / "out/czsl.json").write_text('{"format_version": 1}')
    assert (prepared(tmp_path).spellings, prepared(tmp_path).fingerprint()) == ({}, dataset.fingerprint())


def test_folders_give_spellings_and_may_lack_val(tmp_path):
    cells = list(product(["Red", "Navy Blue", "green"], ["Hat", "bag"], ["train/0", "train/1", "train/2", "test/3"]))
    files = {f"{a}/{o}/{name}.jpg": picture(number) for number, (a, o, name) in enumerate(cells)}
    with logged() as messages:
        prepare(tmp_path, f"source={write_files(tmp_path / 'in', files)}")
    assert any("val was cut from train" in message for message in messages)
    assert [name[-5:] for name in prepared(tmp_path).splits["test"].names] == ["3.jpg"] * 6
    assert prepared(tmp_path).spellings["attribute"] == {"green": "green", "navy_blue": "Navy Blue", "red": "Red"}


def test_the_cache_is_listed_and_trimmed(tmp_path, command):
    old, new = (f"downloads/0123abcd-{name}.zip" for name in ("old", "new"))
    os.utime(write_files(tmp_path / "cache", {old: bytes(1000), new: bytes(1000)}) / old, (0, 86_400))
    assert old in command("cache=true")
    listed = command("cache=true", "cache_limit_gb=0.0000015")
    assert (old in listed, new in listed, list(read_files(tmp_path / "cache"))) == (False, True, [new])


def test_repeated_rows_count_once(tmp_path):
    prepare(tmp_path, write_table(tmp_path / "in", LABELS, [("0/photo.jpg", "Red", "hat", "train")]))
    assert contents(prepared(tmp_path)) == expected_contents()


def test_a_cell_of_several_labels_is_refused_with_its_row(tmp_path):
    source = write_table(tmp_path / "in", [*LABELS, ("Red/Blue", "hat", "train"), ("Red, Blue", "hat", "train")])
    with pytest.raises(CzslError, match=r"several labels \(2\): row 10 \('Red/Blue'\), row 11 \('Red, Blue'\)"):
        prepare(tmp_path, source)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "key",
    [
        "seed=1",
        "split.unseen_pairs=0.5",
        "table.sheet=a",
        "dataset.train_fraction=0.5",
        "dataset.aliases.red=crimson",
        "download.retries=1",
        "vector_sources.glove=elsewhere",
    ],
)
def test_a_key_that_a_table_with_its_own_split_cannot_use_is_refused(tmp_path, key):
    with pytest.raises(CzslError, match=f"Remove {key.partition('=')[0]}"):
        prepare(tmp_path, write_table(tmp_path / "in"), key)


def test_a_flawed_split_is_refused_and_can_be_remade(tmp_path):
    source = write_table(tmp_path / "in", LABELS * 3, [("0/photo.jpg", "red", "hat", "test")])
    with pytest.raises(CzslError, match=r"(?s)Images in two splits \(1\): row 26.*split.remake=true"):
        prepare(tmp_path, source)
    prepare(tmp_path, source, "split.remake=true")
    assert len(contents(prepared(tmp_path))) == 24


def test_bad_images_and_a_flawed_split_are_reported_together(tmp_path):
    extra = [("gone.jpg", "red", "hat", "train"), ("0/photo.jpg", "red", "hat", "test")]
    source = write_table(tmp_path / "in", [*LABELS, ("green", "hat", "val")], extra)
    with pytest.raises(CzslError) as error:
        prepare(tmp_path, source)
    for part in ["images (1): row 11", "absent from training (1): green", "two splits (1): row 12", "split.remake"]:
        assert part in str(error.value)

    tolerate = "dataset.tolerate=[untrained_primitives,repeated_images]"
    assert f"'{tolerate}'" in str(error.value)
    assert f"'{tolerate}' to training too" in prepare(tmp_path, source, tolerate, "dataset.skip_bad_images=true")


def test_nothing_is_replaced_unasked_or_along_with_other_files(tmp_path):
    source, out = write_table(tmp_path / "in"), tmp_path / "out"
    prepare(tmp_path, source)
    before = read_files(out)
    with pytest.raises(CzslError, match="overwrite=true"):
        prepare(tmp_path, source)
    with pytest.raises(CzslError, match="would delete its own source"):
        prepare(tmp_path, f"source={out / 'images'}", "overwrite=true")
    with pytest.raises(CzslError, match="is not a dataset"):
        prepare(tmp_path, source, "overwrite=true", f"dataset.root={tmp_path / 'in'}")
    (out / "notes.txt").write_bytes(b"mine")
    with pytest.raises(CzslError, match=r"would also delete notes\.txt"):
        prepare(tmp_path, source, "overwrite=true")
    assert read_files(out) == {**before, "notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["images/new/a.png", "images/red_hat/.notes", "compositional-split-natural/a.txt"])
def test_files_added_anywhere_in_a_dataset_are_not_replaced(tmp_path, name):
    source = write_table(tmp_path / "in")
    prepare(tmp_path, source)
    out = write_files(tmp_path / "out", {name: b"mine", "images/.DS_Store": b""})
    with pytest.raises(CzslError, match=rf"would also delete {name}\. "):
        prepare(tmp_path, source, "overwrite=true")
    (out / name).unlink()
    assert "is ready" in prepare(tmp_path, source, "overwrite=true")


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(errno.ENOSPC, "No space"), CzslError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_run_leaves_the_earlier_dataset(tmp_path, monkeypatch, failure, raised):
    source = write_table(tmp_path / "in")
    prepare(tmp_path, source)
    before = read_files(tmp_path / "out")

    def fail(*_):
        raise failure

    monkeypatch.setattr(shutil, "copyfile", fail)
    with pytest.raises(raised):
        prepare(tmp_path, source, "overwrite=true")
    assert read_files(tmp_path / "out") == before
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["source=nowhere.csv"], "no table or folder"),
        (["source=."], "inside the source"),
        (["source=a.csv", "check=true"], "only reads"),
        (["source=a.csv", "vectors=glove"], "job of its own"),
        (["source=a.csv", "cache=true"], "job of its own"),
        (["keep_split=old"], "source=TABLE_OR_FOLDER"),
        (["source=a.csv", "keep_split=old"], "no dataset in .*keep_split="),
        (["archives=a.zip"], "needs dataset=BENCHMARK"),
        (["link=true", "seed=2"], "Remove link and seed"),
        (["check=true", "split.remake=true"], "Remove split.remake"),
        (["overwrite=true"], "Remove overwrite"),
        (["vectors=glove", "dataset.root=here"], "Remove dataset.root"),
        (["vectors=glove", "archives=a.zip", "download.timeout=5"], "Remove download.timeout"),
        (["source=.", "dataset.root=../out", "table.columns.image=a"], "Remove table.columns.image"),
        (["source=a.csv", "split.remake=true", "table.columns.split=a"], "Remove table.columns.split"),
        (["dataset.root=null"], "dataset.root has no value"),
        (["split.unseen_pairs=1.0"], "less than 1"),
    ],
)
def test_mistaken_commands_are_explained(tmp_path, monkeypatch, overrides, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CzslError, match=message):
        prepare(tmp_path, *overrides)
    assert os.listdir(tmp_path) == []


@needs_shared
def test_the_fashion_table_gives_the_layout_beside_it(tmp_path):
    fashion = SHARED / "data/fashion"
    prepare(tmp_path, f"source={fashion / 'labels.csv'}", "link=true")
    ours, theirs = (read_layout(DatasetSettings(name="custom", root=root)) for root in (tmp_path / "out", fashion))
    assert ours.vocabulary.to_dict() == theirs.vocabulary.to_dict()
    assert contents(ours) == contents(theirs)


def test_an_image_lost_later_can_be_skipped_and_is_counted_in_the_results(tmp_path):
    prepare(tmp_path, write_table(tmp_path / "in", LABELS * 2))
    (tmp_path / "out/images/red_bag/photo_2.jpg").unlink()
    overrides = ["model=primitives", f"dataset.root={tmp_path / 'out'}", "dataset.skip_bad_images=true"]
    results = train(tmp_path / "run", *overrides)
    assert [results[split]["closed"]["skipped_images"] for split in ("val", "test")] == [0, 1]
