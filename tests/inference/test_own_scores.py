"""Searches with a model that has its own scoring, and models whose weights or scores are not numbers."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import czsl
from czsl import CzslError, evaluate, predict, retrieve
from czsl.inference.retrieval import Retriever
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run
from tests.inference.support import image_file, stored_predictions


@pytest.mark.parametrize("model", ["cge", "kg_sp"])
def test_a_text_ranks_by_the_models_own_score(model):
    retriever, stored = Retriever(finished_run(model), {"device": "cpu"}), stored_predictions(model)
    red, star = stored["attributes"].tolist().index("red"), stored["objects"].tolist().index("star")
    grid = czsl.load(finished_run(model)).scores("test", "open")["scores"].reshape(-1, 6, 6)

    def assert_ranked_by(text, scores):
        (found,) = retriever.by_text(text, "test", 48)
        expected = dict(zip(stored["images"].tolist(), scores, strict=True))
        assert {match.image: match.score for match in found.best_first} == pytest.approx(expected, abs=1e-4)
        assert (np.diff([match.score for match in found.best_first]) <= 0).all()

    assert_ranked_by("red star", grid[:, red, star])
    if model == "kg_sp":  # its scores are products of two probabilities
        assert_ranked_by("star", grid[:, :, star].sum(axis=1))
    else:
        with pytest.raises(CzslError, match="only whole pairs"):
            retriever.by_text("star", "test", 4)


@pytest.mark.parametrize(("value", "message"), [(torch.nan, "weights are NaN"), (1e38, "scores are NaN")])
def test_no_command_ranks_by_nan(value, message, tmp_path, capsys):
    run = RunFolder(shutil.copytree(finished_run("compcos"), tmp_path / "run"))
    stored = Checkpoint.read(run.best_checkpoint)
    weights = {name: torch.full_like(tensor, value) for name, tensor in stored.model.items()}
    replace(stored, model=weights).write(run.best_checkpoint)
    image = image_file("red_star/000.jpg")
    for command, arguments in [
        (retrieve, ["text=red star"]),
        (retrieve, [f"image={image}"]),
        (predict, [f"images={image}"]),
        (evaluate, []),
    ]:
        with pytest.raises(SystemExit, match=message):
            command.main([f"checkpoint={run.path}", f"output_dir={tmp_path / 'out'}", "device=cpu", *arguments])
    assert capsys.readouterr().out == ""
    with pytest.raises(CzslError, match=message):
        czsl.load(run.path).scores()
