"""The same name with other content: images, weights, other files, and the user's code."""

import json
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

import czsl
from czsl import CzslError, evaluate, train
from czsl.config.composition import with_changes
from czsl.config.schema import RunSettings
from czsl.models.builder import ModelBuilder
from czsl.reporting.tables import compare
from czsl.runs.folder import RunFolder
from czsl.runs.identity import Identity, versions
from czsl.training.resume import resumed_settings
from czsl.training.run import fit
from tests.backbones.miniatures import folder_of
from tests.data.builders import read_files
from tests.helpers import miniature_clip, miniature_dataset, overrides_for_fit, settings_for
from tests.reporting.support import write_run
from tests.training.support import SMALL, copy_of_small_run, results, small

NOTEBOOK = """
import functools, torch, czsl
from czsl.data.transforms import Preprocessing
from czsl.models.compcos import CompCos
SCALE = 2.0
OPTIONS = {"shift": 0}
LOG = []
COUNTS = {"embed": 0}
class Ops:
    add = staticmethod(lambda x, y: x + y)
@functools.cache
def shift(): return OPTIONS["shift"]
def inner(x): return Ops.add(x * SCALE, shift())
@torch.enable_grad()
def helper(x): return [inner(part) for part in [x]][0]
class Layer(torch.nn.Module):
    gain = 1
    def forward(self, x): return helper(x) * self.gain
class Mine(CompCos):
    calls = 0
    def embed(self, tokens):
        LOG.append(len(tokens))
        Mine.calls += 1
        COUNTS["embed"] += 1
        return super().embed(Layer()(tokens))
class Colours(czsl.Backbone):
    def __init__(self, *, name: str = "colours", grey: bool = False, table: str | None = None):
        super().__init__(3, Preprocessing(8, 8, "bilinear", (0.5,) * 3, (0.5,) * 3))
        self.grey = grey
    def encode(self, images):
        images = images.mean(dim=1, keepdim=True).expand_as(images) if self.grey else images
        return inner(images.mean(dim=(2, 3))[:, None])
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs a cell of a notebook."""
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setattr("czsl.config.composition._GIVEN", {})
    exec(NOTEBOOK, vars(notebook))
    return lambda source: exec(source, vars(notebook))


def changed(settings, **values):
    return RunSettings.of(with_changes(settings.to_dict(), values))


def grey_copy(destination):
    shutil.copytree(miniature_dataset(), destination)
    for file in destination.rglob("*.jpg"):
        Image.open(file).convert("L").save(file)
    return destination.absolute()


def rows(*folders):
    return sorted(
        sorted(run.path.name for run in group.runs) for group in compare(list(map(RunFolder, folders))).groups
    )


@pytest.mark.parametrize(
    ("edit", "is_noticed"),
    [
        ("def inner(x): return -x", True),
        ("SCALE = 3.0", True),
        ("OPTIONS['shift'] = 1", True),
        ("Layer.gain = 2", True),
        ("Layer.forward = lambda self, x: x", True),
        ("def helper(x, k=2): return x * k", True),
        ("def unrelated(): return 1", False),
        ("LOG.append(1); Mine.calls += 1; COUNTS['embed'] += 1", False),
        ("Ops.add = staticmethod(lambda x, y: x - y)", True),
        (NOTEBOOK, False),
    ],
    ids=range(10),
)
def test_an_edit_in_a_notebook_counts_if_the_class_depends_on_it(cell, edit, is_noticed):
    settings = changed(settings_for(*SMALL), **{"model._target_": "__main__.Mine"})
    before = Identity.of(settings, {})
    cell(edit)
    assert Identity.of(settings, {}).changed_since(before) == ["__main__.Mine"] * is_noticed


def test_a_constant_and_a_late_import_from_another_module_count(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("own_model.py").write_text(
        "from own_sizes import WIDTH\nclass Mine:\n def f(self):\n  import own_late\n  return WIDTH"
    )
    settings = changed(settings_for(*SMALL), **{"model._target_": "own_model.Mine"})
    digests = set()
    for width, late in (1, 1), (2, 1), (2, 2), (1, 1):
        Path("own_sizes.py").write_text(f"WIDTH = {width}")
        Path("own_late.py").write_text(f"X = {late}")
        sys.path_importer_cache.clear()
        digests.add(str(Identity.of(settings, {}).source_digests))
        del sys.modules["own_model"], sys.modules["own_sizes"]
    assert len(digests) == 3


def test_a_redefined_helper_refuses_a_resume_and_gets_another_row(cell):
    def fitted(name, seed):
        overrides = overrides_for_fit(seed=seed, output_dir=name, **{"model.hidden_width": 4})
        return czsl.fit("compcos", overrides, model=sys.modules["__main__"].Mine).folder

    runs = [fitted("a", 0), fitted("b", 1)]
    cell("def inner(x): return -x")
    with pytest.raises(CzslError, match=r"source of __main__\.Mine has changed"):
        fit(resumed_settings(runs[0], {"trainer.epochs": 2}), resume=True)
    runs.append(fitted("c", 2))
    evaluate.main(["checkpoint=a", "output_dir=a_edited"])
    assert results(Path("a_edited"))["test"]["closed"]["changed_since_training"] == ["__main__.Mine"]
    assert rows(*runs, Path("a_edited")) == [["a", "b"], ["a_edited"], ["c"]]


def test_an_own_backbones_options_files_and_code_decide_its_cache_key(cell):
    def key(**options):
        settings = changed(settings_for(*SMALL), backbone={"_target_": "__main__.Colours", **options})
        return ModelBuilder(settings)._build_backbone().frozen_digest()

    Path("table.txt").write_text("1")
    keys = [key(), key(grey=True), key(table="table.txt")]
    Path("table.txt").write_text("2")
    keys.append(key(table="table.txt"))
    assert key() == keys[0]
    cell("def inner(x): return -x")
    keys.append(key())
    cell("Colours.encode = lambda self, images: images.amax(dim=(2, 3))[:, None]")
    assert len({*keys, key()}) == 6
    assert ModelBuilder(settings_for(*SMALL))._build_backbone().own_digest == ""


def test_an_own_backbone_gives_the_same_result_with_the_cache_as_without(cell):
    def trained(name, grey, **values):
        backbone = {"_target_": "__main__.Colours", "name": "colours", "grey": grey}
        fit(changed(settings_for(*SMALL), backbone=backbone, output_dir=name, **values))
        return results(Path(name))

    assert trained("colour", False) != trained("grey", True) == trained("uncached", True, cache_tokens=False)


def test_other_pixels_under_the_same_names(capsys):
    grey, run = grey_copy(Path("grey")), copy_of_small_run(Path("run").absolute())
    before = read_files(run)
    with pytest.raises(SystemExit, match=r"files of dataset\.root have changed.*cannot be resumed"):
        train.main([f"resume={run}", f"dataset.root={grey}"])
    assert read_files(run) == before

    evaluate.main([f"checkpoint={run}", "output_dir=same"])
    assert "changed" not in capsys.readouterr().err
    evaluate.main([f"checkpoint={run}/checkpoints/best.pt", f"dataset.root={grey}", "output_dir=on_grey"])
    assert "The images have changed" in capsys.readouterr().err
    assert RunFolder(Path("on_grey")).provenance()["changed_since_training"] == ["dataset.root"]
    assert results(Path("on_grey"))["test"]["open"]["changed_since_training"] == ["dataset.root"]

    train.main(small("seed=1", f"dataset.root={grey}", "output_dir=grey_run"))
    folders = run, Path("same"), Path("on_grey"), Path("grey_run")
    assert rows(*folders) == [["grey_run"], ["on_grey"], ["run"]]
    assert len(compare(list(map(RunFolder, folders))).sections) == 2


def test_other_weights_at_one_path_get_another_row_and_refuse_a_resume():
    clip = shutil.copytree(miniature_clip().removeprefix("local-dir:"), Path("clip").absolute())
    given = f"backbone.name=local-dir:{clip}", "trainer.epochs=0"
    train.main(small(*given, "output_dir=a"))
    weights = load_file(clip / "open_clip_model.safetensors")
    weights["visual.conv1.weight"][0, 0, 0, 0] += 1e-3  # too little for the signature to show
    save_file(weights, clip / "open_clip_model.safetensors")
    train.main(small(*given, "seed=1", "output_dir=b"))
    assert rows(Path("a"), Path("b")) == [["a"], ["b"]]
    for moved in [], [f"backbone.name=local-dir:{shutil.copytree(clip, Path('moved').absolute())}"]:
        with pytest.raises(SystemExit, match="backbone's weights have changed"):
            train.main(["resume=a", *moved])


def test_a_sweep_refuses_a_finished_job_whose_second_backbone_was_replaced():
    second = shutil.copytree(folder_of("resnet"), Path("second").absolute())
    networks = f"backbone.name={folder_of('dinov2')}", f"backbone.second={second}"
    given = "+experiment=best_custom", f"dataset.root={miniature_dataset()}", "trainer.epochs=0", "device=cpu"
    sweep = ["-m", *given, *networks, "backbone.side=32", "backbone.depths=2", "output_dir=sweep"]
    train.main(sweep)
    file = second / "model.safetensors"
    save_file({name: -tensor for name, tensor in load_file(file).items()}, file)
    with pytest.raises(SystemExit, match=r"files of backbone\.second have changed"):
        train.main(sweep)


def test_any_file_that_an_option_names_counts():
    Path("second").mkdir()
    for name in "second/weights.bin", "prior.npy":
        Path(name).write_text("1")
    named = {"backbone.second": "second", "model.prior": ["prior.npy"], "model.fusion": "second"}
    settings = changed(settings_for(*SMALL), **named)
    before = Identity.of(settings, {})
    for name in "second/weights.bin", "prior.npy":
        Path(name).write_text("2")
    assert Identity.of(settings, {}).changed_since(before) == ["backbone.second", "model.prior.0"]


def test_a_record_that_says_less_joins_a_version_only_if_it_fits_no_other():
    one, two, short = {"k": "a", "k/whole": "1"}, {"k": "a", "k/whole": "2"}, {"k": "a"}
    assert len(set(versions([one, short, {}]))) == 1
    assert len(set(versions([one, two, short, {}]))) == 4
    assert len(set(versions([one, {"k": "b"}, short]))) == 2


def test_rows_that_a_paper_names_alike_are_not_merged_across_versions(tmp_path):
    runs = [write_run(tmp_path / str(seed), {"seed": seed}) for seed in range(3)]
    for run, digest in zip(runs, "aab", strict=True):
        provenance = run.provenance() | {"input_digests": {"word_vectors.glove": digest}}
        (run.path / "provenance.json").write_text(json.dumps(provenance))
    groups = compare(runs, {run.path: "ADE" for run in runs}).groups
    assert (sorted(len(group.runs) for group in groups), len({group.label for group in groups})) == ([1, 2], 2)
