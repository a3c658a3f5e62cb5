import math

import numpy as np
import torch
import torch.nn.functional as F

from czsl.models.base import Batch
from tests.models.support import (
    assert_same_value_and_gradients,
    build,
    dataset,
    dense_scores,
    shaken,
    some_rows,
    trainer_for,
)


def blend():
    model = shaken(build("model=blend", "model.prior_weight=0.7")[0])
    model.mean.normal_()
    model.deviation.uniform_(0.5, 2)
    return model


def plain_logits(model, token, attribute, obj):
    """The MLP's and the linear heads'."""
    x, labels = (token - model.mean) / model.deviation, model.labels
    words = labels.attributes[attribute], labels.objects[obj]
    pair = F.cosine_similarity(model.heads["pair"](x), labels.composer(torch.cat(words)), dim=0)
    heads = model.heads["attribute"], model.heads["object"]
    return 20 * pair, 5 * sum(
        F.cosine_similarity(head(x), word, dim=0) for head, word in zip(heads, words, strict=True)
    )


def test_the_loss_is_two_softmaxes_over_the_seen_pairs():
    model, rows = blend().double(), some_rows(3)
    pairs, seen = dataset().splits["train"].pairs[rows], model.vocabulary.pairs["train"].tolist()
    tokens = torch.randn(len(rows), 1, model.backbone.width, dtype=torch.float64)
    plain = 0
    for token, true in zip(tokens[:, 0], pairs.tolist(), strict=True):
        for logits in zip(*(plain_logits(model, token, *pair) for pair in seen), strict=True):
            plain = plain - torch.stack(logits).log_softmax(dim=0)[seen.index(true)] / len(rows)
    losses = model.losses(Batch(tokens[None], torch.from_numpy(pairs), torch.from_numpy(rows)))
    assert_same_value_and_gradients(model, losses.total, plain)
    assert not model.trains_on_held_out_names


@torch.no_grad()
def test_only_unseen_pairs_of_the_open_world_get_the_prior():
    model, tokens = blend(), torch.randn(1, 1, 32)
    model.classes.index[0, model.classes.index[0].argmax()] = -1  # every name of the miniature has as many partners
    seen, pairs = (model.classes.index >= 0).numpy(), model.vocabulary.candidates("open")
    logits = torch.tensor([plain_logits(model, tokens[0, 0], *pair) for pair in pairs]) @ torch.tensor([1, 0.5])
    torch.testing.assert_close(dense_scores(model, tokens, pairs)[0], logits, atol=1e-4, rtol=0)

    usual = np.log(seen.sum(axis=1)).mean() + np.log(seen.sum(axis=0)).mean()
    prior = [0 if seen[a, o] else 0.7 * (math.log(seen[a].sum() * seen[:, o].sum()) - usual) for a, o in pairs]
    assert np.ptp(prior) > 0.1
    expected = logits + torch.tensor(prior, dtype=torch.float32)
    torch.testing.assert_close(dense_scores(model, tokens, pairs, world="open")[0], expected, atol=1e-4, rtol=0)


def test_features_are_standardised_over_the_training_images():
    model, settings = build("model=blend")
    images = trainer_for(model, settings).images
    with torch.no_grad():
        features = images.encode(np.arange(len(images.samples)), lambda tokens: tokens[:, 0])
    torch.testing.assert_close(model.mean, features.mean(dim=0))
    torch.testing.assert_close(model.deviation, features.std(dim=0, correction=0) + 1e-3)
