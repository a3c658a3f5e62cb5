from pathlib import Path

import numpy as np
import pytest

from czsl import Predictor, report, train
from czsl.reporting.tables.tagging import acceptance
from czsl.runs.folder import RunFolder
from tests.helpers import arguments, miniature_dataset
from tests.inference.support import image_file, pair_of


@pytest.mark.parametrize(
    ("probabilities", "right", "expected"),
    [
        ([0.9, 0.8, 0.7, 0.6], [1, 1, 0, 1], (50, 80)),
        ([0.9, 0.8, 0.8, 0.6], [1, 1, 0, 1], (25, 90)),  # no threshold parts equal probabilities
        ([0.9, 0.8], [0, 1], (0, None)),
        (np.linspace(1, 0.05, 20), [0] + [1] * 9 + [0] * 10, (50, 55)),
    ],
)
def test_the_accepted_share_by_hand(probabilities, right, expected):
    assert acceptance(np.array(probabilities), np.array(right, bool)) == pytest.approx(expected)


def test_the_first_table_has_the_typed_experiment_and_what_predict_gets_right():
    given = "+experiment=compcos_custom", f"dataset.root={miniature_dataset()}", "trainer.lr=3e-3", "output_dir=run"
    train.main(arguments(*given))
    report.main(["runs=run", "html=false"])
    names = RunFolder(Path("run")).test_predictions()["images"]
    best = [found for (found,) in Predictor("run").predict(map(image_file, names), topk=1)]
    right = np.array([(found.attribute, found.object) for found in best]) == np.array(list(map(pair_of, names)))

    title, table, *_ = (text := Path("run/comparison.md").read_text()).split("\n\n")
    name, *cells = (cell.strip() for cell in table.splitlines()[2].strip("|").split("|"))
    assert "What czsl predict delivers" in title
    assert name.replace("\\", "") == "compcos_custom"
    assert list(map(float, cells[:3])) == pytest.approx(100 * np.mean([right.all(axis=1), *right.T], axis=1), abs=0.051)
    assert "harmonic mean" in text
