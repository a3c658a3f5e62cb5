"""A trained model on names and pairs that it was not trained with: init_from, another dataset, and new names."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import czsl
from czsl import CzslError, Predictor, evaluate
from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.scorer import Candidates, Scorer
from czsl.inference.retrieval import Retriever
from czsl.models.builder import ModelBuilder
from czsl.runs.checkpoint import Checkpoint
from czsl.runs.folder import RunFolder
from czsl.runs.vocabulary_resize import remap_weights, resize_vocabulary, with_pairs
from czsl.training.resume import resumed_settings
from czsl.training.run import TrainingRun, fit
from czsl.utils.device import Runtime
from tests.data.builders import write_dataset
from tests.helpers import finished_run, miniature_clip, scratch, settings_for, train
from tests.inference.support import image_file, names_in, plain_embeddings, predictor, stored_predictions
from tests.training.support import small_run

FILE = "red_star/000.jpg"
CPU = Runtime.choose("cpu", "fp32", 0)
# `amber` and `arrow` are new and sort first, so every index moves. `red star` is held out of the miniature dataset.
OTHER = {
    "train": ["amber ring", "red star", "blue arrow", "red ring", "blue star"],
    "val": ["amber star", "red star", "red ring", "blue star"],
    "test": ["red arrow", "red star", "red ring", "blue star", "blue ring"],
}


@cache
def other_dataset():
    labels = [(*pair.split(), split) for split, pairs in OTHER.items() for pair in pairs for _ in range(2)]
    return write_dataset(scratch() / "other-names", labels)


def stored(run):
    return Checkpoint.read(RunFolder(run).best_checkpoint)


def untrained(*overrides):
    """A new model on a square vocabulary, so that no size tells its two kinds of names apart, and its checkpoint."""
    grid = [(a, o) for a in ("blue", "green", "red") for o in ("cross", "ring", "star")]
    vocabulary = Vocabulary.from_names({"train": grid[::2] + grid[1:2], "val": grid[3:4], "test": grid[5:6]})
    builder = ModelBuilder(settings_for(*overrides))
    model, _ = builder.build_new(vocabulary)
    checkpoint = Checkpoint({}, vocabulary, "", {}, model.labels.width, None, 0, model.trained_state(), {})
    return model.eval(), checkpoint, builder


@torch.no_grad()
def dense_scores(model, pairs):
    scorer = Scorer(model.scoring("closed"), Candidates.of(pairs, model.vocabulary.seen), model.fusions()[:1], CPU)
    return scorer.dense(scorer.images(model.tokens(torch.arange(3 * 32 * 32).view(1, 3, 32, 32).byte())))


def test_rows_follow_their_names_and_pairs():
    _, checkpoint, builder = untrained("model=compcos", "model.negatives=open")
    checkpoint.model["margins"] = torch.arange(1.0, 10)
    names = [("amber", "star"), ("Red", "ring"), ("blue", "star")]
    model, _ = builder.build_new(Vocabulary.from_names(dict.fromkeys(("train", "val", "test"), names)))
    assert model.vocabulary.attributes == ("Red", "amber", "blue")

    remapped, old = remap_weights(checkpoint, model, builder), checkpoint.model
    expected = torch.stack([old["labels.attributes"][2], model.labels.attributes[1], old["labels.attributes"][0]])
    assert torch.equal(remapped.tensors["labels.attributes"], expected)
    assert torch.equal(remapped.tensors["labels.objects"], old["labels.objects"][1:])
    assert remapped.tensors["margins"].tolist() == [8, 9, 0, 0, 2, 3]
    assert remapped.is_new["labels.attributes"].all(dim=1).tolist() == [False, True, False]
    assert torch.equal(remapped.tensors["embedder.0.weight"], old["embedder.0.weight"])


@pytest.mark.slow
@pytest.mark.parametrize("name", czsl.list_models())
def test_every_model_takes_new_pairs_and_either_scores_or_refuses_new_names(name):
    model, checkpoint, builder = untrained(f"model={name}", *["model.retrieval=false"] * (name == "rapr"))
    own = checkpoint.vocabulary
    pairs = own.candidates("closed", "val", "test")
    same = resize_vocabulary(model, checkpoint, builder, with_pairs(own, [("red", "star")]), CPU).eval()
    torch.testing.assert_close(dense_scores(same, pairs), dense_scores(model, pairs))

    wider = with_pairs(own, [("amber", "arrow"), ("red", "ring")])
    learns_each_name = name in ("dfsp", "kg_sp", "protoprop", "symnet")
    if learns_each_name or builder.settings.labels.get("vectors") == "random":
        with pytest.raises(CzslError, match=r"not trained on \(amber, arrow\)"):
            resize_vocabulary(model, checkpoint, builder, wider, CPU)
    else:
        wide = resize_vocabulary(model, checkpoint, builder, wider, CPU).eval()
        assert dense_scores(wide, wider.candidates("open")).isfinite().all()


def test_random_vectors_and_a_classifier_row_per_name_are_refused():
    for overrides, cause in (
        (("model=compcos", "labels.vectors=random"), r"only a random one \(labels.attributes\)"),
        (("model=kg_sp",), r"weights of their own for each \(attribute_classifier.weight"),
    ):
        model, checkpoint, builder = untrained(*overrides)
        with pytest.raises(CzslError, match=cause):
            resize_vocabulary(model, checkpoint, builder, with_pairs(checkpoint.vocabulary, [("amber", "star")]), CPU)


def test_a_new_name_in_a_list_gets_its_prompt_and_a_mark():
    found = Predictor(finished_run("clip_zero_shot"), pairs=iter([("Amber", "star"), ("red", "star")]), bias=0)
    by_name = {best.attribute: best for best in found.predict(image_file(FILE))}
    assert [(by_name[name].new_names, by_name[name].seen) for name in ("amber", "red")] == [
        (("amber",), False),
        ((), False),
    ]
    model = predictor("clip_zero_shot").loaded.model
    prompt = model.backbone.text_tower.encode_sentences(["a photo of amber star"], 1)[0].detach()
    cosine = plain_embeddings(model, [image_file(FILE)])["pair"][0] @ (prompt / prompt.norm()).numpy()
    assert by_name["amber"].score == pytest.approx(model.backbone.logit_scale * cosine, abs=1e-3)


@pytest.mark.parametrize("model", ["rapr", "compcos"])
def test_a_new_name_leaves_the_scores_of_the_others(model):
    pairs = (("red", "star"), ("blue", "ring"), ("green", "cross"))
    alone, beside = (predictor(model, pairs=p).predict(image_file(FILE)) for p in (pairs, (*pairs, ("amber", "arrow"))))
    expected = {names_in(found): found.score for found in alone}
    assert {names_in(found): found.score for found in beside if not found.new_names} == pytest.approx(
        expected, abs=1e-4
    )


def test_a_likely_typo_is_no_new_name_unless_the_user_says_so():
    run = finished_run("csp")
    for pair in ("rde", "star"), ("red", "stars"), ("star", "red"):
        with pytest.raises(CzslError, match=r"(?s)The nearest are.*add new_names=true"):
            Predictor(run, pairs=[pair])
    assert Predictor(run, pairs=[("red", "stars")], new_names=True).vocabulary.objects[-1] == "stars"
    with pytest.raises(CzslError, match="knows no attribute 'amber'"):
        Predictor(run, pairs=[("amber", "star")], new_names=False)


def test_a_text_may_have_a_new_name():
    retriever = Retriever(finished_run("csp"), {"device": "cpu"})
    (found,) = retriever.by_text("pale amber star", "test", 3)
    assert found.title.endswith("'pale_amber star [new: pale_amber]'")
    assert [match.right for match in found.best_first] == [None] * 3
    with pytest.raises(CzslError, match="join the words"):
        retriever.by_text("very pale amber arrow", "test", 3)


@pytest.mark.parametrize("model", ["rapr", "compcos"])
def test_on_another_dataset_the_candidates_are_its_own_and_seen_is_what_was_trained_on(model, tmp_path, capsys):
    evaluate.main(
        [
            f"checkpoint={finished_run(model)}",
            f"dataset.root={other_dataset()}",
            f"output_dir={tmp_path}",
            "save_scores=true",
        ]
    )
    assert "New attributes, not in training: amber" in capsys.readouterr().out
    folder, own = RunFolder(tmp_path), stored_predictions(model)
    assert folder.results()["test"]["open"]["new_names"] == {"attribute": ["amber"], "object": ["arrow"]}
    found = folder.test_predictions()
    assert (found["attributes"].tolist(), found["attribute_is_new"].tolist()) == (["amber", "blue", "red"], [1, 0, 0])
    assert folder.config()["dataset"]["name"] == "custom_to_other-names"

    saved = np.load(tmp_path / "scores_test_closed.npz")
    pairs = [(str(found["attributes"][a]), str(found["objects"][o])) for a, o in saved["pairs"]]
    assert set(pairs) == {tuple(pair.split()) for pair in OTHER["train"] + OTHER["test"]}
    counts = {(own["attributes"][a], own["objects"][o]): n for (a, o), n in np.ndenumerate(own["train_images"])}
    assert found["train_images"][tuple(saved["pairs"].T)].tolist() == [counts.get(pair, 0) for pair in pairs]
    assert saved["seen"].tolist() == [counts.get(pair, 0) > 0 for pair in pairs]
    ranked = Predictor(finished_run(model), pairs=pairs, bias=0).predict(
        other_dataset() / "images" / found["images"][0], 9
    )
    assert {names_in(best): best.score for best in ranked} == pytest.approx(
        dict(zip(pairs, saved["scores"][0], strict=True)), abs=1e-3
    )


def test_a_dataset_with_no_name_in_common_has_only_unseen_accuracy(tmp_path):
    labels = [(a, o, split) for split in ("train", "val", "test") for a, o in (("wet", "dog"), ("dry", "cat"))]
    given = [f"checkpoint={finished_run('csp')}", f"dataset.root={write_dataset(tmp_path / 'pets', labels)}"]
    evaluate.main([*given, f"output_dir={tmp_path / 'out'}"])
    metrics = RunFolder(tmp_path / "out").results()["test"]["closed"]
    assert (metrics["auc"], metrics["seen_images"], metrics["unseen_images"]) == (None, 0, 2)


def test_init_from_takes_known_names_and_starts_new_ones_as_usual(tmp_path, caplog):
    given = "model=rapr", "backbone.lora_blocks=1", f"dataset.root={other_dataset()}", "trainer.epochs=0"
    train(tmp_path / "plain", *given)
    train(tmp_path / "new", *given, f"init_from={finished_run('rapr')}")
    old, plain, new = map(stored, (finished_run("rapr"), tmp_path / "plain", tmp_path / "new"))
    name = "labels.pair_tokens.attributes"
    known = old.model[name][[old.vocabulary.attributes.index(colour) for colour in ("blue", "red")]]
    assert torch.equal(new.model[name], torch.cat([plain.model[name][:1], known]))
    tuned = [name for name in old.model if name.startswith(("backbone.", "adapters."))]
    assert all(torch.equal(new.model[name], old.model[name]) for name in tuned)
    assert torch.equal(new.model["retrieval.object.pairs"], plain.model["retrieval.object.pairs"])

    origin = RunFolder(tmp_path / "new").provenance()["init_from"]
    assert (origin["run"], origin["epoch"]) == (str(finished_run("rapr")), old.epoch)
    assert origin["new_names"] == {"attribute": ["amber"], "object": ["arrow"]}
    assert "retrieval.object.embeddings" in origin["not_taken"]
    was_seen = old.vocabulary.seen[old.vocabulary.attributes.index("blue"), old.vocabulary.objects.index("ring")]
    assert origin["trained_on_held_out_pairs"] == ["blue ring"] * bool(was_seen)
    assert ("held out here" in caplog.text) == was_seen
    assert RunFolder(tmp_path / "new").results()["test"]["closed"].get("training_images_left_out", 0) == 2 * was_seen


def test_a_new_name_does_not_start_as_a_copy_of_an_old_one(tmp_path):
    given = "model=compcos", "labels.vectors=random", "trainer.epochs=0"
    train(tmp_path / "new", *given, f"dataset.root={other_dataset()}", f"init_from={small_run()}")
    for kind in "attributes", "objects":
        new, old = (stored(run).model[f"labels.{kind}"] for run in (tmp_path / "new", small_run()))
        everything = torch.cat([stored(small_run()).model[f"labels.{k}"] for k in ("attributes", "objects")])
        assert torch.cosine_similarity(new[:1], everything).abs().max() < 0.3
        assert (new[1:, None] == old).all(dim=2).any(dim=1).all()


def test_a_run_stopped_in_its_first_epoch_resumes_without_the_old_run(tmp_path, monkeypatch):
    old = shutil.copytree(finished_run("compcos"), tmp_path / "old")
    given = "model=compcos", f"dataset.root={other_dataset()}", f"init_from={old}"
    expected = train(tmp_path / "whole", *given)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingRun, "run_epoch", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(tmp_path / "stopped", *given)
    shutil.rmtree(old)
    assert fit(resumed_settings(tmp_path / "stopped", {}), resume=True).results() == expected
    assert sorted(path.name for path in (tmp_path / "stopped" / "checkpoints").iterdir()) == ["best.pt", "last.pt"]
    assert len(fit(resumed_settings(tmp_path / "stopped", {"trainer.epochs": 2}), resume=True).history()) == 2


def test_init_from_refuses_what_it_cannot_start_from(tmp_path):
    run = stored(finished_run("compcos"))
    replace(run, model={name: tensor * torch.nan for name, tensor in run.model.items()}).write(tmp_path / "nan.pt")
    for overrides, message in [
        ([f"init_from={tmp_path / 'gone'}"], "Check init_from="),
        ([f"init_from={finished_run('csp')}"], "no weights that fit"),
        ([f"init_from={tmp_path / 'nan.pt'}"], "weights are NaN"),
        ([f"init_from={finished_run('compcos')}", f"backbone.name={miniature_clip(1)}"], "is not the backbone"),
    ]:
        with pytest.raises(CzslError, match=message):
            train(tmp_path / "out", "model=compcos", *overrides)
        assert not (tmp_path / "out").exists()
