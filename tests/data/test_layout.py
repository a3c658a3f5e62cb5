import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from czsl.config.schema import DatasetSettings
from czsl.data import limits
from czsl.data.checks import open_dataset
from czsl.data.layout import read_layout
from czsl.utils.errors import CzslError
from tests.data.builders import (
    LABELS,
    METADATA,
    contents,
    expected_contents,
    logged,
    read_files,
    records_of,
    write_dataset,
)
from tests.helpers import SHARED, needs_shared


def read(root, **settings):
    return read_layout(DatasetSettings(name="custom", root=root, **settings))


def test_images_are_split_by_their_set_and_names_are_sorted(tmp_path):
    dataset = read(write_dataset(tmp_path))
    assert (dataset.vocabulary.attributes, dataset.vocabulary.objects) == (("blue", "red"), ("bag", "hat", "shoe"))
    assert dataset.vocabulary.pairs["val"].tolist() == [[0, 2], [1, 1]]
    assert dataset.vocabulary.seen.tolist() == [[True, True, False], [False, True, True]]
    assert contents(dataset) == expected_contents()


def test_rows_without_a_split_or_a_listed_pair_are_skipped_and_counted(tmp_path):
    extra = [("red", "hat", "NA"), ("NA", "hat", "train"), ("green", "hat", "test")]
    torch.save(records_of(LABELS + extra), write_dataset(tmp_path) / METADATA)
    with logged() as messages:
        assert contents(read(tmp_path)) == expected_contents()
    assert "Skipped 3 of 11 metadata rows: 1 whose set is NA and 2 whose pair" in messages[0]


def test_absent_pair_files_are_derived_from_the_metadata(tmp_path):
    expected = read(write_dataset(tmp_path)).fingerprint()
    shutil.rmtree(tmp_path / "compositional-split-natural")
    torch.save(records_of([*LABELS, ("green", "hat", "NA"), ("NA", "cap", "train")]), tmp_path / METADATA)
    before = read_files(tmp_path)
    with logged() as messages:
        assert read(tmp_path).fingerprint() == expected
    assert "derived from the metadata" in messages[0]
    assert read_files(tmp_path) == before
    torch.save(records_of([*LABELS, ("green", "hat", "holdout")]), tmp_path / METADATA)
    with pytest.raises(CzslError, match="row 9: set is 'holdout'"):
        read(tmp_path)


@pytest.mark.parametrize("text", [np.str_, np.bytes_])
def test_metadata_may_hold_numpy_values(tmp_path, text):
    records = [{key: text(value) for key, value in row.items()} | {"id": np.int64(7)} for row in records_of()]
    torch.save(records, write_dataset(tmp_path) / METADATA)
    assert contents(read(tmp_path)) == expected_contents()


def test_an_alias_of_no_label_is_pointed_out(tmp_path):
    settings = DatasetSettings(name="custom", root=write_dataset(tmp_path / "a"), aliases={"RED": "x", "hat": "cap"})
    with logged() as messages:
        open_dataset(settings, tmp_path / "cache")
    (message,) = messages
    assert "'RED', which is no label of the dataset, so it does nothing. Did you mean red?" in message


def test_one_file_in_two_splits_only_warns_on_a_benchmark(tmp_path):
    records = records_of()
    torch.save([*records, records[0] | {"set": "val"}], write_dataset(tmp_path / "a") / METADATA)
    with logged() as messages:
        open_dataset(DatasetSettings(name="x", root=tmp_path / "a", fetch_by_hand="a page"), tmp_path / "cache")
    assert "Images in two splits (1)" in messages[0]


def test_a_label_called_na_is_kept_if_the_pair_files_list_it(tmp_path):
    labels = [("NA" if attribute == "red" else attribute, obj, split) for attribute, obj, split in LABELS]
    assert contents(read(write_dataset(tmp_path, labels))) == expected_contents(labels)


def test_spellings_of_one_label_and_split_are_joined(tmp_path):
    records = records_of()
    records[4] |= {"attr": "Red ", "set": "Validation", "image": "red_hat\\4.jpg"}
    torch.save(records, write_dataset(tmp_path) / METADATA)
    assert contents(read(tmp_path)) == expected_contents()


@pytest.mark.parametrize("given", [".", "ut-zap50k"])
def test_a_benchmark_is_found_under_its_other_usual_name(tmp_path, given):
    write_dataset(tmp_path / "ut-zappos")
    assert read(tmp_path / given, folder_names=["ut-zap50k", "ut-zappos"]).root == tmp_path / "ut-zappos"


def test_the_fingerprint_follows_the_labels_not_the_place(tmp_path):
    relabelled = [*LABELS[:4], ("red", "hat", "test"), *LABELS[5:]]
    here, there = read(write_dataset(tmp_path / "a")), read(write_dataset(tmp_path / "b"))
    assert here.fingerprint() == there.fingerprint() != read(write_dataset(tmp_path / "c", relabelled)).fingerprint()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"image": []}, "holds a dict"),
        ([{"image": "a.jpg", "attr": "red"}], "row 1 has no obj, set"),
        (records_of([("red", "hat", "holdout")]), "row 1: set is 'holdout'"),
        ([Path("a.jpg")], "not plain lists, dicts and strings"),
    ],
)
def test_malformed_metadata_is_explained(tmp_path, metadata, message):
    torch.save(metadata, write_dataset(tmp_path) / METADATA)
    with pytest.raises(CzslError, match=message):
        read(tmp_path)


def test_cut_off_metadata_is_explained(tmp_path):
    file = write_dataset(tmp_path) / METADATA
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(CzslError, match=r"Cannot read .*\.t7: .*prepare the dataset again"):
        read(tmp_path)


def test_a_missing_dataset_or_part_names_the_command(tmp_path):
    with pytest.raises(CzslError, match=r"There is no dataset in .*czsl prepare source="):
        read(tmp_path)
    (write_dataset(tmp_path) / "compositional-split-natural/val_pairs.txt").unlink()
    with pytest.raises(CzslError, match=r"lacks compositional-split-natural/val_pairs\.txt"):
        read(tmp_path)


@pytest.mark.parametrize(("manifest", "message"), [(json.dumps({"format_version": 3}), "Upgrade"), ("{", "damaged")])
def test_a_newer_or_damaged_format_is_refused(tmp_path, manifest, message):
    (write_dataset(tmp_path) / "czsl.json").write_text(manifest)
    with pytest.raises(CzslError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 7), ("MAX_NAMES", 2), ("MAX_COMPOSITIONS", 5)])
def test_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value + 1)
    assert contents(read(write_dataset(tmp_path))) == expected_contents()
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(CzslError, match="limit"):
        read(tmp_path)


@needs_shared
def test_fashion_is_read_with_its_known_counts():
    dataset = read(SHARED / "data/fashion")
    assert (dataset.vocabulary.shape, dataset.vocabulary.seen.sum()) == ((12, 12), 64)
    assert [len(dataset.splits[split]) for split in ("train", "val", "test")] == [2527, 1274, 1241]
