import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from czsl import audit, prepare
from czsl.inference.audit import _kernel_classifier, judge
from tests.helpers import finished_run, miniature_dataset, scratch, train
from tests.kinds import kinds_run, write_catalogue


def suspects(*arguments):
    audit.main([*arguments, "output_dir=audit"])
    with open("audit/suspects.csv") as file:
        return list(csv.DictReader(file))


def judged(labels, tokens):
    pairs = np.stack([labels, labels * 0], axis=1)
    return judge(pairs, 0, np.arange(len(labels)) % 5, lambda rows: tokens[rows])


def test_the_classifier_is_scikit_learns_kernel_ridge_on_channels_weighted_by_their_between_class_variance():
    from sklearn.kernel_ridge import KernelRidge

    random = np.random.default_rng(0)
    labels = np.arange(60) % 3
    tokens, queries = random.standard_normal((60, 5)) + np.outer(labels, [2, 1, 0, 0, 0]), random.normal(size=(7, 5))
    between = np.stack([tokens[labels == label].mean(axis=0) for label in range(3)]).var(axis=0) / tokens.var(axis=0)
    scale = np.sqrt(between / between.sum()) / tokens.std(axis=0)
    reference = KernelRidge(alpha=1, kernel="rbf", gamma=0.5).fit(tokens * scale, np.eye(3)[labels])
    classify = _kernel_classifier(torch.tensor(tokens), torch.tensor(np.eye(3)[labels]))
    np.testing.assert_allclose(classify(torch.tensor(queries)), reference.predict(queries * scale), atol=1e-6)


def test_wrong_labels_come_first_with_the_right_one_as_the_suggestion():
    true = np.arange(200) // 50
    tokens = torch.tensor(np.random.default_rng(0).standard_normal((200, 12)) + 8 * np.eye(12)[true]).float()
    given, wrong = true.copy(), [3, 61, 117, 152, 199]
    given[wrong] = (true[wrong] + 1) % 4
    suggested, log_probabilities = judged(given, tokens)
    assert sorted(np.argsort(log_probabilities)[:5]) == wrong
    assert (suggested == true).all()


def test_no_image_vouches_for_its_own_label():
    """Any classifier that had seen an image would recognise it among so few and so wide."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=200)
    suggested, log_probabilities = judged(labels, torch.tensor(random.standard_normal((200, 300))).float())
    assert (suggested == labels).mean() < 0.4
    assert np.exp(log_probabilities).mean() < 0.35


def test_the_only_image_of_a_label_comes_first_as_it_may_be_a_typo():
    labels = np.array([0, 1] * 10 + [2])
    suggested, log_probabilities = judged(labels, torch.tensor(labels[:, None] % 2).float())
    assert (suggested[-1], log_probabilities.argmin()) == (0, 20)


def test_the_command_finds_a_wrong_colour_in_a_catalogue_from_the_cached_tokens(tmp_path, monkeypatch):
    table = write_catalogue(tmp_path / "source")
    table.write_text(table.read_text().replace("images/3.png,Red", "images/3.png,Blue"))
    prepare.main([f"source={table}", "table.columns.attribute=colour", "dataset.root=data"])
    train(tmp_path / "run", "model=compcos", f"dataset.root={Path('data').absolute()}")
    monkeypatch.setattr("czsl.data.pixels.load_image", None)
    rows = suspects(f"checkpoint={tmp_path / 'run'}", f"cache_dir={scratch() / 'cache'}")
    assert list(rows[0].values())[:4] == ["blue_belt/3.png", "blue", "belt", "red"]
    assert sorted(row["image"].split("/")[1] for row in rows) == sorted(f"{number}.png" for number in range(128))
    assert {row["split"] for row in rows} == {"train", "val", "test"}
    assert sorted(rows, key=lambda row: -float(row["suspicion"])) == rows
    assert Path("audit/suspects.png").is_file()


def test_a_suggestion_is_of_the_labels_own_kind():
    rows = suspects(f"checkpoint={kinds_run('compcos')}", "shown=2")
    assert len(rows) == 128 + 128 - 19
    kinds = {row["attribute"]: row["kind"] for row in rows}
    assert all(kinds[row["suggested_attribute"]] == row["kind"] for row in rows)


def test_the_ranking_owes_nothing_to_the_weights_that_a_run_trained():
    assert suspects(f"checkpoint={finished_run('ade')}", "shown=1") == suspects(
        f"checkpoint={finished_run('compcos')}", "shown=1"
    )


def test_a_missing_dataset_is_named():
    with pytest.raises(SystemExit, match="nowhere"):
        suspects(f"checkpoint={finished_run('compcos')}", f"dataset.root={miniature_dataset().parent / 'nowhere'}")
