import pytest
import torch
import torch.nn.functional as F

from tests.models.made_up import SEEN, vocabulary_of
from tests.models.prompted import assert_scores, batch_of, prompted, use_small_chunks
from tests.models.support import assert_same_value_and_gradients, build, dense_scores
from tests.plain import clip_methods as plain
from tests.plain import prompts


def plain_logits(model, tokens, pairs):
    table = prompts.pair_table(model.labels, pairs)
    return model.backbone.logit_scale * plain.cos(plain.project(model, tokens[:, :1]), table)


@torch.no_grad()
def pair_logits(model, tokens, pairs, world="open"):
    scoring = model.scoring(world)
    return scoring.pair(scoring.images(tokens), scoring.table(pairs))


def test_the_loss_and_both_fusions_are_the_plain_ones(monkeypatch):
    model = prompted("troika", "model.primitive_weight=0.3")
    model.backbone.requires_grad_(False)  # the batch starts above the adapters
    batch = batch_of(model, 17)
    logits = plain.troika_logits(model, batch.tokens, model.classes.pairs)
    pair, attribute, obj = map(F.cross_entropy, logits, plain.targets(model, batch))
    assert_same_value_and_gradients(model, model.losses(batch).total, pair + 0.3 * (attribute + obj))
    use_small_chunks(model, monkeypatch)
    assert_same_value_and_gradients(model, model.losses(batch).total, pair + 0.3 * (attribute + obj))

    pairs = model.world_pairs("open")
    pair, *primitives = plain.troika_logits(model, batch.tokens, pairs)
    monkeypatch.setattr("czsl.evaluation.scorer.CPU_TILE_SCORES", 256)  # three pairs to a tile
    assert_scores(model, batch.tokens, "open", plain.with_primitives(pair, *primitives, pairs))
    model.fusion = "probability"
    expected = plain.with_primitives(pair.softmax(dim=1), *primitives, pairs)
    torch.testing.assert_close(dense_scores(model, batch.tokens, pairs.numpy()), expected.float())


def test_untrained_adapters_leave_clips_embedding():
    model, pixels = build("model=troika")[0].eval(), torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    clip = build("model=clip_zero_shot")[0].backbone
    expected = clip.clip.encode_image(clip.normalise(pixels))
    torch.testing.assert_close(model.embed(model.tokens(pixels)).pair, expected, rtol=0, atol=5e-3)  # fp16 tokens


def test_without_traction_a_logit_is_the_scaled_cosine():
    model = prompted("troika")
    torch.nn.init.zeros_(model.traction.strength)
    tokens, pairs = batch_of(model, 17).tokens, model.world_pairs("open")
    torch.testing.assert_close(pair_logits(model, tokens, pairs), plain_logits(model, tokens, pairs))


def test_a_shortlist_is_exact_on_the_best_seen_and_unseen_pairs_and_shifts_the_rest():
    model = prompted("troika", "model.shortlist=3")
    tokens, pairs = batch_of(model, 17).tokens, model.world_pairs("open")
    exact, rough = plain.troika_logits(model, tokens, pairs)[0], plain_logits(model, tokens, pairs)
    scores, seen = pair_logits(model, tokens, pairs), torch.from_numpy(model.vocabulary.seen).flatten()
    for group in seen, ~seen:
        for ours, true, estimate in zip(scores[:, group], exact[:, group], rough[:, group], strict=True):
            best = estimate.topk(3).indices
            expected = (estimate + (true - estimate)[best].mean()).index_copy(0, best, true[best])
            torch.testing.assert_close(ours, expected)
            assert ours.argmax() in best
    torch.testing.assert_close(pair_logits(model, tokens[1:2], pairs[[9, 2, 5]]), scores[1:2, [9, 2, 5]])


@pytest.mark.parametrize("unseen", [[(1, 2)], []])
def test_a_shortlist_of_all_pairs_is_exact(unseen):
    model = prompted("troika", "model.shortlist=100", vocabulary=vocabulary_of((4, 5), SEEN, unseen))
    tokens, pairs = batch_of(model, 17).tokens, model.world_pairs("closed")
    torch.testing.assert_close(
        pair_logits(model, tokens, pairs, "closed"), plain.troika_logits(model, tokens, pairs)[0]
    )
