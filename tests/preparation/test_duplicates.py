import csv
import io
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from PIL import Image

from czsl.preparation.duplicates import find_near_duplicates
from czsl.utils.errors import CzslError
from tests.data.builders import LABELS, contents, logged, write_files
from tests.helpers import SHARED, needs_shared
from tests.preparation.support import prepare, prepared

GRID = list(product("abc", "xyz"))


def photo(number, colour=(150, 30, 30)):
    """A smooth shape in one colour on white."""
    coarse = np.random.default_rng(number).integers(0, 2, (6, 5), dtype=np.uint8) * 255
    mask = Image.fromarray(coarse).resize((80, 96), Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", mask.size, colour), Image.new("RGB", mask.size, "white"), mask)


def saved(image, kind="PNG", scale=1.0, **options):
    content = io.BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(content, kind, **options)
    return content.getvalue()


def copies(image):
    return [saved(image, "JPEG", quality=95), saved(image, "JPEG", 0.75, quality=80), saved(image, "WEBP", 2)]


def make(folder, rows, *overrides):
    """`rows` are (bytes, attribute, object) and perhaps a split. Returns bytes -> split."""
    write_files(folder / "in", {f"{number}.png": row[0] for number, row in enumerate(rows)})
    lines = "".join(f"{number}.png,{','.join(row[1:])}\n" for number, row in enumerate(rows))
    (folder / "in/labels.csv").write_text(f"image,attribute,object,split\n{lines}")
    prepare(folder, f"source={folder / 'in/labels.csv'}", "overwrite=true", *overrides)
    return {content: split for *_, split, content in contents(prepared(folder))}


def links(folder, images):
    """`images` are (bytes, pair). Returns the pairs of positions that match."""
    write_files(folder, {str(number): content for number, (content, _) in enumerate(images)})
    found = find_near_duplicates({n.to_bytes(2): (str(folder / str(n)), {"": p}) for n, (_, p) in enumerate(images)})
    return {(int.from_bytes(one), int.from_bytes(other)) for one, other in found}


def test_a_photo_and_its_copies_land_in_one_split(tmp_path):
    versions = [[saved(photo(number)), *copies(photo(number))] for number in range(45)]
    splits = make(tmp_path, [(content, *pair) for own, pair in zip(versions, GRID * 5, strict=True) for content in own])
    assert len(splits) == 180
    assert all(len({splits[content] for content in own}) == 1 for own in versions)


def test_the_views_in_one_row_land_in_one_split(tmp_path):
    write_files(tmp_path / "in", {f"{number}.png": saved(photo(number)) for number in range(72)})
    rows = "".join(f"{2 * row}.png;{2 * row + 1}.png,{a},{o}\n" for row, (a, o) in enumerate(GRID * 4))
    (tmp_path / "in/labels.csv").write_text(f"image,attribute,object\n{rows}")
    prepare(tmp_path, f"source={tmp_path / 'in/labels.csv'}")
    splits = {content: split for *_, split, content in contents(prepared(tmp_path))}
    in_order = [splits[saved(photo(number))] for number in range(72)]
    assert in_order[0::2] == in_order[1::2]


@pytest.mark.parametrize("link", ["link=false", "link=true"])
def test_a_copy_that_replaces_an_old_photo_takes_its_split(tmp_path, link):
    old = make(tmp_path, [(saved(photo(number)), *pair) for number, pair in enumerate(GRID * 5)], link)
    smaller = [saved(photo(number), "JPEG", 0.75) for number in range(45)]
    new = make(tmp_path, [(content, *pair) for content, pair in zip(smaller, GRID * 5, strict=True)], link)
    assert [new[content] for content in smaller] == [old[saved(photo(number))] for number in range(45)]


def test_the_same_shape_in_another_colour_is_no_copy(tmp_path):
    colours = [(150, 30, 30), (30, 92, 30), (20, 20, 20), (20, 20, 70), (235, 235, 235), (240, 232, 215)]
    assert links(tmp_path, [(saved(photo(0, colour)), ("a", "x")) for colour in colours]) == set()


def test_plain_images_are_no_copies_of_each_other(tmp_path):
    assert links(tmp_path, [(saved(Image.new("RGB", (8, 8), (n, 0, 0))), ("a", "x")) for n in range(4)]) == set()


def test_a_copy_with_another_label_is_an_image_with_two_labels(tmp_path):
    rows = [(saved(photo(number)), *label) for number, label in enumerate(LABELS)]
    rows.append((saved(photo(0), "JPEG", quality=95), "blue", "hat", "train"))
    with pytest.raises(CzslError, match=r"two labels \(1\).*row 10: 8.png \(blue hat\).*tolerate=\[two_labels\]"):
        make(tmp_path, rows)
    assert len(make(tmp_path, rows, "dataset.tolerate=[two_labels]")) == 9


def test_a_given_split_is_refused_if_its_copies_could_move_a_figure(tmp_path):
    rows = [(saved(photo(number)), *label) for number, label in enumerate(LABELS)]
    rows.append((saved(photo(0), "JPEG"), "red", "hat", "test"))
    with pytest.raises(CzslError, match=r"Copies of a photo in two splits \(1\): row 2: .*\(train\) = row 10"):
        make(tmp_path, rows)
    with logged() as messages:
        make(tmp_path, rows + [(saved(photo(number)), "red", "bag", "test") for number in range(100, 197)])
    assert any("Copies of a photo in two splits (1)" in message for message in messages)


@needs_shared
def test_real_photos_match_their_copies_and_not_their_other_colours(tmp_path):
    with (SHARED / "data/fashion/labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["attribute"] in ("Red", "Green")][::12]
    images = []
    for row in rows:
        image = Image.open(SHARED / "data/fashion" / row["image"]).convert("RGB")
        red, green, blue = image.split()
        images += [(content, (row["attribute"], row["object"])) for content in [saved(image), *copies(image)]]
        # Exchanging red and green leaves a nearly black product as it is, so that one is tinted blue.
        is_coloured = np.mean(np.abs(np.asarray(red, dtype=int) - np.asarray(green)) > 10) > 0.01
        bands = (green, red, blue) if is_coloured else (red, green, blue.point(lambda value: 32 + value * 7 // 8))
        images.append((saved(Image.merge("RGB", bands)), ("recoloured", row["object"])))
    matches = defaultdict(set)
    for one, other in links(tmp_path, images):
        matches[one].add(other)
    for first in range(0, len(images), 5):
        assert matches[first] == {first + 1, first + 2, first + 3}, rows[first // 5]
