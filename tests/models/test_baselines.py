import open_clip
import pytest
import torch
import torch.nn.functional as F

from czsl.models.base import Batch
from czsl.models.parts import UniformDropout
from tests.helpers import miniature_clip
from tests.models.support import assert_same_value_and_gradients, build, dense_scores, shaken
from tests.plain import ade as plain_ade
from tests.plain import prompts as plain_prompts
from tests.plain import protocol


def random_batch(model):
    pairs = torch.from_numpy(model.vocabulary.pairs["train"][::6])
    return Batch(torch.randn(1, len(pairs), 1, 32).double(), pairs, torch.arange(len(pairs)))


def test_zero_shot_scores_are_clips_own_logits():
    model, _ = build("model=clip_zero_shot")
    clip, tokenizer = open_clip.create_model(miniature_clip()).eval(), open_clip.get_tokenizer(miniature_clip())
    pixels, pairs = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8), model.vocabulary.candidates("open")
    texts = tokenizer([f"a photo of {model.vocabulary.pair_name(*pair)}" for pair in pairs])
    expected = clip.get_logits(model.backbone.normalise(pixels), texts)[0]
    scores = dense_scores(model, model.tokens(pixels), pairs, model.fusions()[0])
    torch.testing.assert_close(scores, expected, atol=0.02, rtol=0)  # tokens are rounded to half precision


def test_csp_trains_the_word_tokens_alone():
    model = shaken(build("model=csp")[0]).double()
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert trained == ["labels.pair_tokens.attributes", "labels.pair_tokens.objects"]
    batch, visual = random_batch(model), model.backbone.clip.visual
    images = F.normalize(visual.ln_post(batch.tokens[:, 0]) @ visual.proj)
    texts = F.normalize(plain_prompts.pair_table(model.labels, torch.from_numpy(model.vocabulary.pairs["train"])))
    expected = F.cross_entropy(model.backbone.logit_scale * images @ texts.T, torch.arange(len(texts))[::6])
    assert_same_value_and_gradients(model, model.losses(batch).total, expected)


@pytest.mark.parametrize(("epochs_done", "margin"), [(0, 0.0), (3, 0.08), (40, 0.4)])
def test_open_world_compcos_subtracts_a_growing_margin(epochs_done, margin):
    model = shaken(build("model=compcos", "model.negatives=open")[0]).double()
    labels, batch = model.labels, random_batch(model)
    with torch.no_grad():
        model.refresh(None, epochs_done)
        feasibility = protocol.feasibility(labels.attributes.numpy(), labels.objects.numpy(), model.vocabulary.seen)
    table = plain_ade.label_tables(labels, torch.from_numpy(model.vocabulary.candidates("open")))["pair"]
    cosines = F.normalize(model.embedder(batch.tokens[:, 0])) @ F.normalize(table).T
    logits = 20 * (cosines - margin * torch.from_numpy(feasibility).flatten())
    expected = F.cross_entropy(logits, batch.pairs[:, 0] * 6 + batch.pairs[:, 1])
    assert_same_value_and_gradients(model, model.losses(batch).total, expected, tolerance=1e-5)


def test_primitives_multiplies_two_probabilities():
    model, tokens = build("model=primitives")[0], torch.randn(3, 1, 32)
    attribute, obj = (
        (20 * F.normalize(probe(tokens[:, 0])) @ F.normalize(table).T).softmax(dim=1)
        for probe, table in zip(model.probes.values(), model.labels.primitive_tables(), strict=True)
    )
    scores = dense_scores(model, tokens, model.vocabulary.candidates("open"), model.fusions()[0])
    torch.testing.assert_close(scores, (attribute[:, :, None] * obj[:, None]).flatten(1))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_zeroes_its_share_and_scales_the_rest_only_in_training(rate):
    torch.manual_seed(0)
    ones, dropout = torch.ones(100_000), UniformDropout(rate)
    dropped = dropout(ones)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert torch.equal(dropout.eval()(ones), ones)
