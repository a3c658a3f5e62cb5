import pytest
import torch

from czsl.models import dfsp
from tests.models.prompted import assert_scores, batch_of, prompted, use_small_chunks
from tests.models.support import assert_same_value_and_gradients, dense_scores
from tests.plain import clip_methods as plain


@pytest.mark.parametrize("form", ["t2i", "i2t", "bif"])
def test_the_loss_and_the_scores_are_the_plain_ones_whole_and_in_chunks(form, monkeypatch):
    model = prompted("dfsp", f"model.form={form}")
    batch = batch_of(model, 17)
    loss = plain.dfsp_loss(model, form, batch)
    assert_same_value_and_gradients(model, model.losses(batch).total, loss)

    use_small_chunks(model, monkeypatch)
    monkeypatch.setattr(dfsp, "POOLED_AT_ONCE", 9)
    assert_same_value_and_gradients(model, model.losses(batch).total, loss)
    for world in "closed", "open":
        assert_scores(
            model, batch.tokens, world, plain.dfsp_logits(model, form, batch.tokens, model.world_pairs(world))[0]
        )


@pytest.mark.parametrize("form", ["t2i", "i2t", "bif"])
def test_with_a_plain_share_of_one_the_score_is_clips_even_for_unlisted_pairs(form):
    model = prompted("dfsp", f"model.form={form}", "model.plain_share=1.0")
    tokens, pairs = batch_of(model, 17).tokens, model.world_pairs("open")
    expected = plain.dfsp_logits(model, form, tokens, pairs)[1]
    torch.testing.assert_close(dense_scores(model, tokens, pairs.numpy(), world="closed"), expected.float())
