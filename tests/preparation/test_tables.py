import csv
import datetime
import io
import json
import os

import openpyxl
import pytest

from czsl.data import limits
from czsl.preparation.config import TableSettings
from czsl.preparation.tables import read_table
from czsl.utils.errors import CzslError
from tests.data.builders import LABELS, contents, expected_contents, logged, picture, write_files
from tests.preparation.support import prepare, prepared

HEADER = "image,attribute,object,split\n"
BODY = "a/1.jpg,red,casual shoes,train\na/2.jpg,navy blue,café,val\nb/3.jpg,NA,None,test\nb/4.jpg,red,42,train\n"
CLEAN = HEADER + BODY
ROWS = list(csv.reader(CLEAN.splitlines()))
EXPECTED = [
    ("a/1.jpg", "red", "casual_shoes", "train"),
    ("a/2.jpg", "navy_blue", "café", "val"),
    ("b/3.jpg", "na", "none", "test"),
    ("b/4.jpg", "red", "42", "train"),
]


def workbook(**sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def read(folder, content, **settings):
    (folder / "labels").write_bytes(content if isinstance(content, bytes) else content.encode())
    entries = read_table(folder / "labels", TableSettings(**settings))
    return [(os.path.relpath(entry.file, folder), *entry.pair, entry.split) for entry in entries]


JSON_LINES = "".join(json.dumps(dict(zip(ROWS[0], row, strict=True)), ensure_ascii=False) + "\n" for row in ROWS[1:])
VARIANTS = {
    **{f"json lines in {name}": JSON_LINES.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")},
    "json lines, crlf, empty lines": "\r\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "json lines, cr": JSON_LINES.replace("\n", "\r"),
    "json lines, a number, more keys": JSON_LINES.replace('"42"', '42, "tags": ["a", "b"], "price": NaN'),
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    **{f"delimiter {sign!r}": CLEAN.replace(",", sign) for sign in (";", "\t", "|", " , ")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "excel's unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "title": f'sep=;\n"Shoes, hats; image list\n\n{CLEAN.replace(",", ";")}',
    "pasted from Markdown": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "capitals": CLEAN.replace("red", "Red", 1).replace(HEADER, HEADER.upper()).replace("test", "TEST"),
    "stray spaces": CLEAN.replace(" ", " \u00a0").replace(",red", ",\u200bred "),
    "quoted": "".join(" , ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "line break in a cell": CLEAN.replace("navy blue", '"navy\nblue"'),
    "backslashes": CLEAN.replace("a/", ".\\a\\"),
    "valid": CLEAN.replace("val", "valid"),
    "validation": CLEAN.replace("val", "Validation"),
    "synonyms": "File Name,Colour,Category,Set\n" + BODY,
    **{f"split headed {name}": CLEAN.replace("split", name) for name in ("fold", "dataset", "Split Name")},
    "a usage beside the split": "".join(f"{','.join(row)},usage\n" for row in ROWS).replace("split", "mode"),
    "other columns and order": "".join(f"x,{s},{o},colour,{a},{i},\n" for i, a, o, s in ROWS),
    "separators in an unused last column": HEADER.replace("\n", ",note\n") + BODY.replace("\n", ",Big, red, new\n", 3),
    "joined tables": CLEAN.replace("b/3", HEADER + "b/3"),
    "junk files": CLEAN + "a/.DS_Store,,,\n__MACOSX/a/1.jpg,red,42,train\nb\\Thumbs.db,red,42,train\n",
    "accent apart": CLEAN.replace("é", "e\u0301"),
    "full-width letters": CLEAN.replace("42", "\uff14\uff12"),
    "xlsx": workbook(labels=ROWS),
    "xlsx with notes, a title and a number": workbook(
        notes=[["Read me"]], labels=[["Title"], [], *ROWS[:-1], [], ["b/4.jpg", "Red", 42.0, "train"]]
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_entries(tmp_path, variant):
    assert read(tmp_path, VARIANTS[variant]) == EXPECTED


def test_labels_may_be_in_any_script(tmp_path):
    assert read(tmp_path, HEADER + "1.jpg,Тёмно Синий,靴,\n") == [("1.jpg", "тёмно_синий", "靴", None)]


def test_keys_settle_what_cannot_be_guessed(tmp_path):
    columns = {"image": "foto", "attribute": "Class", "object": "Ding", "split": "Teil"}
    assert read(tmp_path, "Foto,class,Ding,Teil\n" + BODY, columns=columns) == EXPECTED
    assert read(tmp_path, workbook(old=ROWS[:2], new=ROWS), sheet="new") == EXPECTED
    text = (HEADER + "1.jpg,синий,42,\n").encode("cp1251")
    assert read(tmp_path, text, encoding="cp1251", image_dir=tmp_path / "x") == [("x/1.jpg", "синий", "42", None)]


def test_a_file_is_found_whichever_way_its_accent_is_stored(tmp_path):
    (tmp_path / "cafe\u0301.jpg").touch()
    ((file, *_),) = read(tmp_path, HEADER + "café.jpg,red,hat,\n")
    assert (tmp_path / file).exists()


def test_an_id_finds_the_one_image_of_that_name(tmp_path):
    files = ["1001.jpg", "a/v1.2.PNG", "cafe\u0301.webp", "bare"]
    write_files(tmp_path, dict.fromkeys([*files, "1001.txt", "10011.jpg", "bare.jpg", "twin.jpg", "twin.png"], b""))
    rows = "".join(f"{name},red,hat,\n" for name in ["1001", "a\\v1.2", "café", "bare", "absent/1"])
    assert [file for file, *_ in read(tmp_path, HEADER + rows)] == [*files, "absent/1"]
    assert read(tmp_path, workbook(labels=[ROWS[0], [1001, "red", "hat"]]))[0][0] == "1001.jpg"
    with pytest.raises(CzslError, match=r"row 2: the image 'twin' fits twin\.jpg and twin\.png"):
        read(tmp_path, HEADER + "twin,red,hat,\n")


def edited(rows, edit):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(content)
    return content.getvalue()


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    def merge(sheet):
        for cells in ("A1:D1", "B3:B5", "D3:D4", "C4:C5"):
            sheet.merge_cells(cells)

    rows = [["Title"], ROWS[0], ["1.jpg", "red", "hat", "train"], ["2.jpg", None, "bag"], ["3.jpg", None, None, "val"]]
    expected = [("1.jpg", "red", "hat", "train"), ("2.jpg", "red", "bag", "train"), ("3.jpg", "red", "bag", "val")]
    assert read(tmp_path, edited(rows, merge)) == expected
    with pytest.raises(CzslError, match="row 6: the attribute is empty"):
        read(tmp_path, edited([*rows, ["4.jpg", None, "hat", "val"]], merge))


@pytest.mark.parametrize(
    ("number", "number_format", "shown"),
    [
        (7, "0000", "0007"),
        (12345, "000", "12345"),
        (7, '"SKU-"000', "SKU-007"),
        (1234, "00\\-000", "01-234"),
        (7, "#00;-0", "07"),
        (1234, "#,##0", "1234"),
        (7, "General", "7"),
    ],
)
def test_a_number_is_read_as_the_sheet_shows_it(tmp_path, number, number_format, shown):
    content = edited(
        [ROWS[0], [number, "red", "hat"]], lambda sheet: setattr(sheet["A2"], "number_format", number_format)
    )
    assert read(tmp_path, content)[0][0] == shown


def test_a_table_without_a_split_takes_that_of_the_images_folders(tmp_path):
    rows = "img/train/1.jpg,red,hat,\nimg/Test/2.jpg,red,bag,\n"
    assert [split for *_, split in read(tmp_path, HEADER + rows)] == ["train", "test"]
    assert [split for *_, split in read(tmp_path, HEADER + rows.replace("Test", "bus"))] == [None, None]


def image_folder(root, name):
    """In the Hugging Face convention."""
    for split, folder in [("train", "train"), ("val", "validation"), ("test", "Test")]:
        own = {n: label for n, label in enumerate(LABELS) if label[2] == split}
        rows = [{"file_name": f"{n}.jpg", "color": a, "category": o} for n, (a, o, _) in own.items()]
        lines = map(json.dumps, rows) if name.endswith("jsonl") else map(";".join, [rows[0], *map(dict.values, rows)])
        write_files(root / folder, {name: "\r\n".join(lines).encode("utf-16"), **{f"{n}.jpg": picture(n) for n in own}})
    return f"source={root}"


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "labels.csv"])
def test_each_splits_folder_may_have_its_own_table(tmp_path, name):
    source = image_folder(tmp_path / "in", name)
    prepare(tmp_path, source)
    assert contents(prepared(tmp_path)) == expected_contents()
    (tmp_path / "in/Test/6.jpg").unlink()
    with pytest.raises(CzslError, match=f"Test/{name}, row .: .*6.jpg .it is missing"):
        prepare(tmp_path, source, "overwrite=true")
    (tmp_path / "in/Test" / name).unlink()
    with pytest.raises(CzslError, match="none covers the images in Test"):
        prepare(tmp_path, source, "overwrite=true")


REFUSED = {
    "row 5 is not a JSON object": JSON_LINES + '{"image": \n',
    "row 1 is not a JSON object": f"[\n{JSON_LINES}]",
    "row 2 is not a JSON object": f"\n# export\n{JSON_LINES}",
    "row 1: the attribute is empty": JSON_LINES.replace('"red"', "null", 1),
    "table.encoding=": (HEADER + "1.jpg,синий,42,\n").encode("cp1251"),
    "row 7: it has more cells": "image,attr,obj,note\n1.jpg,red,hat,\n2.jpg,red,bag,\n\n\n\n3.jpg,red,hat, bag,x\n",
    "row 5: it has more cells": "image,attr,obj,note\n1.jpg,red,hat,x\n\n\n2.jpg,red, white,bag,x\n",
    "is empty": "\n",
    "a header but no rows": HEADER,
    "no column for the object: row 1 holds 'image', 'attribute', 'Ding'": "image,attribute,Ding\n" + BODY,
    "Add a header row": BODY,
    r"'colour' \(column 2\) and 'material' \(column 3\) could each be": "image,colour,material,object\n" + BODY,
    "row 8: the attribute is empty": f"Title\n\n{CLEAN}5.jpg,,hat,train\n",
    "row 6: it has more cells": CLEAN + "5.jpg,red,hat,train,large\n",
    "row 2: it has more cells": "image,attr,obj,fold\n1.jpg,red,hat,train,x\n2.jpg,red,bag,test\n",
    "row 3: it has more cells": "image,attr,obj,note\n1.jpg,red,hat,x\n2.jpg,navy, blue,hat,x\n",
    "row 4: it has more cells": "image,attr,obj,split,note\n1.jpg,red,hat,val,\n\n2.jpg,navy, blue,bag,test,x\n",
    "row 6: the split is 'holdout'": CLEAN + "5.jpg,red,hat,holdout\n",
    "no split in row 6": CLEAN + "5.jpg,red,hat\n",
    "row 6: the object is the formula error": CLEAN + "5.jpg,red,#N/A,train\n",
    "row 6: the object is over the limit": CLEAN + f"5.jpg,red,{'x' * 201},train\n",
    "row 2: a quote": 'image,attribute,object,note\n1.jpg,red,hat,"oops\n2.jpg,red,bag,\n',
    "row 3: the split is 'eval'": "image,attribute,object,fold\n1.jpg,red,hat,train\n2.jpg,red,bag,eval\n",
    "'a' .* and 'b' .* could each be the split": "image,attr,obj,a,b\n1.jpg,x,y,train,val\n2.jpg,x,z,test,train\n",
    "row 6: two ditto marks": CLEAN + '5.jpg,",",train\n',
    "row 6: the object is a ditto mark": CLEAN + '5.jpg,red,"""",train\n',
    "row 2: the attribute is stored as a date": workbook(a=[ROWS[0], ["1.jpg", datetime.date(2020, 3, 4), "hat"]]),
    "table.sheet=NAME": workbook(old=ROWS, new=ROWS),
    "as an .xlsx workbook": workbook(labels=ROWS)[:900],
    "old or password-protected Excel": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "holds NUL": CLEAN.replace("red,", "red\0,"),
    "NUL characters": CLEAN.replace("shoes", "shoes\0", 1) + "\n",
    "is not text": b"\x89PNG\r\n\x00\x81",
}


@pytest.mark.parametrize("message", REFUSED)
def test_unclear_tables_are_refused(tmp_path, message):
    with pytest.raises(CzslError, match=message):
        read(tmp_path, REFUSED[message])


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    ("rows", "last"),
    [
        ('1.jpg,red,hat,"big\n2.jpg,red,bag,x\n3.jpg,red,cap,15"\n', 4),
        ('1.jpg,red,hat,"big\n2.jpg,red,bag\n3.jpg,red,cap,15" wide\n', 4),
        ('1.jpg,red,hat,"\n2.jpg,red,bag,"\n', 3),
        ('1.jpg,",hat,x\n2.jpg,",bag,x\n', 3),
        ('1,red,hat,"big\n2,red,bag,15"\n', 3),
    ],
)
def test_stray_quotes_may_not_join_rows(tmp_path, delimiter, rows, last):
    with pytest.raises(CzslError, match=f"row 2: a quote .* closed only in row {last}"):
        read(tmp_path, f"image,attribute,object,note\n{rows}".replace(",", delimiter))


@pytest.mark.parametrize("note", ['"two\nlines"', '"soft:\nwarm, light, cheap, new"', '"like\n2.jpg"'])
@pytest.mark.parametrize("form", ["image,attr,obj,note\n1.jpg,red,hat,{}\n", "note,image,attr,obj\n{},1.jpg,red,hat\n"])
def test_a_note_may_have_several_lines(tmp_path, form, note):
    assert read(tmp_path, form.format(note)) == [("1.jpg", "red", "hat", None)]


def test_other_values_are_not_taken_for_a_split(tmp_path):
    rows = "1.jpg,red,hat,Casual,train\n2.jpg,red,bag,Training,bus\n"
    with logged() as messages:
        assert [split for *_, split in read(tmp_path, f"image,attr,obj,usage,seen on\n{rows}")] == [None, None]
    assert "'usage' does not hold train, val and test" in messages[0]


def test_a_named_split_column_must_exist(tmp_path):
    with pytest.raises(CzslError, match="no column for the split"):
        read(tmp_path, CLEAN, columns={"split": "fold"})


@pytest.mark.parametrize("form", ["utf-8", "xlsx"])
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_NAMES"])
def test_limits(tmp_path, monkeypatch, form, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(CzslError, match="limit"):
        read(tmp_path, VARIANTS[form])
