import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

from czsl import Predictor
from czsl.config.composition import compose
from czsl.labels.plain_prompts import PlainPrompts
from czsl.models.base import Batch
from czsl.models.tandem import Discriminant
from czsl.utils.errors import CzslError
from tests.helpers import finished_run
from tests.models.support import build, dataset, dense_scores, shaken, some_rows, trainer_for


def log_likelihoods(features, pairs, shape, queries):
    """[queries, A, O], by scikit-learn and SciPy."""
    distinct, classes, counts = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    pair_means = np.stack([features[classes == pair].mean(axis=0) for pair in range(len(distinct))])
    covariance = np.cov((features - pair_means[classes]).T, bias=True) + 0.3 * np.eye(features.shape[1])

    def names(rows):
        return np.hstack([np.eye(size)[column] for size, column in zip(shape, rows.T, strict=True)])

    ridge = Ridge(10, fit_intercept=False).fit(names(distinct), pair_means, 100 * counts / (100 + counts))
    means = ridge.predict(names(np.argwhere(np.ones(shape))))
    return np.stack([multivariate_normal(mean, covariance).logpdf(queries) for mean in means], 1).reshape(-1, *shape)


def centred(scores):
    rows = np.asarray(scores).reshape(len(scores), -1)
    return rows - rows.mean(axis=1, keepdims=True)


def fitted(*overrides):
    model, settings = build("model=tandem", *overrides)
    trainer = trainer_for(model, settings)
    with torch.no_grad():
        trainer.refresh()
        return model, trainer.images.encode(np.arange(96), lambda tokens: tokens)


def test_the_discriminant_is_a_gaussian_around_a_sum_of_means_and_names_an_unseen_pair():
    rng = np.random.default_rng(0)
    attributes, objects = 3 * rng.normal(size=(3, 8)), 3 * rng.normal(size=(4, 8))
    pairs = np.repeat(np.argwhere(np.ones((3, 4)))[1:], rng.integers(5, 200, 11), axis=0)
    features = attributes[pairs[:, 0]] + objects[pairs[:, 1]] + rng.normal(size=(len(pairs), 8))
    queries = attributes[0] + objects[0] + rng.normal(size=(5, 8))
    discriminant = Discriminant(3, 4, 8)
    discriminant.fit(torch.from_numpy(features), pairs)
    of_attributes, of_objects = discriminant(torch.from_numpy(queries))
    ours = of_attributes[:, :, None] + of_objects[:, None] + discriminant.constants()
    np.testing.assert_allclose(centred(ours), centred(log_likelihoods(features, pairs, (3, 4), queries)), atol=1e-4)
    assert ours.flatten(1).argmax(dim=1).tolist() == [0] * 5


@pytest.mark.parametrize("patches", [True, False])
@torch.no_grad()
def test_a_score_is_the_cosine_and_the_likelihood_less_the_pairs_frequency(patches):
    model, tokens = fitted(f"model.patches={patches}")
    assert model.counts.tolist() == (4 * model.vocabulary.seen).tolist()
    model = shaken(model).eval()
    normalised = F.layer_norm(tokens[:, 1:], [32])
    features = torch.cat([tokens[:, 0], normalised.mean(1), normalised.amax(1)], 1) if patches else tokens[:, 0]
    features = ((features - features.mean(0)) / (features.std(0, correction=0) + 1e-3)).double().numpy()
    likelihoods = log_likelihoods(features, dataset().splits["train"].pairs, (6, 6), features[:3])
    pairs = model.vocabulary.candidates("open")
    table = model.labels.pair_table(torch.from_numpy(pairs))
    cosines = F.cosine_similarity(model.embed(tokens[:3]).pair[:, None], table, dim=2).numpy()
    rest = 2.5 / features.shape[1] ** 0.5 * likelihoods - 0.2 * np.log(4) * model.vocabulary.seen
    expected = 20 * cosines + rest[:, pairs[:, 0], pairs[:, 1]]
    np.testing.assert_allclose(centred(dense_scores(model, tokens[:3], pairs)), centred(expected), atol=2e-3)


@torch.no_grad()
def test_training_starts_from_zero_shot_clip():
    model, tokens = fitted("model.discriminant_weight=0", "model.balance=0")
    zero_shot, pairs = build("model=clip_zero_shot")[0], model.vocabulary.candidates("open")
    expected = dense_scores(zero_shot, tokens[:3], pairs) * 20 / zero_shot.clip.logit_scale
    torch.testing.assert_close(dense_scores(model, tokens[:3], pairs), expected, atol=1e-4, rtol=0)


def test_the_loss_is_one_softmax_over_the_seen_pairs_and_runs_the_text_tower_once(monkeypatch):
    model, rows = shaken(build("model=tandem")[0]).eval(), some_rows(3)
    pairs, seen = dataset().splits["train"].pairs[rows], model.vocabulary.pairs["train"]
    batch = Batch(torch.randn(1, len(rows), 17, 32), torch.from_numpy(pairs), torch.from_numpy(rows))
    table = model.labels.pair_table(torch.from_numpy(seen))
    logits = 20 * F.cosine_similarity(model.embed(batch.tokens).pair[:, None], table, dim=2)
    expected = F.cross_entropy(logits, torch.tensor([seen.tolist().index(pair) for pair in pairs.tolist()]))
    torch.testing.assert_close(model.losses(batch).total, expected)
    monkeypatch.delattr(PlainPrompts, "_encode")
    torch.testing.assert_close(model.losses(batch).total, expected)
    assert not model.trains_on_held_out_names


@pytest.mark.parametrize(
    ("given", "message"), [("labels=soft_prompts", "offset_prompts"), ("backbone.lora_blocks=1", "frozen tokens")]
)
def test_other_labels_and_a_tuned_tower_are_refused(given, message):
    with pytest.raises(CzslError, match=message):
        build("model=tandem", given)


def test_a_name_without_training_images_is_refused():
    with pytest.raises(CzslError, match=r"not trained on \(amber\)"):
        Predictor(finished_run("tandem"), pairs=[("amber", "star"), ("red", "star")], bias=0)


def test_the_preset_mirrors_a_users_images_and_not_a_benchmarks():
    given = "dataset.root=/anywhere", "dataset=ut_zappos"
    configs = (compose("train", ["+experiment=best_clip_custom", dataset]) for dataset in given)
    assert [config["backbone"]["mirror"] for config in configs] == [True, False]
