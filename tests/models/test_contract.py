"""What the trainer and evaluator count on, for every model that has a config."""

import math

import numpy as np
import pytest
import torch

import czsl
from czsl.utils.device import Runtime
from tests.helpers import finished_run, scratch
from tests.models.support import build, dataset, dense_scores, shaken, some_rows, trainable, trainer_for

RESNET = "backbone=resnet18 backbone.random_weights=true backbone.resize=64 backbone.crop=64"
VARIANTS = [
    "model=rapr backbone.lora_blocks=1",
    "model=rapr recipe=released model.adapter=block model.anchor_weight=0.3",
    f"model=rapr labels=word_tables {RESNET}",
    "model=ade labels=soft_prompts backbone.lora_blocks=1 emd=sinkhorn",
    "model=compcos model.negatives=open",
]
TRAINED = [f"model={name}" for name in czsl.list_models() if name != "clip_zero_shot"] + VARIANTS


def first_batch(trainer, count=24):
    """The arguments of `Model.forward`."""
    rows = some_rows(count)
    rows = np.stack([rows, np.roll(rows, 1), np.roll(rows, 2)] if trainer.model.needs_partners else [rows])
    ((rows, inputs),) = trainer.loader.batches(trainer.images.load(), [rows])
    return inputs, *trainer._labels(rows)


@pytest.mark.parametrize("overrides", TRAINED)
def test_every_trainable_tensor_learns_and_no_frozen_one_changes(overrides):
    model, settings = build(*overrides.split(), "trainer.batch_size=95")  # which leaves a last batch of one
    trainer = trainer_for(shaken(model), settings)  # shaken, as LoRA's A gets no gradient while its B is zero
    model.train()(*first_batch(trainer)).total.backward()
    assert [name for name, tensor in trainable(model).items() if tensor.grad is None or not tensor.grad.any()] == []

    frozen = {n: t.clone() for n, t in model.backbone.state_dict().items() if n not in model.backbone.tuned_names()}
    assert math.isfinite(trainer.train_epoch()["loss"])
    assert [name for name, t in frozen.items() if not torch.equal(t, model.backbone.state_dict()[name])] == []
    assert not {f"backbone.{name}" for name in frozen} & model.trained_state().keys()


@pytest.mark.parametrize(
    "overrides", [pytest.param(o, marks=[pytest.mark.slow] * (o not in VARIANTS)) for o in TRAINED]
)
def test_mixed_precision_gives_nearly_the_same_loss_and_trains(overrides):
    model, settings = build(*overrides.split())
    trainer = trainer_for(model, settings, Runtime.choose("cpu", "bf16", workers=0))
    batch, losses = first_batch(trainer), []
    for is_mixed in True, False:
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=is_mixed):
            losses.append(model(*batch).total.item())
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
    assert math.isfinite(trainer.train_epoch()["loss"])


@pytest.mark.parametrize("name", czsl.list_models())
def test_the_predictor_the_saved_scores_and_the_results_agree(name):
    run = czsl.load(finished_run(name), {"device": "cpu", "cache_dir": scratch() / "cache"})
    for world in "closed", "open":
        saved, expected = run.scores("test", world), run.results["test"][world]
        metrics = czsl.evaluate_scores(**saved, intervals=False)
        for key in "auc", "hm", "seen", "unseen", "attr_acc", "obj_acc", "exact_auc":
            assert metrics[key] == pytest.approx(expected[key]), (world, key)

        predictor = czsl.Predictor(run.folder, world=world, split="test" if world == "closed" else None, device="cpu")
        biased = saved["scores"] + expected["calibration"]["bias"] * ~saved["seen"]
        biased = np.where(saved["candidates"], biased, -np.inf)[:8]
        ranked = predictor.predict(dataset().splits["test"].files[:8], topk=3)
        scores = [[best.score for best in image] for image in ranked]
        np.testing.assert_allclose(scores, -np.sort(-biased)[:, :3], rtol=5e-3, atol=5e-3)  # tokens are in fp16
        names = [run.model.vocabulary.pair_name(*pair) for pair in saved["pairs"]]
        named = [
            row[names.index(f"{best.attribute} {best.object}")] for row, (best, *_) in zip(biased, ranked, strict=True)
        ]
        np.testing.assert_allclose(named, biased.max(axis=1), rtol=5e-3, atol=5e-3)

    # Neither the other images of a batch nor the other pairs that are asked for change a score.
    model, pairs = run.model, saved["pairs"]
    if model.fusions()[0].rule != "probability":
        with torch.no_grad():
            tokens = model.tokens(torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8))
        whole = dense_scores(model, tokens, pairs, world="open")
        part = dense_scores(model, tokens[1:2], pairs[[7, 2]], world="open")
        torch.testing.assert_close(part, whole[1:2, [7, 2]], rtol=1e-4, atol=1e-4)
