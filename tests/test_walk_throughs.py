"""The commands of the two walk-throughs, as printed but for a miniature backbone and fewer epochs and seeds."""

import csv
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image

from czsl.data.demo import generate_demo
from czsl.runs.folder import RunFolder
from tests.data.builders import write_files
from tests.deployment.test_onnx import tagged
from tests.helpers import REPOSITORY, miniature_clip
from tests.kinds import write_catalogue


def page(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


def files_of(text):
    return {name: body.encode() for name, body in re.findall(r"`(\S+)`:\n\n```\w*\n(.*?)```", text, flags=re.DOTALL)}


def commands_of(text, replacements):
    script = "".join(re.findall(r"```bash\n(.*?)```", text, flags=re.DOTALL))
    for old, new in replacements.items():
        assert old in script
        script = script.replace(old, new)
    for name, value in re.findall(r'^(\w+)="(.*)"$', script, flags=re.MULTILINE):
        script = script.replace(f"${name}", value)
    return [shlex.split(line) for line in script.splitlines() if not re.match(r"\w+=", line)]


def run(program, command, *arguments):
    assert program == "czsl"
    import_module(f"czsl.{command}").main(arguments)


def test_compare_your_method(monkeypatch):
    text = page("compare-your-method.md")
    monkeypatch.syspath_prepend(write_files(Path.cwd(), files_of(page("extending.md")) | files_of(text)))
    generate_demo(Path("data/shapes"), images_per_pair=4, size=32)
    smaller = {"ViT-B-32-quickgelu": miniature_clip(), "epochs=5": "epochs=1", "seed=0,1,2": "seed=0,1"}
    for command in commands_of(text, smaller):
        run(*command)
    for name in [name for name in sys.modules if name.startswith("my_models")]:
        del sys.modules[name]

    closed, opened = Path("outputs/paper/comparison.tex").read_text().split(r"\end{table*}")[:2]
    rows = [line.split(" & ")[:2] for line in closed.splitlines() if line.startswith("{}")]
    assert rows == [["{}ADE", ""], ["{}Their method", ""], ["{}Ours", ""], ["{}Ours", r"\checkmark{}"]]
    assert "Their method" not in opened
    assert Path("outputs/paper/figures/methods-side-by-side.pdf").is_file()
    assert Path("outputs/published/my_models/name_prompts.py").is_file()
    (again,) = Path("outputs/evaluate").iterdir()
    assert RunFolder(again).results() == RunFolder(Path("outputs/paper/ours/3")).results()


def test_tag_your_catalogue():
    table = write_catalogue(Path("catalogue"))
    right = table.read_text()
    table.write_text(right.replace("images/3.png,Red", "images/3.png,Blue"))
    Path("new_photos").mkdir()
    for number in range(3):
        Image.open(f"catalogue/images/{40 * number}.png").save(f"new_photos/{number}.jpg")
    small = f"best_custom backbone=clip backbone.name={miniature_clip()} labels.vectors=random trainer.epochs=2"
    *commands, last = commands_of(page("tag-your-catalogue.md"), {"best_custom": small, "world=open": "html=false"})
    for command in commands:
        run(*command)
        if command[1] == "audit":
            table.write_text(right)

    with open("outputs/audit/suspects.csv") as suspects, open("outputs/tags/predictions.csv") as predictions:
        suspect, expected = next(csv.DictReader(suspects)), list(csv.DictReader(predictions))
    assert (suspect["image"], suspect["suggested_attribute"]) == ("blue_belt/3.png", "red")
    rows, _ = tagged(Path(last[1]).parent, sorted(Path().glob(last[2])))
    assert [row["kind"] for row in rows] == ["colour", "material"] * 3
    for row, best in zip(rows, expected, strict=True):
        assert [row[key] == best[key] for key in ("attribute_spelling", "object", "familiar")] == [True] * 3
        assert float(row["probability"]) == pytest.approx(float(best["probability"]), abs=0.01)
