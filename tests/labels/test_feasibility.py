import numpy as np
import pytest
import torch

from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.evaluation.scorer import Candidates
from czsl.labels.feasibility import Feasibility, feasibility_scores, relatedness_scores
from czsl.labels.word_vectors import read_word_vectors
from tests.helpers import SHARED, needs_shared
from tests.plain import protocol


@pytest.mark.parametrize("seed", range(3))
def test_equals_the_definition(seed):
    rng = np.random.default_rng(seed)
    attributes, objects, seen = rng.normal(size=(5, 4)), rng.normal(size=(6, 4)), rng.random((5, 6)) < 0.4
    seen[0] = False  # an attribute without any companion
    scores = feasibility_scores(*map(torch.from_numpy, (attributes, objects, np.argwhere(seen))))
    np.testing.assert_allclose(scores, protocol.feasibility(attributes, objects, seen), atol=1e-6)


@pytest.mark.parametrize("measure", ["companions", "relatedness"])
def test_no_threshold_removes_a_pair_for_want_of_a_vector(measure):
    rng = np.random.default_rng(0)
    attributes, objects = rng.normal(size=(4, 8)), rng.normal(size=(4, 8))
    attributes[0] = objects[3] = 0
    seen = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1]], bool)
    unknown = ~(attributes.any(1)[:, None] & objects.any(1))
    if measure == "companions":
        scores = feasibility_scores(*map(torch.from_numpy, (attributes, objects, np.argwhere(seen)))).numpy()
        unknown[3] = True  # its only companion has no vector
        without = protocol.feasibility(attributes[1:], objects[:3], seen[1:, :3])
        np.testing.assert_allclose(scores[1:3, :3], without[:2], atol=1e-6)
    else:
        scores = relatedness_scores(*map(torch.from_numpy, (attributes, objects))).numpy()
    candidates = Candidates.of(np.argwhere(seen | ~seen), seen, scores, Feasibility(scores).thresholds(seen))
    kept_by_highest = candidates.pairs[: candidates.ends[1]]
    assert sorted(kept_by_highest.tolist()) == np.argwhere(seen | unknown).tolist()


@needs_shared
def test_matches_the_published_scores_of_mit_states(tmp_path):
    folder = SHARED / "data/splits/mit-states"
    lines = {split: (folder / f"{split}_pairs.txt").read_text().splitlines() for split in SPLITS}
    vocabulary = Vocabulary.from_names({split: [tuple(line.split()) for line in lines[split]] for split in SPLITS})
    names = [*vocabulary.attributes, *vocabulary.objects]
    vectors = torch.from_numpy(read_word_vectors(folder / "glove.300d.txt", names, {}, tmp_path))
    scores = feasibility_scores(*vectors.split([115, 245]), torch.from_numpy(vocabulary.pairs["train"]))
    np.testing.assert_allclose(scores, np.load(folder / "feasibility.npy"), atol=1e-3)
