import pytest
import torch

from czsl.config.schema import DatasetSettings
from czsl.data import digests
from czsl.data.checks import open_dataset
from czsl.utils.errors import CzslError
from tests.data.builders import (
    LABELS,
    METADATA,
    contents,
    expected_contents,
    logged,
    picture,
    read_files,
    records_of,
    write_dataset,
)


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "set", [*LABELS, ("red", "hat", "train"), ("red", "bag", "test")])


def opened(root, splits=("train", "val", "test"), **settings):
    return open_dataset(DatasetSettings(name="custom", root=root, **settings), root.parent / "cache", splits)


def test_a_sound_dataset_opens_quietly_and_is_not_written_to(tmp_path):
    root = write_dataset(tmp_path / "set")
    before = read_files(root)
    with logged() as messages:
        assert contents(opened(root)) == expected_contents()
    assert messages == []
    assert read_files(root) == before


def test_all_problems_are_reported_together(root):
    (root / "images/red_hat/8.jpg").unlink()
    (root / "images/red_bag/9.jpg").write_bytes(picture(9)[:-60])
    (root / "images/red_hat/4.jpg").write_bytes(picture(0))
    with (root / "compositional-split-natural/test_pairs.txt").open("a") as pairs:
        pairs.write("green hat\n")
    records = torch.load(root / METADATA)
    torch.save([*records, records[2] | {"set": "test"}], root / METADATA)
    with pytest.raises(CzslError) as error:
        opened(root)
    for part in [
        "8.jpg (it is missing)",
        "9.jpg (image file is truncated",
        "Pairs without images (1): green hat (test)",
        "absent from training (1): green (attribute)",
        "Images in two splits (1): blue_hat/2.jpg (train and test)",
        "red_hat/0.jpg (train) = red_hat/4.jpg (val)",
        "dataset.skip_bad_images=true",
    ]:
        assert part in str(error.value)


def test_skipped_images_are_left_out_and_counted(root):
    (root / "images/red_hat/8.jpg").unlink()
    (root / "images/red_bag/9.jpg").write_text("<html>")
    dataset = opened(root, skip_bad_images=True)
    assert dataset.skipped_images == {"train": 1, "test": 1}
    assert contents(dataset) == expected_contents()


def test_images_skipped_now_add_to_those_skipped_when_it_was_prepared(root):
    (root / "images/red_hat/8.jpg").unlink()
    for counts, expected in [
        ('"skipped_images": 2', {"unsplit": 2, "train": 1}),
        ('"skipped_images": 2, "skipped_by_split": {"train": 2}', {"train": 3}),
    ]:
        (root / "czsl.json").write_text(f'{{"format_version": 1, {counts}}}')
        assert opened(root, skip_bad_images=True).skipped_images == expected


def test_two_labels_and_repeated_rows_stop_all_but_a_benchmark(root):
    records = torch.load(root / METADATA)
    torch.save([*records, records[0], records[0] | {"attr": "blue"}], root / METADATA)
    (root / "images/red_hat/8.jpg").write_bytes(picture(1))
    with pytest.raises(CzslError) as error:
        opened(root)
    assert "two labels (2): red_shoe/1.jpg (red shoe) = red_hat/8.jpg (red hat), red_hat/0.jpg" in str(error.value)
    assert "twice in a split (1): red_hat/0.jpg (train)" in str(error.value)
    for settings in {"tolerate": ["two_labels", "repeated_rows"]}, {"fetch_by_hand": "a page"}:
        with logged() as messages:
            opened(root, **settings)
        assert len(messages) == 2


def test_skipping_may_not_empty_a_split(root):
    for name in ("red_hat/4.jpg", "blue_shoe/5.jpg"):
        (root / "images" / name).unlink()
    with pytest.raises(CzslError, match=r"Splits without images \(1\): val"):
        opened(root, skip_bad_images=True)


def test_a_tolerated_flaw_only_warns(root):
    (root / "images/red_hat/4.jpg").write_bytes(picture(0))
    with logged() as messages:
        assert len(opened(root, tolerate=["identical_images"]).splits["val"]) == 2
    assert "Identical images in two splits" in messages[0]


def test_a_training_image_of_an_unseen_pair_is_refused(root):
    torch.save(records_of([*LABELS[:7], ("red", "bag", "train")]), root / METADATA)
    with pytest.raises(CzslError, match=r"not listed for their split \(1\): red_bag/7.jpg"):
        opened(root)


def test_unchecked_splits_need_not_be_on_disk(root):
    (root / "images/red_shoe/1.jpg").unlink()
    assert len(opened(root, splits=("val", "test")).splits["train"]) == 5


def test_only_changed_images_are_decoded_again(root, monkeypatch):
    opened(root)
    decoded = []
    monkeypatch.setattr(digests, "verify_image", decoded.append)
    (root / "images/red_hat/0.jpg").write_bytes(picture(50, "PNG"))
    opened(root)
    assert decoded == [str(root / "images/red_hat/0.jpg")]


def test_counts_unlike_the_published_ones_only_warn(root):
    with logged() as messages:
        opened(root, published={"attributes": 2, "objects": 245})
    assert messages == ["This copy of custom has 3 objects (published: 245). Results may not be comparable."]


def test_the_cache_may_not_lie_in_the_dataset(root):
    with pytest.raises(CzslError, match="lies inside the dataset"):
        open_dataset(DatasetSettings(name="custom", root=root), root / "cache")
