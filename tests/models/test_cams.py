import pytest
import torch
import torch.nn.functional as F

from czsl.inference.predictor import read_batches
from czsl.runs.stored_run import LoadedModel
from czsl.utils import device
from czsl.utils.errors import CzslError
from tests.models.prompted import assert_scores, batch_of, prompted
from tests.models.support import assert_same_value_and_gradients, build, dataset
from tests.plain import clip_methods as plain


def test_the_loss_is_the_plain_one_and_the_attribute_path_learns():
    model = prompted("cams", "model.object_weight=0.2")
    model.backbone.requires_grad_(False)  # the batch starts above the adapters
    batch = batch_of(model, 2, 17)
    logits, targets = plain.cams_logits(model, batch.tokens, model.classes.pairs), plain.targets(model, batch)
    whole, pair, attribute, obj = map(F.cross_entropy, logits, (targets[0], *targets))
    loss = model.losses(batch).total
    assert_same_value_and_gradients(model, loss, whole + pair + 0.5 * attribute + 0.2 * obj)
    assert torch.autograd.grad(loss, model.projections["attribute"])[0].abs().max() > 1e-3
    assert torch.pdist(model.labels.primitive_tables()[0]).min() > 1e-3


def test_one_product_equals_the_two_terms_in_any_order_of_the_queries():
    model = prompted("cams")
    tokens, pairs = batch_of(model, 2, 17).tokens, model.world_pairs("open")
    whole, pair, *primitives = plain.cams_logits(model, tokens, pairs)
    expected = plain.with_primitives(0.85 * whole + 0.15 * pair, *primitives, pairs)
    assert_scores(model, tokens, "open", expected)
    model.queries.data = model.queries.data[torch.randperm(32)]
    assert_scores(model, tokens, "open", expected)


def test_untrained_its_global_embedding_is_clips():
    model = build("model=cams", "model.global_share=1.0", "backbone.adapter_blocks=2")[0].eval()
    clip, pixels = build("model=clip_zero_shot")[0].backbone, torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    expected = clip.clip.encode_image(clip.normalise(pixels), normalize=True)
    assert model.tokens(pixels).shape == (2, 2, 17, 32)
    torch.testing.assert_close(model.embed(model.tokens(pixels)).pair, expected, rtol=0, atol=2e-3)  # fp16 tokens


def test_evaluation_and_prediction_hold_no_more_tokens_than_for_a_model_of_one_block(monkeypatch):
    monkeypatch.setattr(device.Runtime.evaluation_batch, "__defaults__", (6, 1))
    monkeypatch.setattr("czsl.inference.predictor.BATCH_IMAGES", 6)
    model, settings = build("model=cams", "backbone.adapter_blocks=2")
    loaded = LoadedModel(settings, model.eval(), None, device.Runtime(torch.device("cpu")))
    shapes = loaded.evaluator(dataset()).each_batch("val", lambda rows, tokens: tokens.shape[:2])
    assert max(shapes) == (3, 2)
    assert len(next(read_batches(loaded, dataset().splits["val"].files)).images) == 3


@pytest.mark.parametrize(
    ("override", "message"), [("backbone.adapter_blocks=0", "adapter_blocks above 0"), ("model.heads=5", "not divide")]
)
def test_sizes_that_cannot_work_are_refused(override, message):
    with pytest.raises(CzslError, match=message):
        build("model=cams", override)
