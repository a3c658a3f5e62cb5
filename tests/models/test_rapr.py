import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F

from czsl.data.loader import Pixels
from czsl.labels.base import PRIMITIVES
from czsl.models.base import Batch
from tests.helpers import miniature_clip
from tests.models.support import (
    assert_same_value_and_gradients,
    build,
    dataset,
    dense_scores,
    shaken,
    some_rows,
    trainer_for,
)
from tests.plain import prompts as plain_prompts
from tests.plain import rapr as plain

SMALL = (
    "model=rapr",
    "recipe=paper",
    "model.images_per_primitive=5",
    "model.neighbours=4",
    "model.retrieval_loss_neighbours=12",
)


def prepared(*overrides):
    model, settings = build(*SMALL, *overrides)
    return model, settings.model, trainer_for(shaken(model), settings)


@pytest.mark.parametrize(
    "overrides",
    [
        "backbone.lora_blocks=1",
        "backbone.lora_blocks=1 model.adapter=block model.retrieval_loss=sigmoid model.debias_loss=cosine",
        "recipe=released model.adapter=block",
        "model.exclude=self model.primitive_weight=0.8 model.retrieved_share=0.8 model.negatives=open",
        "model.retrieval=false",
        "model.same_images=true model.debias_loss=object_probability model.retrieval_loss=balanced_retrieved",
    ],
)
def test_loss_and_gradients_equal_the_equations(overrides):
    model, options, trainer = prepared(*overrides.split())
    rows = model.retrieval.attribute.rows[::5]  # images that could retrieve themselves
    frozen = model.backbone.frozen_tokens(trainer.images.load().read(rows.numpy()), patches=True).double()
    batch = Batch(model.double().backbone.tuned_tokens(frozen)[None], trainer.pairs[rows], rows)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.training_loss(model, options, batch))


def test_both_databases_can_hold_the_attributes_images():
    apart, same = (prepared(f"model.same_images={value}")[0].retrieval for value in ("false", "true"))
    assert same.object.names == same.attribute.names == apart.attribute.names != apart.object.names


def test_scores_equal_equation_9():
    model, options, trainer = prepared()
    tokens, pairs = model.tokens(trainer.images.load().read(some_rows(3))), model.vocabulary.candidates("open")
    expected = torch.stack([plain.scores(model, options, image, torch.from_numpy(pairs)) for image in tokens])
    torch.testing.assert_close(dense_scores(model, tokens, pairs, model.fusions()[0]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("update", ["before_epoch", "after_epoch"])
def test_databases_keep_their_images_and_follow_the_weights(update):
    model, _, trainer = prepared("backbone.lora_blocks=1", "trainer.lr=1e-2", f"model.database_update={update}")
    samples, names = dataset().splits["train"], list(model.retrieval.object.names)
    pixels = Pixels(samples.files, model.backbone.preprocessing).read(np.arange(len(samples)))
    after_each = []
    for _ in range(2):
        trainer.train_epoch()
        after_each.append(model.adapt(model.tokens(pixels)))  # without the augmentation that the epoch trained with
    everything = after_each[0 if update == "before_epoch" else 1]
    assert not torch.allclose(after_each[0].object, after_each[1].object, atol=2e-2)
    assert model.retrieval.object.names == names
    for column, path in enumerate(PRIMITIVES):
        database = getattr(model.retrieval, path)
        assert database.pairs[:, column].bincount().tolist() == [5] * 6
        assert database.names == [samples.names[row] for row in database.rows]
        torch.testing.assert_close(database.embeddings, everything.get(path)[database.rows], atol=2e-3, rtol=0)


def test_retrieval_precision_is_the_share_of_neighbours_with_the_right_primitive():
    model, _, trainer = prepared()
    rows = torch.from_numpy(some_rows())
    tokens, pairs = model.tokens(trainer.images.load().read(rows.numpy())), trainer.pairs[rows]
    logged = model.losses(Batch(tokens[None], pairs, rows)).diagnostics
    for column, (path, found) in enumerate(model.neighbours(tokens).items()):
        right = (found.pairs[:, :, column] == pairs[:, None, column]).sum()
        assert logged[f"{path}_retrieval_precision"].item() == pytest.approx(100 * right.item() / 24)


def test_the_anchor_takes_zero_shot_clips_choice_among_unseen_pairs_as_its_target():
    model, options, trainer = prepared("model.anchor_weight=0.3", "model.anchor_pairs=7")
    pairs, rows = model.anchor.pairs, torch.from_numpy(some_rows())
    assert len(pairs.unique(dim=0)) == 7
    assert not model.vocabulary.seen[tuple(pairs.numpy().T)].any()
    clip, tokenizer = open_clip.create_model(miniature_clip()).eval(), open_clip.get_tokenizer(miniature_clip())
    images = torch.randn(len(rows), 3, 32, 32)
    texts = tokenizer([f"a photo of {model.vocabulary.pair_name(*pair)}" for pair in pairs])
    targets = clip.get_logits(images, texts)[0].softmax(dim=1)

    tokens = model.backbone.encode(images)
    embeddings = torch.stack([plain.adapted(model, options, "pair", image) for image in tokens])
    cosines = F.normalize(embeddings) @ F.normalize(plain_prompts.pair_table(model.labels, pairs)).T
    expected = -0.3 * (targets * (model.backbone.logit_scale * cosines).log_softmax(dim=1)).sum(dim=1).mean()
    torch.testing.assert_close(model.losses(Batch(tokens[None], trainer.pairs[rows], rows)).terms["anchor"], expected)
