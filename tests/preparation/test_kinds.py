"""Tables with several attribute columns."""

import json
from collections import defaultdict

import numpy as np
import openpyxl
import pytest
from PIL import Image

from czsl.preparation.duplicates import find_near_duplicates
from czsl.utils.errors import CzslError
from tests.data.builders import picture, write_files
from tests.preparation.support import prepare, prepared

BOTH = "table.columns.attribute=[colour,material]"
COLOURS, MATERIALS = ("red", "blue", "green", "gold"), ("wool", "silk", "felt", "cord")


def rows_of(count, seed=0):
    random = np.random.default_rng(seed)
    choices = COLOURS, (*MATERIALS, ""), ("hat", "bag", "coat", "sock")
    return [[f"{number}.jpg", *(str(random.choice(names)) for names in choices)] for number in range(count)]


def table(folder, rows, header="image,colour,material,product", separator=",", encoding="utf-8"):
    text = "\r\n".join(separator.join(row) for row in [header.split(","), *rows])
    files = {row[0]: picture(int(row[0].split(".")[0])) for row in rows}
    write_files(folder / "source", files | {"labels.csv": text.encode(encoding)})
    return f"source={folder / 'source/labels.csv'}"


def photos_of(dataset):
    """File name -> its splits, and its pairs."""
    splits, pairs = defaultdict(set), defaultdict(set)
    for split, samples in dataset.splits.items():
        for name, pair in zip(samples.names, samples.pairs, strict=True):
            splits[name.split("/")[-1]].add(split)
            pairs[name.split("/")[-1]].add(dataset.vocabulary.pair_name(*pair))
    return splits, pairs


@pytest.mark.parametrize("seed", range(4))
def test_a_photo_is_in_one_split_with_all_its_labels_and_each_kind_has_unseen_pairs(tmp_path, seed):
    rows = rows_of(160, seed)
    prepare(tmp_path, table(tmp_path, rows), BOTH, f"seed={seed}")
    dataset = prepared(tmp_path)
    splits, pairs = photos_of(dataset)
    assert pairs == {name: {f"{label} {obj}" for label in labels if label} for name, *labels, obj in rows}
    assert {len(own) for own in splits.values()} == {1}
    assert len(list((tmp_path / "out/images").rglob("*.jpg"))) == len(rows)

    names = dataset.vocabulary
    assert names.kinds == {"colour": sorted(COLOURS), "material": sorted(MATERIALS)}
    assert not (names.grid("val") & names.grid("test") & ~names.seen).any()
    for kind in names.kinds:
        seen = names.seen[names.attributes_of(kind)]
        assert seen.any(axis=0).all()
        assert seen.any(axis=1).all()
        for split in "val", "test":
            assert set(names.seen[tuple(dataset.of_kind(kind).splits[split].pairs.T)]) == {True, False}


def test_the_split_does_not_depend_on_the_order_of_rows_or_columns_or_on_how_the_file_is_saved(tmp_path):
    rows = rows_of(100)
    prepare(tmp_path / "a", table(tmp_path / "a", rows), BOTH)
    other = [[name, material.upper(), colour.title(), obj] for name, colour, material, obj in reversed(rows)]
    source = table(tmp_path / "b", other, "Image,MATERIAL,Colour,Product", ";", "utf-16")
    prepare(tmp_path / "b", source, "table.columns.attribute=[material,colour]")
    assert photos_of(prepared(tmp_path / "a")) == photos_of(prepared(tmp_path / "b"))


def test_a_grown_catalogue_keeps_its_split(tmp_path):
    rows = rows_of(200)
    prepare(tmp_path, table(tmp_path, rows[:120]), BOTH)
    before = prepared(tmp_path)
    prepare(tmp_path, table(tmp_path, rows), BOTH, "overwrite=true")
    after = prepared(tmp_path)
    assert photos_of(before)[0].items() <= photos_of(after)[0].items()
    assert not (before.vocabulary.grid("val", "test") & ~before.vocabulary.seen & after.vocabulary.seen).any()


def test_a_name_of_two_kinds_is_two_labels(tmp_path):
    rows = [[name, colour, material.replace("cord", "gold"), obj] for name, colour, material, obj in rows_of(100)]
    prepare(tmp_path, table(tmp_path, rows), BOTH)
    dataset = prepared(tmp_path)
    assert [dataset.vocabulary.kind_of(f"gold_{kind}") for kind in ("colour", "material")] == ["colour", "material"]
    assert dataset.spellings["attribute"]["gold_material"] == "gold"


def test_a_list_of_one_column_gives_the_dataset_of_that_column(tmp_path):
    source = table(tmp_path, rows_of(60))
    prepare(tmp_path / "a", source, "table.columns.attribute=[colour]")
    prepare(tmp_path / "b", source, "table.columns.attribute=colour")
    assert prepared(tmp_path / "a").fingerprint() == prepared(tmp_path / "b").fingerprint()
    assert json.loads((tmp_path / "a/out/czsl.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (lambda rows: rows, "[colour,fabric]", "no column for the attribute fabric"),
        (lambda rows: rows, "[colour,colour]", "two roles"),
        (lambda rows: rows, "[colour,product]", "object"),
        (lambda rows: [[n, c, "", o] for n, c, _, o in rows], "[colour,material]", "no label in the column material"),
        (lambda rows: [*rows, ["0.jpg", "pink", "", "hat"]], "[colour,material]", "0.jpg"),
        (lambda rows: [*rows, ["99.jpg", "red/blue", "", "hat"]], "[colour,material]", "red/blue"),
    ],
)
def test_mistakes_are_named(tmp_path, change, columns, message):
    with pytest.raises(CzslError, match=message):
        prepare(tmp_path, table(tmp_path, change(rows_of(60))), f"table.columns.attribute={columns}")
    assert not (tmp_path / "out").exists()


def test_a_photo_cannot_be_two_objects_through_rows_of_two_kinds(tmp_path):
    rows = [*rows_of(60), ["99.jpg", "red", "", "hat"], ["99.jpg", "", "wool", "bag"]]
    with pytest.raises(CzslError, match=r"99\.jpg"):
        prepare(tmp_path, table(tmp_path, rows), BOTH)


def test_a_corrected_training_photo_cannot_bring_a_held_out_pair_into_training(tmp_path):
    rows = rows_of(120)
    prepare(tmp_path, table(tmp_path, rows), BOTH)
    dataset = prepared(tmp_path)
    names = dataset.vocabulary
    attribute, obj = np.argwhere(names.grid("val") & ~names.seen & names.attributes_of("colour")[:, None])[0]
    photo = next(row for row in rows if photos_of(dataset)[0][row[0]] == {"train"})
    photo[1:] = names.attributes[attribute], "", names.objects[obj]
    with pytest.raises(CzslError, match=f"now have a held-out pair.*{photo[0]}"):
        prepare(tmp_path, table(tmp_path, rows), BOTH, "overwrite=true")


def test_a_copy_with_a_blank_cell_is_known_and_another_colour_of_one_product_is_no_copy(tmp_path):
    pixels = np.kron(np.random.default_rng(0).integers(30, 200, (8, 8, 3)), np.ones((8, 8, 1))).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    Image.fromarray(pixels + np.uint8([0, 0, 12])).save(tmp_path / "shifted.png")
    labels = {"colour": ("navy", "boot"), "material": ("suede", "boot")}
    for other, links in ({"colour": labels["colour"]}, 1), (labels | {"colour": ("black", "boot")}, 0):
        images = {b"a": (str(tmp_path / "photo.png"), labels), b"b": (str(tmp_path / "shifted.png"), other)}
        assert len(find_near_duplicates(images)) == links


def test_a_cell_may_have_several_lines_but_stray_quotes_may_not_join_rows(tmp_path):
    rows = [[*row, ""] for row in rows_of(160)]
    header = "image,colour,material,product,note"
    rows[0][4] = '"two\nlines"'
    prepare(tmp_path, table(tmp_path, rows, header), BOTH)
    assert len(photos_of(prepared(tmp_path))[0]) == 160

    rows[0][4], rows[1][4] = '"big', '15"'
    with pytest.raises(CzslError, match="row 2: a quote"):
        prepare(tmp_path / "again", table(tmp_path / "again", rows, header), BOTH)


def test_a_workbooks_second_table_is_not_passed_over(tmp_path):
    rows, workbook = rows_of(160), openpyxl.Workbook()
    table(tmp_path, rows)
    for name, own in ("Spring", rows[:120]), ("Autumn", rows[120:]):
        sheet = workbook.create_sheet(name)
        for row in ["image", "colour", "material", "product"], *own:
            sheet.append(row)
    workbook.save(tmp_path / "source/labels.xlsx")
    with pytest.raises(CzslError, match="a table on each of Spring, Autumn"):
        prepare(tmp_path, f"source={tmp_path / 'source/labels.xlsx'}", BOTH)
