import base64
import io
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from czsl import CzslError, evaluate
from czsl.report import REPORT_FILES, main
from czsl.reporting.figures.inspection import _checkpoint_of
from czsl.runs.folder import RunFolder
from czsl.runs.outputs import OutputFolder
from czsl.utils.files import write_text
from tests.helpers import REPOSITORY, finished_run, miniature_dataset
from tests.inference.support import without_dataset

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "<script>alert(1)<b>&"
PLAIN_FIGURES = ["curves-unseen-seen", "curves-training", "run1-accuracy-map", "run1-confusions", "run1-rarity"]


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / MARKUP
    shutil.copytree(finished_run("ade"), folder / "0")
    return folder


@pytest.fixture
def report(sweep):
    """Written once, but within a test, so that the command's set-up is undone."""
    if not (sweep / "report.html").exists():
        main([f"runs={sweep}", "device=cpu", "sample_images=12"])
    return sweep / "report.html"


def test_the_page_holds_every_figure_and_refers_to_no_other_file(report):
    page = Page(report)
    details = "acceptance", "right-examples", "wrong-examples", "attention", "embeddings"
    stems = [*PLAIN_FIGURES, *(f"run1-{name}" for name in details)]
    for stem, source in zip(stems, page.values("src"), strict=True):
        embedded = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/webp;base64,"))))
        assert embedded.size == Image.open(report.parent / "figures" / f"{stem}.png").size
        assert (report.parent / "figures" / f"{stem}.pdf").read_bytes().startswith(b"%PDF")
    assert page.values("href") == [f"#{anchor}" for anchor in page.values("id")]
    assert "Left out" not in page.text
    for world, metrics in RunFolder(finished_run("ade")).results()["test"].items():
        assert re.search(rf"{world} world.*{metrics['seen']:.{1 if metrics['seen'] >= 10 else 2}f}", page.text, re.S)


def test_names_are_text_and_not_markup(report):
    page = Page(report)
    assert f"{MARKUP}/0" in page.text
    assert not {"script", "b"} & {tag for tag, _ in page.tags}


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_chromium_draws_the_figures_of_the_page_alone(report, tmp_path):
    alone = shutil.copy(report, tmp_path / "alone.html")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--enable-logging=stderr"]
    options += [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}"]
    browser = subprocess.run(
        [CHROMIUM, *options, "--window-size=600,4000", alone.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert browser.returncode == 0
    assert "CONSOLE" not in browser.stderr  # as a blocked or failed request would be
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), dtype=np.int16)
    # The page's own style has neither the orange of unseen pairs nor the red of wrong examples.
    for colour in (232, 113, 10), (207, 34, 46):
        assert (np.abs(pixels - colour).max(axis=2) < 40).sum() > 100


def with_large_vocabulary(run):
    """Replaces a run's predictions with some of C-GQA's size, under odd names."""
    rng = np.random.default_rng(0)
    true, predicted = (rng.zipf(1.6, (2, 5098, 2)) - 1) % (413, 674)
    stored = {
        "images": [f"{number}.jpg" for number in range(len(true))],
        "attributes": [rf"$\nosuch{number}$" for number in range(413)],  # would stop matplotlib as a formula
        "objects": [f"{MARKUP} with a very long name {number}" for number in range(674)],
        "train_images": rng.poisson(2, (413, 674)),
    }
    RunFolder(run).write_results(RunFolder(run).results(), stored | {"true": true, "closed": predicted})
    return run


def test_a_large_run_without_its_dataset_gets_a_small_page_that_says_what_it_lacks(tmp_path, capsys):
    run = with_large_vocabulary(without_dataset("csp", tmp_path / "finished"))
    unfinished = shutil.copytree(finished_run("ade"), tmp_path / "stopped")
    (unfinished / "results.json").unlink()
    with OutputFolder(tmp_path, "report", REPORT_FILES).writing() as earlier:
        write_text(earlier / "figures/run1-attention.png", "")
    (tmp_path / "figures/run1-my-edit.png").touch()
    main([f"runs=[{run},{unfinished}]", f"output_dir={tmp_path}"])

    printed, page = capsys.readouterr(), Page(tmp_path / "report.html")
    assert printed.out.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert figures == {*PLAIN_FIGURES, "unfinished-training", "run1-my-edit"}
    for text in page.text, printed.err:
        assert re.search(r"Left out.*xamples, attention and embeddings.*There is no dataset in .*gone", text)
    assert "unfinished, 2 of 2 epochs" in page.text
    assert "24 of 413 attributes and 26 of 674 objects" in page.text
    assert max(map(int, page.values("width"))) <= 1100  # so no figure is shrunk
    assert (tmp_path / "report.html").stat().st_size < 1e6  # the examples do not grow with the vocabulary


def test_an_evaluation_finds_the_checkpoint_that_moved_with_it(tmp_path):
    run = shutil.copytree(finished_run("ade"), tmp_path / "old/run")
    evaluate.main([f"checkpoint={run}", f"output_dir={tmp_path / 'old/scored'}", "device=cpu"])
    new = (tmp_path / "old").rename(tmp_path / "new")
    checkpoint = RunFolder(new / "run").best_checkpoint
    assert _checkpoint_of(RunFolder(new / "scored")) == checkpoint
    checkpoint.write_bytes(b"another")
    with pytest.raises(CzslError, match="is missing"):
        _checkpoint_of(RunFolder(new / "scored"))


def test_tables_alone_and_help_import_no_model_library(tmp_path):
    run = shutil.copytree(finished_run("ade"), tmp_path / "run")
    script = f"""
import contextlib, sys
from czsl import predict, report, retrieve
for command in predict, retrieve, report:
    with contextlib.suppress(SystemExit):
        command.main(["--help"])
report.main([{f"runs={run}"!r}, "html=false"])
assert not {{"torch", "matplotlib", "sklearn"}} & sys.modules.keys()
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=REPOSITORY, check=True)
    assert all(key in printed.stdout for key in ("pairs:", "text:", "sample_images:", "closed world, top-1"))
    written = {path.name for path in run.glob("[!.]*")} - {path.name for path in finished_run("ade").iterdir()}
    assert written == {"comparison.md", "comparison.csv", "comparison.tex"}


def test_mistakes_end_in_a_message(tmp_path):
    for arguments, message in [
        ([], "runs has no value"),
        ([f"runs={tmp_path / 'nowhere'}"], "There is no folder at"),
        ([f"runs={tmp_path}"], "holds no run"),
        ([f"runs={tmp_path}", "cache_limit_gb=1"], "cache_limit_gb would have no effect"),
        ([f"runs={tmp_path}", "html=false", "curves=ade", "world=open"], "curves, world would have no effect"),
        ([f"runs={tmp_path}", "detailed=0", "sample_images=5"], "sample_images would have no effect"),
        ([f"runs={tmp_path}", "sample_images=0", "dataset.root=x"], "dataset.root would have no effect"),
        ([f"runs={tmp_path}", "world=wide"], "world=wide is not valid"),
        ([f"runs={finished_run('ade')}", f"output_dir={miniature_dataset()}"], "inside the dataset"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(arguments)


@pytest.mark.parametrize("name", ["comparison.tex", "report.html", "figures/run1-attention.pdf"])
def test_a_file_that_no_report_recorded_is_kept(add_run, name, capsys):
    run = add_run().path
    main([f"runs={run}", "html=false"])
    write_text(run / name, "mine")
    with pytest.raises(SystemExit, match=f"holds {name}"):
        main([f"runs={run}", "html=false", f"output_dir={run}"])
    main([f"runs={run}", "html=false"])
    assert f"Tables: {run / 'report-2/comparison.md'}" in capsys.readouterr().out
    assert (run / "report-2/comparison.md").read_text() == (run / "comparison.md").read_text()
    assert (run / name).read_text() == "mine"
