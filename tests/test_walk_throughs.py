"""The commands of the two walk-throughs, as printed but for a miniature backbone and fewer epochs and seeds."""

import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

from czsl.data.demo import generate_demo
from czsl.runs.folder import RunFolder
from tests.data.builders import write_files
from tests.helpers import REPOSITORY, miniature_clip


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
