import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from czsl import CzslError, Predictor
from czsl.config.composition import with_changes
from czsl.data.images import BadImage
from czsl.inference.predictor import PairRanker, read_pixels
from czsl.inference.retrieval import Retriever
from czsl.models.fusion import Fusion
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from tests.helpers import MODELS, REPOSITORY, finished_run, miniature_clip
from tests.inference.support import (
    image_file,
    names_in,
    plain_embeddings,
    predictor,
    stored_predictions,
    without_dataset,
)

FILES = ("red_star/000.jpg", "blue_ring/001.jpg", "striped_cross/002.jpg")


@pytest.mark.parametrize("model", MODELS)
def test_top_pair_is_the_evaluators_in_both_worlds_without_the_dataset(model, tmp_path):
    run, stored = without_dataset(model, tmp_path / "run"), stored_predictions(model)
    files = list(map(image_file, stored["images"]))
    for world, split in ("closed", "test"), ("open", None):
        ranked = Predictor(run, world=world, split=split, device="cpu").predict(files, topk=1)
        expected = [(stored["attributes"][a], stored["objects"][o]) for a, o in stored[world]]
        assert [(best.attribute, best.object) for (best,) in ranked] == expected
    assert not (run / "gone").exists()


def plain_scores(model, files, pairs, fusion):
    """[N, P], by the table in the docstring of Fusion."""
    embeddings, tables, terms = plain_embeddings(model, files), model.label_tables(pairs), {}
    for path, vectors in embeddings.items():
        logits = fusion["scale"] * vectors @ tables.get(path).numpy().T
        terms[path] = softmax(logits, axis=1) if fusion["rule"] == "probability" else logits
    scores = fusion["pair_weight"] * terms.get("pair", 0)
    if "attribute" in terms:
        combine = np.add if fusion["rule"] == "sum" else np.multiply
        both = combine(terms["attribute"][:, pairs[:, 0]], terms["object"][:, pairs[:, 1]])
        scores = scores + fusion["primitive_weight"] * both
    return scores


@pytest.mark.parametrize("model", MODELS)
def test_scores_are_the_plain_formulas_plus_the_validated_bias(model):
    labeller, stored, files = predictor(model), stored_predictions(model), list(map(image_file, FILES))
    calibration = RunFolder(finished_run(model)).results()["val"]["open"]["calibration"]
    pairs, seen = np.argwhere(np.ones((6, 6))), stored["train_images"].ravel() > 0
    scores = plain_scores(labeller.loaded.model, files, pairs, calibration["fusion"]) + calibration["bias"] * ~seen
    names = list(itertools.product(stored["attributes"], stored["objects"]))

    for ranked, expected in zip(labeller.predict(files, topk=100), scores, strict=True):
        columns = [names.index((found.attribute, found.object)) for found in ranked]
        assert sorted(columns) == list(range(36))
        assert [found.score for found in ranked] == pytest.approx(np.sort(expected)[::-1], abs=1e-3)
        assert [found.score for found in ranked] == pytest.approx(expected[columns], abs=1e-3)
        assert [found.seen for found in ranked] == seen[columns].tolist()


def test_by_default_a_pair_that_the_dataset_lacks_can_be_named_unless_that_is_a_benchmark(tmp_path):
    stored = Checkpoint.read(REPOSITORY / "tests/fixtures/format_2/compcos.pt")  # 8 of its 9 pairs are listed

    def ranked(options=(), **changes):
        replace(stored, **changes).write(tmp_path / "model.pt")
        labeller = Predictor(tmp_path / "model.pt", backbone=miniature_clip(), device="cpu", **dict(options))
        return {names_in(found): found.probability for found in labeller.predict(image_file(FILES[0]), topk=9)}

    assert ranked()["blue", "middle"] > 0
    assert ranked() == ranked({"world": "open"})
    assert len(ranked(calibration={"closed": stored.calibration["closed"]})) == 9, "as while the run goes on"
    benchmark = with_changes(stored.config, {"dataset.published": {"attributes": 3, "objects": 3, "seen_pairs": 6}})
    assert ranked(config=benchmark) == ranked({"world": "closed"})
    assert len(ranked(config=with_changes(benchmark, {"dataset.published.objects": 12}))) == 9, (
        "other data in its place"
    )
    assert [len(ranked(options)) for options in ({"world": "closed"}, {"split": "test"})] == [8, 7]
    retriever = Retriever(tmp_path / "model.pt", {"backbone.name": miniature_clip(), "device": "cpu"})
    _, (pairs,) = retriever.by_image(image_file(FILES[0]), None, "train", 9, "auto", None)
    assert len(pairs.best_first) == 9


def test_a_pil_image_is_labelled_like_its_file():
    labeller, file = predictor("ade"), image_file(FILES[0])
    with Image.open(file) as image:
        assert labeller.predict(image) == labeller.predict(file) == labeller.predict([str(file)])[0]
    assert labeller.predict([]) == []


def test_bytes_and_open_files_are_labelled_like_their_file(tmp_path):
    labeller, file = predictor("ade"), tmp_path / "large.jpg"
    Image.open(image_file(FILES[0])).resize((1100, 1100)).save(file)  # which is decoded at half its size

    def closed_once_taken():
        for _ in range(2):
            with file.open("rb") as opened:
                yield opened

    assert (
        labeller.predict(file.read_bytes()) == labeller.predict(io.BytesIO(file.read_bytes())) == labeller.predict(file)
    )
    assert labeller.predict(closed_once_taken()) == labeller.predict([file.read_bytes(), file])
    with pytest.raises(BadImage, match="in memory: it is not an image"):
        labeller.predict(b"<html>")
    with file.open() as as_text, pytest.raises(CzslError, match="opened with 'rb'"):
        labeller.predict(as_text)


def test_a_list_of_pairs_replaces_the_world_and_its_filter(tmp_path):
    (tmp_path / "pairs.txt").write_text("Red Star\nblue,circle\nred star\n")
    # Both are unseen, so the feasibility filter could remove them.
    for pairs in tmp_path / "pairs.txt", [("red", "star"), ("Blue", "circle")]:
        ranked = Predictor(finished_run("rapr"), world="open", pairs=pairs, device="cpu").predict(image_file(FILES[0]))
        assert sorted(names_in(found) for found in ranked) == [("blue", "circle"), ("red", "star")]


def test_a_list_of_pairs_keeps_the_worlds_probabilities():
    loaded, world = predictor("ade").loaded, np.argwhere(np.ones((6, 6)))
    calibration = replace(predictor("ade").rankers[0].calibration, fusion=Fusion("probability", 20, 1, 0.5))
    pixels = read_pixels(loaded, image_file(FILES[0]))[None]
    tokens = loaded.tokens(pixels)
    (whole,) = PairRanker(loaded, "closed", world, calibration).rank(tokens, 36)
    ranker = PairRanker(loaded, "closed", world[3:], calibration, listed=world[:6])  # the first three add to this world
    (listed,) = ranker.rank(tokens, 36)
    expected = [found for found in whole if found.attribute == loaded.model.vocabulary.attributes[0]]
    assert [names_in(found) for found in listed] == [names_in(found) for found in expected]
    assert [found.score for found in listed] == pytest.approx([found.score for found in expected], abs=1e-5)
    assert "infeasible" not in ranker.describe()


def test_streaming_reads_one_batch_ahead_and_reports_bad_images_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr("czsl.inference.predictor.BATCH_IMAGES", 3)
    good, bad, drawn = image_file(FILES[0]), tmp_path / "missing.jpg", itertools.count()
    endless = (bad if number in (1, 3, 4, 5) else good for number in drawn)
    outcomes = [outcome for _, outcome in itertools.islice(predictor("ade").stream(endless), 7)]
    assert [isinstance(outcome, BadImage) for outcome in outcomes] == [False, True, False, True, True, True, False]
    assert next(drawn) == 9


def test_a_checkpoint_without_the_worlds_calibration_needs_a_bias():
    last = RunFolder(finished_run("compcos")).last_checkpoint
    with pytest.raises(CzslError, match=r"no calibration for the open world.*world=closed"):
        Predictor(last, world="open", device="cpu")
    ranked = Predictor(last, world="open", bias=50, device="cpu").predict(image_file(FILES[0]), topk=13)
    assert [found.seen for found in ranked] == [False] * 12 + [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world": "wide"}, "closed or open"),
        ({"world": "open", "split": "test"}, "narrows the closed world"),
        ({"bias": float("nan")}, "finite"),
        ({"pairs": []}, "is empty"),
        ({"pairs": ["red star"]}, r"as \(attribute, object\)"),
        ({"pairs": [("red", "stra")]}, "no object 'stra'. The nearest are: star"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(CzslError, match=message):
        Predictor(finished_run("compcos"), **options)


def test_bad_arguments_of_predict_are_refused(tmp_path):
    with pytest.raises(CzslError, match=r"missing\.jpg: it is missing"):
        predictor("ade").predict(tmp_path / "missing.jpg")
    with pytest.raises(CzslError, match=r"it is a folder\. Give the image files in it"):
        predictor("ade").predict(tmp_path)
    with pytest.raises(CzslError, match="Give a path or a PIL image"):
        predictor("ade").predict(np.zeros((8, 8, 3)))
    with pytest.raises(CzslError, match="topk must be at least 1"):
        predictor("ade").predict(image_file(FILES[0]), topk=0)
