"""`backbone=features`, against the backbone that the features came from."""

import shutil
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import czsl
from czsl import evaluate, predict, report, retrieve, train
from czsl.backbones.clip import ClipBackbone
from czsl.data.features import FeatureFile
from czsl.data.pixels import Pixels
from czsl.runs.folder import RunFolder
from tests.helpers import miniature_clip, miniature_dataset
from tests.models.support import dataset
from tests.reporting.support import csv_rows


@cache
def exported():
    """The names and the tokens [N, 17, 32] of the miniature dataset, in an order of their own."""
    files = dataset().names_by_file()
    backbone = ClipBackbone(name=miniature_clip())
    order = np.random.default_rng(0).permutation(len(files))
    tokens = backbone.encode(backbone.normalise(Pixels(list(files), backbone.preprocessing).read(order)))
    return np.array(list(files.values()))[order], tokens.numpy()


def train_on(file, *overrides, root=None):
    """With the settings of `finished_run`."""
    given = ["backbone=features", f"backbone.file={file}", f"dataset.root={root or miniature_dataset()}"]
    given += ["trainer.epochs=2", "trainer.lr=3e-3", "trainer.batch_size=32", "device=cpu"]
    train.main([*given, *(overrides or ["model=compcos", "labels.vectors=random"]), "output_dir=run"])
    return RunFolder(Path("run"))


def save(path="features.npz", rows=slice(None), change=lambda features: features):
    names, tokens = exported()
    np.savez(path, images=names[rows], features=change(tokens[rows, 0].copy()))
    return path


def test_features_give_the_results_of_their_images_in_the_same_table():
    on_features = train_on(save())
    given = {"backbone": "clip", "backbone.name": miniature_clip(), "dataset.root": miniature_dataset()}
    given |= {"trainer.epochs": 2, "trainer.lr": 3e-3, "trainer.batch_size": 32, "labels.vectors": "random"}
    on_images = czsl.fit("compcos", given)
    assert on_features.results() == on_images.results
    report.main([f"runs=[run,{on_images.folder}]", f"baseline={on_images.folder}", "html=false", "output_dir=out"])
    assert {(row["auc_diff"], row["dataset"]) for row in csv_rows(Path("out"))} == {("0.0", "custom")}


def test_patches_serve_without_the_photos_in_every_command_that_needs_no_pixels():
    root = shutil.copytree(miniature_dataset(), "data", ignore=shutil.ignore_patterns("red_*"))
    names, tokens = exported()
    np.savez("features.npz", images=names, features=tokens)
    run = train_on("features.npz", "model=ade", "labels.vectors=random", "cache_memory_gb=0", root=root)
    Path("features.npz").rename("moved.npz")
    evaluate.main(["checkpoint=run", "backbone.file=moved.npz", "output_dir=again"])
    assert RunFolder(Path("again")).results() == run.results()
    retrieve.main(["checkpoint=run", "backbone.file=moved.npz", "text=red", "output_dir=found"])
    report.main(
        [
            "runs=run",
            "backbone.file=moved.npz",
            "compare=ade",
            f"images={run.test_predictions()['images'][0]}",
            "detailed=0",
        ]
    )
    assert "Left out" not in Path("run/report.html").read_text()
    Path("moved.npz").rename("features.npz")
    with pytest.raises(SystemExit, match="cannot read images"):
        predict.main(["checkpoint=run", "images=data/images"])


def as_t7(path, names, features, **options):
    torch.save({"features": torch.from_numpy(features), "files": names.tolist()}, path, **options)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npz", lambda path, names, values: np.savez_compressed(path, images=names, features=values)),
        ("a.npz", lambda path, names, values: np.savez(path, features=values.astype(">f8"), images=names.astype("S"))),
        ("a.npz", lambda path, names, values: np.savez(path, images=names, features=np.asfortranarray(values))),
        ("a.t7", lambda path, names, values: as_t7(path, np.char.replace(names, "/", "\\"), values)),
        ("a.t7", lambda *arguments: as_t7(*arguments, _use_new_zipfile_serialization=False)),
    ],
)
def test_each_way_to_save_them_reads_alike(name, write):
    names, tokens = exported()
    write(name, names, tokens)
    np.testing.assert_array_equal(FeatureFile(Path(name)).tokens(names[::-7]), tokens[::-7].astype(np.float16))


def test_a_bare_grid_gets_its_mean_as_the_global_token():
    np.savez("grid.npz", images=["a"], features=[[[1.0], [2.0], [3.0], [6.0]]])
    file = FeatureFile(Path("grid.npz"))
    assert (file.tokens(["a"]).ravel().tolist(), file.tokens(["a"], False).tolist()) == ([3, 1, 2, 3, 6], [[[3]]])


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_the_file_is_never_held_in_memory(write, monkeypatch):
    monkeypatch.setattr("czsl.data.features.CHUNK_NUMBERS", 2**15)
    names = [str(number) for number in range(500)]
    write("large.npz", images=names, features=np.ones((500, 5, 1000), np.float32))
    tracemalloc.start()
    inspection = FeatureFile(Path("large.npz")).inspect(dict(zip(names, names, strict=True)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(inspection.digests), peak < 2_000_000) == (500, True)


def with_value(value):
    def change(features):
        features[0, 3] = value
        return features

    return change


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": slice(1, None)}, "FIRST .no such name"),
        ({"change": with_value(np.nan)}, "FIRST .a value is NaN"),
        ({"change": with_value(1e6)}, "FIRST .a value is NaN, infinite, or beyond"),
        ({"change": lambda features: features * 1e-9}, "too near 0"),
        ({"change": lambda features: features[1:]}, r"192 names, .* not float32 \[191, 32\]"),
        ({"change": lambda features: features[np.zeros(192, int)]}, "Identical images in two splits"),
        ({"change": lambda features: features.astype(object)}, "more than plain arrays"),
    ],
)
def test_a_bad_file_is_refused(options, message):
    with pytest.raises(SystemExit, match=message.replace("FIRST", exported()[0][0])):
        train_on(save(**options))


def test_a_t7_file_runs_no_code():
    class Touches:
        def __reduce__(self):
            return Path("ran").touch, ()

    torch.save({"features": torch.zeros(1, 2), "files": Touches()}, "code.t7")
    with pytest.raises(SystemExit, match=r"Cannot read .*code\.t7"):
        train_on("code.t7")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=csp", "compares CLIP's image embedding"),
        ("model=ade labels.vectors=random", "square grid of patches"),
        ("model=rapr labels=word_tables labels.vectors=random", "no pixels to augment"),
    ],
)
def test_a_model_that_needs_more_is_refused(overrides, message):
    with pytest.raises(SystemExit, match=message):
        train_on(save(), *overrides.split())


def test_another_networks_features_are_refused_and_a_changed_file_is_not_resumed():
    train_on(save())
    with pytest.raises(SystemExit, match=r"not the backbone .* Set backbone\.file"):
        evaluate.main(["checkpoint=run", f"backbone.file={save('other.npz', change=np.negative)}"])
    save(change=with_value(0.5))
    with pytest.raises(SystemExit, match=r"backbone\.file have changed"):
        train.main(["resume=run", "trainer.epochs=3"])
