import csv
import io
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from czsl import Predictor, export
from czsl.data.images import load_image
from czsl.deployment import onnx_model, onnx_predict
from czsl.utils.output import as_cell
from tests.helpers import REPOSITORY, finished_run, miniature_dataset, scratch
from tests.kinds import kinds_dataset, kinds_run

# Runs predict.py as if nothing but its three libraries were installed.
BARE = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'czsl', 'onnx', 'torchvision', 'scipy']));"
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)


@cache
def exported(run):
    folder = scratch() / "onnx" / run.name
    for kind in "hub", "onnx":
        export.main([f"checkpoint={run}", f"format={kind}", f"output_dir={folder}"])
    assert (folder / "model.safetensors").is_file()
    return folder


def tagged(folder, photos):
    done = subprocess.run([sys.executable, "-c", BARE, folder / "predict.py", *photos], capture_output=True, text=True)
    return list(csv.DictReader(io.StringIO(done.stdout))), done


def assert_agrees(run, root):
    photos = sorted((root / "images").rglob("*.*g"))[::6]  # more than one batch
    rows, done = tagged(exported(run), photos)
    predictor = Predictor(run)
    expected = [(photo, best) for photo in photos for best in predictor.predict(photo, topk=1)]
    assert done.returncode == 0
    assert len(rows) == len(expected) > onnx_predict.BATCH_IMAGES
    for row, (photo, best) in zip(rows, expected, strict=True):
        names = row["image"], row["attribute"], row["object"], row["attribute_spelling"], row.get("kind")
        assert names == (str(photo), best.attribute, best.object, best.attribute_spelling, best.kind)
        assert float(row["probability"]) == pytest.approx(best.probability, abs=5e-3)
        assert float(row["familiarity"]) == pytest.approx(best.familiarity, abs=0.02, rel=0.01)
        assert row["familiar"] == str(best.familiar).lower()


def test_each_kind_is_tagged_as_by_the_predictor_without_pytorch():
    assert_agrees(kinds_run("compcos"), kinds_dataset())


@pytest.mark.parametrize("model", ["rapr", *(pytest.param(name, marks=pytest.mark.slow) for name in ("csp", "tandem"))])
def test_a_model_on_prompts_is_tagged_as_by_the_predictor(model):
    assert_agrees(finished_run(model), miniature_dataset())


def test_the_files_name_no_path_of_this_machine():
    content = (exported(kinds_run("compcos")) / "model.onnx").read_bytes()
    assert not [path for path in (scratch(), REPOSITORY, Path(sys.prefix)) if bytes(path) in content]


def test_an_unreadable_photo_is_named_and_the_others_are_tagged(tmp_path):
    (tmp_path / "bad.jpg").write_text("no image")
    good = next(kinds_dataset().rglob("*.png"))
    rows, done = tagged(exported(kinds_run("compcos")), [tmp_path / "bad.jpg", good])
    assert (done.returncode, {row["image"] for row in rows}) == (1, {str(good)})
    assert "bad.jpg" in done.stderr


def test_an_export_that_answers_otherwise_writes_nothing(monkeypatch):
    def wrong(predictor):
        found = about(predictor)
        return found | {"objects": found["objects"][1:] + found["objects"][:1]}

    about = onnx_model._about
    monkeypatch.setattr(onnx_model, "_about", wrong)
    with pytest.raises(SystemExit, match="does not answer as the run does"):
        export.main([f"checkpoint={finished_run('primitives')}", "format=onnx", "output_dir=out"])
    assert not Path("out/model.onnx").exists()


def test_a_model_without_fixed_tables_is_refused_by_name():
    with pytest.raises(SystemExit, match="model=symnet cannot be exported"):
        export.main([f"checkpoint={finished_run('symnet')}", "format=onnx", "output_dir=out"])


def saved(kind):
    random = np.random.default_rng(0)
    image, options = Image.fromarray(random.integers(256, size=(20, 30, 3), dtype=np.uint8)), {}
    if kind == "rotated":
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = 6
    elif kind == "profile":
        options["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    elif kind == "damaged profile":
        options["icc_profile"] = b"no profile"
    elif kind == "transparent":
        image.putalpha(Image.fromarray(random.integers(256, size=(20, 30), dtype=np.uint8)))
    elif kind == "16 bits":
        image = Image.fromarray(random.integers(65536, size=(20, 30), dtype=np.uint16))
    else:
        image = image.convert(kind)
    image.save(content := io.BytesIO(), "JPEG" if kind == "CMYK" else "PNG", **options)
    return content.getvalue()


@pytest.mark.parametrize("kind", ["rotated", "profile", "damaged profile", "transparent", "16 bits", "L", "P", "CMYK"])
def test_the_script_sees_a_photo_as_czsl_does(kind):
    seen = np.asarray(onnx_predict.as_seen(Image.open(io.BytesIO(saved(kind)))), int)
    assert np.abs(seen - np.asarray(load_image(saved(kind)))).max() <= 1


@pytest.mark.parametrize("text", ["=1+1.jpg", "007", "red", "-x", "@a", "'a", "1/2", "1e5", "true", "\uff1d1"])
def test_the_script_keeps_text_as_czsl_does(text):
    assert onnx_predict.as_cell(text) == as_cell(text)
