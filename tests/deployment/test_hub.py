"""Published folders, opened from the disk and from a mock of the Hub."""

import hashlib
import json
import shutil
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import torch
import yaml
from huggingface_hub import ModelCard, constants

import czsl
from czsl import evaluate, export, predict, report, retrieve, train
from czsl.runs.folder import RunFolder
from tests.data.builders import read_files, write_files
from tests.fixtures.make import scores_of
from tests.helpers import MODELS, REPOSITORY, arguments, finished_run, miniature_clip, miniature_dataset, scratch
from tests.inference.support import image_file, predictor, stored_predictions
from tests.reporting.support import csv_rows
from tests.training.support import small

COMMIT = "a" * 40


@cache
def published(model):
    folder = scratch() / "published" / model
    export.main([f"checkpoint={finished_run(model)}", "format=hub", f"output_dir={folder}"])
    return folder


def photos():
    return [image_file(name) for name in stored_predictions("csp")["images"][:3]]


@pytest.mark.parametrize("model", ["rapr", "ade", "csp"])
def test_a_moved_folder_predicts_as_its_run_and_has_no_pickle_and_no_path(model):
    folder = shutil.copytree(published(model), Path("elsewhere"))
    assert czsl.Predictor(folder, device="cpu").predict(photos()) == predictor(model).predict(photos())
    for name, content in read_files(folder).items():
        assert Path(name).suffix in (".safetensors", ".json", ".yaml", ".md", ".npz", ".lock")
        assert [
            path for path in (scratch(), REPOSITORY, Path.home() / "x") if bytes(path.parent) + b"/" in content
        ] == []


def test_the_card_has_the_runs_results():
    card = ModelCard.load(published("ade") / "README.md")
    tested = RunFolder(finished_run("ade")).results()["test"]["closed"]
    found = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert found["closed_world_hm"] == round(tested["hm"], 2)
    assert f"{tested['hm']:.1f}" in card.text


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves the folders of the dict that it yields, by their names, through the Hub's own API."""
    repositories = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = unquote(urlsplit(self.path).path).removeprefix("/api/models").strip("/").split("/")
            if (folder := repositories.get("/".join(parts[:2]))) is None:
                self.send_error(404)
                return
            files = read_files(folder)
            tree = [{"type": "file", "path": name, "size": len(body), "oid": tag(body)} for name, body in files.items()]
            described = {"id": "/".join(parts[:2]), "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            listing = json.dumps(tree if "tree" in parts[2:3] else described).encode()
            body = files["/".join(parts[4:])] if "resolve" in parts[2:3] else listing
            self.send_response(200)
            for key, value in {"X-Repo-Commit": COMMIT, "ETag": f'"{tag(body)}"', "Content-Length": len(body)}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def tag(body):
        return hashlib.sha1(body).hexdigest()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield repositories
        server.shutdown()


def test_every_command_opens_a_name_on_the_hub(hub):
    hub["someone/shapes"] = published("compcos")
    name, run = "hf-hub:someone/shapes", RunFolder(finished_run("compcos"))
    assert czsl.load(name).results == run.results()
    evaluate.main([f"checkpoint={name}@main", f"dataset.root={miniature_dataset()}", "output_dir=again"])
    assert RunFolder(Path("again")).results() == run.results()
    predict.main([f"checkpoint={name}", f"images={photos()[0]}", "output_dir=tags"])
    retrieve.main([f"checkpoint={name}", "text=red square", f"dataset.root={miniature_dataset()}", "output_dir=found"])
    report.main([f"runs={name}", "html=false", "output_dir=report"])
    assert float(csv_rows(Path("report"))[0]["train_minutes"]) == run.train_minutes()
    train.main(arguments("model=compcos", f"init_from={name}", "output_dir=further"))
    assert RunFolder(Path("further")).provenance()["init_from"]["not_taken"] == []
    export.main([f"checkpoint={name}", "format=hub", "output_dir=copy"])
    assert Path("copy/model.safetensors").read_bytes() == (published("compcos") / "model.safetensors").read_bytes()


def test_a_wrong_name_on_the_hub(hub):
    hub["someone/other"] = write_files(Path("other"), {"model.safetensors": b"another library's"})
    for name, message in ("nothing", "Cannot fetch hf-hub:someone/nothing"), ("other", "not a model that czsl export"):
        with pytest.raises(czsl.CzslError, match=message):
            czsl.load(f"hf-hub:someone/{name}")


OWN_CODE = {
    "lab/__init__.py": b"",
    "lab/model.py": b"from czsl.models.compcos import CompCos\nfrom .sub import helper\nclass Mine(CompCos): ...\n",
    "lab/sub/helper.py": b"import numpy, beside\n",
    "beside.py": b"open('imported', 'w')\n",
    "lab/unused.py": b"",
}


def test_a_users_model_travels_with_its_source_which_needs_trust(hub, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "beside")]:
            del sys.modules[name]

    monkeypatch.syspath_prepend(write_files(Path("code").absolute(), OWN_CODE))
    train.main(small("model._target_=lab.model.Mine", "trainer.epochs=1", "output_dir=run"))
    export.main(["checkpoint=run", "format=hub", "output_dir=out"])
    expected = czsl.Predictor("run").predict(photos())
    assert {name for name in read_files(Path("out")) if name.endswith(".py")} == OWN_CODE.keys() - {"lab/unused.py"}

    shutil.rmtree("code")
    hub["someone/mine"] = Path("out").absolute()
    for place in "out", "hf-hub:someone/mine":
        forget()
        Path("imported").unlink()
        monkeypatch.setattr(sys, "path", [path for path in sys.path if not path.startswith(str(Path.cwd()))])
        with pytest.raises(czsl.CzslError, match="trust_code=true"):
            czsl.Predictor(place)
        assert not Path("imported").exists()
        assert czsl.Predictor(place, trust_code=True).predict(photos()) == expected
    forget()


def test_damage_a_newer_format_and_an_edited_card_are_refused():
    folder = shutil.copytree(published("csp"), Path("out"))
    (folder / "README.md").write_text("My own words")
    with pytest.raises(SystemExit, match=r"holds README\.md"):
        export.main([f"checkpoint={finished_run('csp')}", "format=hub", "output_dir=out"])
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(czsl.CzslError, match="checksum does not match"):
        czsl.load(folder)
    description = folder / "checkpoint.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 2}))
    with pytest.raises(czsl.CzslError, match="Upgrade czsl"):
        czsl.load(folder)


def test_pickled_backbone_weights_and_an_unfinished_run_are_not_published():
    from safetensors.torch import load_file

    clip = shutil.copytree(miniature_clip().removeprefix("local-dir:"), Path("clip"))
    torch.save(load_file(clip / "open_clip_model.safetensors"), clip / "open_clip_pytorch_model.bin")
    (clip / "open_clip_model.safetensors").unlink()
    run = RunFolder(finished_run("csp"))
    with pytest.raises(SystemExit, match="pickled weights"):
        export.main([f"checkpoint={run.path}", "format=hub", "backbone.name=local-dir:clip"])
    with pytest.raises(SystemExit, match="finished run"):
        export.main([f"checkpoint={run.last_checkpoint}", "format=hub"])


@pytest.mark.parametrize("stored", sorted(REPOSITORY.glob("tests/fixtures/published_*")), ids=lambda path: path.name)
def test_a_folder_of_each_version_gives_the_scores_of_its_run(stored):
    source = REPOSITORY / "tests/fixtures/format_3"
    assert yaml.safe_load((stored / "config.yaml").read_text())["model"]["_target_"].endswith("Rapr")
    for world, expected in json.loads((source / "scores.json").read_text())[MODELS[0]].items():
        close = [pytest.approx(image, rel=5e-3, abs=5e-3) for image in expected]
        assert scores_of(stored, source / "dataset", world) == close
