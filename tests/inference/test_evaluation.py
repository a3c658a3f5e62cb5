"""An evaluation is of exactly what was asked for, and its folder holds one whole result."""

import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import czsl
from czsl import CzslError, evaluate, train
from czsl.reporting.tables import compare
from czsl.runs.folder import RunFolder
from tests.data.builders import read_files, write_files
from tests.evaluation.test_protocol import random_problem
from tests.helpers import finished_run
from tests.training.support import results, small, small_run


def glove(path, seed):
    vocabulary, rng = czsl.load(small_run())._stored.checkpoint.vocabulary, np.random.default_rng(seed)
    lines = (" ".join([name, *map(str, rng.normal(size=8))]) for name in (*vocabulary.attributes, *vocabulary.objects))
    Path(path).write_text("\n".join(lines) + "\n")
    return Path(path).absolute()


@pytest.mark.parametrize("name", ["config.yaml", "results.json", "scores_test_open.npz", "metrics.jsonl"])
def test_a_users_file_is_never_replaced(name):
    write_files(Path("mine"), {name: b"mine"})
    for command, arguments in (evaluate, [f"checkpoint={small_run()}"]), (train, small()):
        if (command, name) != (train, "scores_test_open.npz"):
            with pytest.raises(SystemExit, match="another output_dir"):
                command.main([*arguments, "output_dir=mine"])
    assert read_files(Path("mine")) == {name: b"mine"}


def test_scores_replace_only_their_own_unedited_results():
    np.savez("scores.npz", **random_problem(0))
    for _ in range(2):
        evaluate.main(["scores=scores.npz", "output_dir=out"])
    Path("out/results.json").write_text("edited")
    with pytest.raises(SystemExit, match="made or edited"):
        evaluate.main(["scores=scores.npz", "output_dir=out"])
    with pytest.raises(SystemExit, match="device applies to checkpoint="):
        evaluate.main(["scores=scores.npz", "device=cpu"])


def test_a_failed_evaluation_leaves_the_earlier_one_whole_and_a_new_one_replaces_all_of_it():
    evaluate.main([f"checkpoint={small_run()}", "output_dir=out", "save_scores=true"])
    other, before = [f"checkpoint={finished_run('compcos')}", "output_dir=out"], read_files(Path("out"))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(SystemExit, match="Cannot write"):
            evaluate.main([*other, "cache_tokens=false"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert read_files(Path("out")) == before
    evaluate.main(other)
    assert (results(Path("out")), list(Path("out").glob("scores*"))) == (results(finished_run("compcos")), [])


def test_results_are_those_of_the_overrides_and_of_the_checkpoint():
    stored = results(small_run())["test"]["closed"]
    for run in czsl.load(small_run(), {"topk": 3}), czsl.load(RunFolder(small_run()).last_checkpoint):
        metrics = run.results["test"]["closed"]
        assert metrics["auc"] == czsl.evaluate_scores(**run.scores(), topk=metrics["topk"])["auc"]
        assert (metrics["topk"], metrics["epoch"]) in [(3, stored["epoch"]), (1, 3)]
    assert czsl.load(small_run(), {"topk": 3}).results["test"]["closed"]["auc"] > stored["auc"]
    with pytest.raises(CzslError, match="no dataset in"):
        _ = czsl.load(small_run(), {"dataset.root": "nowhere"}).results
    with pytest.raises(CzslError, match="output_dir would have no effect"):
        czsl.load(small_run(), {"output_dir": "out"})


def test_an_evaluation_of_the_last_epoch_does_not_pass_for_the_best():
    evaluate.main([f"checkpoint={RunFolder(small_run()).last_checkpoint}", "output_dir=last"])
    groups = compare([RunFolder(small_run()), RunFolder(Path("last"))]).groups
    assert sorted(group.label for group in groups) == ["compcos checkpoint=last", "compcos checkpoint=null"]


def test_other_word_vectors_give_their_own_filter_and_never_the_labels():
    one, two = glove("one.txt", 1), glove("two.txt", 2)
    for file in one, two:
        given = "feasibility.vectors=glove", f"word_vectors.glove={file}", "trainer.epochs=0"
        train.main(small(*given, f"output_dir={file.stem}"))
    swapped, expected = czsl.load("one", {"word_vectors.glove": two}), czsl.load("two")
    np.testing.assert_array_equal(
        swapped._stored.load_model().feasibility.scores, expected._stored.load_model().feasibility.scores
    )
    metrics = swapped.results["test"]["open"]
    assert metrics == expected.results["test"]["open"] | {"changed_since_training": ["word_vectors.glove"]}
    assert metrics["calibration"] != results(Path("one"))["test"]["open"]["calibration"]

    train.main(small("labels.vectors=glove", f"word_vectors.glove={one}", "trainer.epochs=0", "output_dir=labels"))
    evaluate.main(["checkpoint=labels", f"word_vectors.glove={shutil.copy(one, 'moved.txt')}"])
    with pytest.raises(SystemExit, match=r"word_vectors\.glove does nothing"):
        evaluate.main(["checkpoint=labels", f"word_vectors.glove={two}"])
    with pytest.raises(SystemExit, match=r"files of word_vectors\.glove have changed"):
        train.main(["resume=labels", f"word_vectors.glove={two}"])
    shutil.copy(two, one)
    with pytest.raises(CzslError, match="other word vectors than the model was trained with"):
        czsl.Predictor("labels", pairs=[("amber", "star")])


@pytest.mark.parametrize("key", ["word_vectors.glove=x.txt", "feasibility.measure=relatedness"])
def test_a_key_that_would_do_nothing_is_refused(key):
    with pytest.raises(SystemExit, match="does nothing in this evaluation"):
        evaluate.main([f"checkpoint={small_run()}", key])
