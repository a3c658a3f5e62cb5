import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from czsl import Predictor, predict
from czsl.data.dataset import Samples
from czsl.evaluation.familiarity import MOST_IMAGES, SHRINKAGE, Familiarity, sample_rows
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run
from tests.inference.support import image_file, predictor, stored_predictions


def clouds(objects, seed=0):
    """Tokens [N, 1, 24] around a centre for each object."""
    centres = 3 * np.random.default_rng(7).standard_normal((9, 24))
    noise = np.random.default_rng(seed).standard_normal((len(objects), 24))
    return torch.tensor(centres[objects] + noise, dtype=torch.float32)[:, None]


def noise():
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))


def fitted(count):
    objects = np.arange(count) % 4
    return Familiarity.fit(clouds(objects)[:, 0], objects), objects


def test_the_parts_are_the_relative_mahalanobis_distance_and_the_residual():
    known, objects = fitted(200)
    training, queries = clouds(objects)[:, 0].double().numpy(), clouds(np.arange(9), seed=1)
    components = known.components.double().numpy()
    standard = (queries[:, 0].numpy() - training.mean(axis=0)) / known.deviation.numpy()
    points = (training - training.mean(axis=0)) / known.deviation.numpy() @ components
    centres = np.stack([points[objects == obj].mean(axis=0) for obj in range(4)])
    spread = points - centres[objects]
    ridge = (SHRINKAGE * np.mean(spread**2) + 1e-3) * np.eye(points.shape[1])

    def mahalanobis(vector, sample):
        return vector @ np.linalg.solve(sample.T @ sample / len(sample) + ridge, vector)

    expected = [
        [mahalanobis(x, points) - min(mahalanobis(x - centre, spread) for centre in centres), x @ x - row @ row]
        for x, row in zip(standard @ components, standard, strict=True)
    ]
    np.testing.assert_allclose(known.parts(queries), expected, rtol=1e-3, atol=1e-2)


def test_the_threshold_keeps_95_percent_of_known_images_and_no_other_object():
    known, _ = fitted(400)
    known = known.calibrated(known.parts(clouds(np.arange(1000) % 4, seed=1)))
    kept = known.of(clouds(np.arange(2000) % 4, seed=2)) >= known.threshold
    assert kept.float().mean().item() == pytest.approx(0.95, abs=0.02)
    assert (known.of(clouds(4 + np.arange(200) % 5, seed=3)) < known.threshold).all()


def test_what_is_stored_and_read_does_not_grow_with_the_images():
    sizes = [[torch.as_tensor(value).shape for value in fitted(count)[0].to_dict().values()] for count in (100, 3000)]
    assert sizes[0] == sizes[1]
    pairs = np.stack([np.arange(50_000) % 7, np.minimum(np.arange(50_000) % 1000, 5)], axis=1)
    rows = sample_rows(Samples([""] * len(pairs), [""] * len(pairs), pairs), is_trained=True)
    assert len(rows) <= MOST_IMAGES
    assert set(pairs[rows, 1]) == set(range(6))


def test_identical_training_images_give_finite_scores():
    known = Familiarity.fit(torch.ones(3, 8), np.zeros(3, int))
    known = known.calibrated(known.parts(torch.ones(2, 1, 8)))
    same, other = known.of(torch.stack([torch.ones(1, 8), torch.zeros(1, 8)])).tolist()
    assert same >= known.threshold > other > -np.inf


@pytest.mark.parametrize("model", ["compcos", "rapr", "clip_zero_shot"])
def test_predictions_flag_what_the_run_flagged_and_a_picture_of_noise(model):
    stored = stored_predictions(model)
    ranked = predictor(model).predict(map(image_file, stored["images"]), topk=2)
    assert [[found.familiar for found in own] for own in ranked] == [[flag] * 2 for flag in stored["familiar"]]
    assert stored["familiar"].mean() > 0.75
    assert predictor(model).predict(noise())[0].familiar is False


def test_the_command_writes_and_counts_unfamiliar_images(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    stored = stored_predictions("compcos")
    shutil.copy(image_file(stored["images"][stored["familiar"]][0]), tmp_path / "in/a.png")
    noise().save(tmp_path / "in/b.png")
    predict.main([f"checkpoint={finished_run('compcos')}", f"images={tmp_path}/in", "topk=1", "output_dir=out"])
    with open("out/predictions.csv") as file:
        usual, odd = csv.DictReader(file)
    assert (usual["familiar"], odd["familiar"]) == ("true", "false")
    assert float(usual["familiarity"]) > float(odd["familiarity"])
    assert "b.png  (unlike the training images)" in capsys.readouterr().out


def test_an_earlier_checkpoint_leaves_it_empty_and_says_how_to_add_it(tmp_path, caplog):
    run = RunFolder(shutil.copytree(finished_run("compcos"), tmp_path / "run"))
    replace(Checkpoint.read(run.best_checkpoint), familiarity=None).write(run.best_checkpoint)
    (best,) = Predictor(run.path).predict(Image.new("RGB", (32, 32)), topk=1)
    assert (best.familiarity, best.familiar) == (None, None)
    assert "czsl train resume=" in caplog.text
