"""What a stored run may import or decide here, and noticing that its code or its data has changed."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import czsl
from czsl import CzslError, evaluate, predict, report, retrieve, train
from czsl.config.composition import with_changes
from czsl.evaluation.evaluator import Evaluator
from czsl.runs.folder import RunFolder
from tests.data.builders import picture, write_files
from tests.helpers import miniature_dataset
from tests.training.support import copy_of_small_run, results, small, small_run

MODULE = b"""open("imported", "w").close()
from czsl.models.compcos import CompCos
class Mine(CompCos): pass
"""


@pytest.fixture(autouse=True)
def _forgets_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("extra")]:
        del sys.modules[name]


def edited_run(**changes):
    run = copy_of_small_run(Path("run").absolute())
    for file in run.glob("checkpoints/*.pt"):
        content = torch.load(file)
        content["config"] = with_changes(content["config"], changes)
        torch.save(content, file)
    (run / "config.yaml").write_text(yaml.safe_dump(content["config"]))
    return run


def commands(run):
    image = next(miniature_dataset().rglob("images/*/*"))
    return [
        (evaluate, [f"checkpoint={run}"]),
        (predict, [f"checkpoint={run}/checkpoints/best.pt", f"images={image}"]),
        (retrieve, [f"checkpoint={run}", "text=red circle"]),
        (train, [f"resume={run}"]),
    ]


@pytest.mark.parametrize(("module", "on_path"), [("extra", True), ("extra", False), ("extra.inner", True)])
def test_code_in_the_runs_folder_needs_trust_in_every_command(module, on_path):
    run = edited_run(**{"model._target_": f"{module}.Mine"})
    write_files(run, {f"{module.replace('.', '/')}.py": MODULE})
    sys.path[:0] = [str(run)] * on_path
    for command, arguments in commands(run):
        with pytest.raises(SystemExit, match=rf"{module}\.Mine.*trust_code=true"):
            command.main(arguments)
    for opener in czsl.load, czsl.Predictor:
        with pytest.raises(CzslError, match="trust_code"):
            opener(run)
    assert not Path("imported").exists()
    evaluate.main([f"checkpoint={run}", "trust_code=true", "output_dir=again"])
    assert results(Path("again")) == results(run)


def test_a_stored_config_cannot_grant_trust_or_call_a_function():
    run = edited_run(**{"trust_code": True, "trainer.augment": [{"_target_": "os.mkdir", "_args_": ["made"]}]})
    with pytest.raises(SystemExit, match=r"would call os\.mkdir.*trust_code=true"):
        train.main([f"resume={run}", "trainer.epochs=4"])
    assert not Path("made").exists()


def test_a_module_elsewhere_loads_by_name_and_an_edit_to_it_is_noticed(capsys):
    sys.path.insert(
        0,
        str(
            write_files(
                Path("code").absolute(), {"extra.py": MODULE + b"import extra_layers\n", "extra_layers.py": b""}
            )
        ),
    )
    sweep = ["-m", *small("model._target_=extra.Mine", "trainer.epochs=1", "output_dir=sweep")]
    train.main(sweep)
    evaluate.main(["checkpoint=sweep/0"])
    said = capsys.readouterr().err
    assert ("Importing extra from" in said, "has changed" in said) == (True, False)

    Path("code/extra_layers.py").write_text("WIDTH = 2")
    train.main(sweep)  # this process still runs what it imported
    del sys.modules["extra"], sys.modules["extra_layers"]
    evaluate.main(["checkpoint=sweep/0"])
    assert "The source of extra.Mine has changed" in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"source of extra\.Mine has changed"):
        train.main(sweep)
    with pytest.raises(SystemExit, match=r"source of extra\.Mine has changed.*cannot be resumed"):
        train.main(["resume=sweep/0", "trainer.epochs=2"])
    train.main([*sweep[1:-1], "seed=1", "output_dir=edited"])
    report.main(["runs=[sweep,edited]", "html=false", "output_dir=tables"])
    assert Path("tables/comparison.csv").read_text().count("\nours,") == 2 * 2  # two rows in each world

    provenance = json.loads(Path("sweep/0/provenance.json").read_text())
    del provenance["source_digests"]  # as the first release wrote it
    Path("sweep/0/provenance.json").write_text(json.dumps(provenance))
    report.main(["runs=[sweep,edited]", "html=false", "output_dir=tables"])
    assert Path("tables/comparison.csv").read_text().count("\nours,") == 2


def test_nothing_is_written_or_deleted_where_only_a_stored_config_says():
    elsewhere = Path("not-mine").absolute()
    run = edited_run(cache_dir=str(elsewhere / "cache"), output_dir=str(elsewhere), cache_limit_gb=1e-9)
    train.main([f"resume={run}", "trainer.epochs=4"])
    czsl.load(run).scores()
    assert RunFolder(run).config()["cache_limit_gb"] is None
    shutil.rmtree(run)

    run = edited_run(**{"dataset.name": "demo", "dataset.root": str(elsewhere / "demo")})
    for command, arguments in commands(run):
        if command is not predict:
            with pytest.raises(SystemExit, match=r"Set dataset\.root"):
                command.main(arguments)
    assert not elsewhere.exists()


def test_a_sweep_does_not_keep_the_results_of_a_dataset_that_has_changed():
    root = shutil.copytree(miniature_dataset(), Path("data"))
    sweep = ["-m", *small(f"dataset.root={root}", "trainer.epochs=0", "output_dir=sweep")]
    train.main(sweep)
    image = next(root.rglob("images/*/*"))
    image.write_bytes(picture(1))
    with pytest.raises(SystemExit, match=r"The files of dataset\.root have changed"):
        train.main(sweep)
    (metadata,) = root.glob("*.t7")
    torch.save(torch.load(metadata)[1:], metadata)
    with pytest.raises(SystemExit, match="The dataset has changed"):
        train.main(sweep)


def test_the_closed_world_is_kept_when_the_open_one_fails(monkeypatch):
    validate, expected = Evaluator.validate, results(small_run())

    def out_of_memory(self, worlds):
        if "open" in worlds:
            raise MemoryError
        return validate(self, worlds)

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "validate", out_of_memory)
        with pytest.raises(SystemExit, match="memory"):
            train.main(small("output_dir=run"))
    kept = json.loads(Path("run/results_closed.json").read_text())
    assert kept == {split: {"closed": worlds["closed"]} for split, worlds in expected.items()}
    assert czsl.Predictor("run").rankers[0].calibration.bias == expected["val"]["closed"]["best_bias"]
    train.main(["resume=run"])
    assert (results(Path("run")), Path("run/results_closed.json").exists()) == (expected, False)
