import shutil
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from czsl import CzslError
from czsl.inference.arguments import ImageFiles
from czsl.inference.retrieval import Retriever, database_neighbours
from czsl.models.base import Neighbours
from czsl.reporting.figures.inspection import attention_maps
from czsl.retrieve import main
from tests.helpers import MODELS, finished_run
from tests.inference.support import (
    image_file,
    names_in,
    pair_of,
    plain_embeddings,
    predictor,
    stored_predictions,
    without_dataset,
)


@cache
def retriever(model):
    return Retriever(finished_run(model), {"device": "cpu"})


def embedded_test_images(model):
    names = stored_predictions(model)["images"].tolist()
    return names, plain_embeddings(retriever(model).run.load_model().model, map(image_file, names))


def assert_nearest(matches, names, cosines):
    assert [match.score for match in matches.best_first] == pytest.approx(np.sort(cosines)[::-1][:4], abs=1e-3)
    for match in matches.best_first:
        assert match.score == pytest.approx(cosines[names.index(match.image)], abs=1e-3)
        assert match.pair == pair_of(match.image)


@pytest.mark.parametrize("model", MODELS)
def test_a_text_finds_the_images_nearest_to_its_embedding(model):
    names, embeddings = embedded_test_images(model)
    vocabulary = retriever(model).vocabulary
    red, star = vocabulary.attributes.index("red"), vocabulary.objects.index("star")
    tables = retriever(model).run.load_model().model.label_tables(np.array([[red, star]]))
    rows = {"pair": 0, "attribute": red, "object": star}
    cosines = {path: vectors @ tables.get(path)[rows[path]].numpy() for path, vectors in embeddings.items()}

    (found,) = retriever(model).by_text("Red star", "test", 4)
    assert_nearest(found, names, cosines["pair"] if "pair" in cosines else np.mean(list(cosines.values()), axis=0))
    if "object" in cosines:
        assert_nearest(*retriever(model).by_text("star", "test", 4), names, cosines["object"])
    else:
        with pytest.raises(CzslError, match="only whole pairs, not an object alone"):
            retriever(model).by_text("star", "test", 4)


@pytest.mark.parametrize(("text", "folder"), [("red star", "red_star/"), ("red", "red_"), ("star", "_star/")])
def test_a_match_is_right_if_it_has_all_that_the_text_names(text, folder):
    (found,) = retriever("ade").by_text(text, "test", 1000)
    assert len(found.best_first) == 48
    assert [match.right for match in found.best_first] == [folder in match.image for match in found.best_first]


@pytest.mark.parametrize("model", MODELS)
def test_an_image_finds_its_pairs_and_the_other_images_nearest_to_it(model):
    names, embeddings = embedded_test_images(model)
    truth, (pairs, *others) = retriever(model).by_image(image_file(names[0]), None, "test", 4, "auto", None)
    assert truth == pair_of(names[0])
    expected = [names_in(found) for found in predictor(model).predict(image_file(names[0]), 4)]
    assert [(match.pair, match.right) for match in pairs.best_first] == [(pair, pair == truth) for pair in expected]

    paths = {"attribute": slice(1), "object": slice(1, 2)} if "object" in embeddings else {"pair": slice(2)}
    assert len(others) == len(paths) + 2 * (model == "rapr")
    for matches, (path, shared) in zip(others, paths.items(), strict=False):
        assert_nearest(matches, names[1:], embeddings[path][1:] @ embeddings[path][0])
        assert all(match.right == (match.pair[shared] == truth[shared]) for match in matches.best_first)


def test_database_neighbours_need_no_dataset(tmp_path, caplog):
    moved, query = (
        Retriever(without_dataset("rapr", tmp_path / "run"), {"device": "cpu"}),
        image_file("red_star/000.jpg"),
    )
    _, (_, *found) = moved.by_image(query, "blue ring", "train", 1000, "closed", None)
    model = moved.run.load_model().model
    with torch.no_grad():
        expected = model.neighbours(model.tokens(model.backbone.preprocessing.pixels(Image.open(query))[None]))
    for matches, path, word in zip(found, ("attribute", "object"), ("blue_", "_ring"), strict=True):
        assert [match.image for match in matches.best_first] == expected[path].names[0]
        assert sum(match.score for match in matches.best_first) == pytest.approx(1)
        assert all(match.right == (word in match.image) and match.file is None for match in matches.best_first)
    assert "Left out: the nearest train images" in caplog.text
    with pytest.raises(CzslError, match="There is no dataset"):
        moved.by_text("red star", "test", 5)


def test_a_folder_of_unlabelled_images_can_be_searched(tmp_path, caplog):
    (tmp_path / "own").mkdir()
    for source, copy in ("red_star/000.jpg", "own/twin.jpg"), ("blue_ring/000.jpg", "own/other.jpg"):
        shutil.copy(image_file(source), tmp_path / copy)
    (tmp_path / "own" / "broken.jpg").touch()
    query = shutil.copy(
        image_file("red_star/000.jpg"), tmp_path / "000.jpg"
    )  # a dataset file's name, but not that file
    truth, (_, matches, _) = retriever("ade").by_image(query, None, ImageFiles.at(tmp_path / "own"), 5, "open", None)
    assert truth is None
    assert [(match.image, match.right) for match in matches.best_first] == [("twin.jpg", None), ("other.jpg", None)]
    assert "broken.jpg" in caplog.text


def test_a_dataset_root_that_was_given_must_hold_a_dataset(tmp_path):
    moved = Retriever(finished_run("ade"), {"device": "cpu", "dataset.root": tmp_path / "nowhere"})
    with pytest.raises(CzslError, match="no dataset in"):
        moved.by_image(image_file("red_star/000.jpg"), None, "train", 2, "closed", None)


PAIRS, WEIGHTS = torch.zeros(1, 2, 2, dtype=torch.long), torch.ones(1, 2)


@pytest.mark.parametrize(
    ("method", "returned"),
    [
        ("neighbours", None),
        ("neighbours", Neighbours([["a", "b"]], PAIRS, WEIGHTS)),
        ("neighbours", {"object": WEIGHTS}),
        ("neighbours", {"object": Neighbours(["a", "b"], PAIRS, WEIGHTS)}),
        ("neighbours", {"object": Neighbours([["a", "b"]], PAIRS[..., 0], WEIGHTS)}),
        ("neighbours", {"colour": Neighbours([["a", "b"]], PAIRS, WEIGHTS)}),
        ("attention", torch.ones(1, 4, 4)),
        ("attention", {"object": torch.ones(1, 16)}),
        ("attention", {"object": torch.ones(2, 4, 4)}),
        ("attention", {"object": np.ones((1, 4, 4))}),
    ],
)
def test_a_wrong_return_type_of_a_models_hook_is_named(monkeypatch, method, returned):
    loaded, tokens = retriever("ade").run.load_model(), torch.zeros(1, 17, 32)
    monkeypatch.setattr(type(loaded.model), method, lambda *_: returned)
    with pytest.raises(CzslError, match=rf"Ade\.{method} must return a dict from"):
        attention_maps(loaded, tokens) if method == "attention" else database_neighbours(loaded, tokens, None, 2, {})


def test_the_command_prints_the_matches_and_saves_a_sheet(tmp_path, capsys):
    main(
        [
            f"checkpoint={finished_run('rapr')}",
            f"image={image_file('red_star/000.jpg')}",
            f"output_dir={tmp_path}",
            "topk=2",
        ]
    )
    printed = capsys.readouterr().out
    _, found = retriever("rapr").by_image(image_file("red_star/000.jpg"), None, "train", 2, "closed", None)
    assert printed.startswith("True pair: red star")
    assert all(match.image in printed for matches in found[1:] for match in matches.best_first)
    assert printed.count(" wrong ") == sum(not match.right for matches in found for match in matches.best_first)
    assert Image.open(tmp_path / "matches.png").height > 6 * 150
    assert (tmp_path / "matches.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "matches.pdf").write_text("annotated")
    with pytest.raises(SystemExit, match=r"holds matches\.pdf,"):
        main(["checkpoint=never-opened", "text=red", f"output_dir={tmp_path}"])
    assert (tmp_path / "matches.pdf").read_text() == "annotated"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give either text="),
        (["text=red", "image=a.jpg"], "Give either text="),
        (["text=red", "label=red star"], "label would have no effect"),
        (["text=red", "world=closed", "bias=1"], "world, bias would have no effect"),
        (["text=red", "images=.", "dataset.root=x"], "dataset.root would have no effect"),
        (["image=a.jpg", "images=.", "cache_limit_gb=1"], "cache_limit_gb would have no effect"),
        (["image=a.jpg", "new_names=true"], "new_names would have no effect"),
        (["text=red", "split=val", "images=."], "Remove one"),
        (["image=a.jpg"], r"a\.jpg: it is missing"),
        (["image=."], "is a folder"),
        (["text=gren star"], "no attribute 'gren'. The nearest are: green"),
    ],
)
def test_mistakes_end_in_a_message(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main([f"checkpoint={finished_run('ade')}", *arguments])
