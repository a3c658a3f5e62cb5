import pytest
import torch

from czsl.utils.errors import CzslError
from tests.models.support import build, dense_scores, trainable, trainer_for


def test_a_step_changes_the_prefix_and_nothing_else():
    model, settings = build("model=coop")
    before = {name: tensor.clone() for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    trainer_for(model, settings).train_epoch()
    after = dict((*model.named_parameters(), *model.named_buffers()))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed == list(trainable(model)) == ["labels.pair_tokens.prefix"]


def test_untrained_it_scores_as_csp_and_zero_shot_clip_do():
    coop, csp, zero_shot = (build(f"model={name}")[0].eval() for name in ("coop", "csp", "clip_zero_shot"))
    names = (*coop.vocabulary.attributes, *coop.vocabulary.objects)
    assert {len(coop.labels.tower.token_ids(name)) for name in names} == {1}
    tokens, pairs = torch.randn(3, 1, 32), coop.vocabulary.candidates("open")
    for other in csp, zero_shot:
        torch.testing.assert_close(dense_scores(coop, tokens, pairs), dense_scores(other, tokens, pairs))


def test_prompts_without_trained_tokens_are_refused():
    with pytest.raises(CzslError, match="Use the model's own labels"):
        build("model=drpt", "labels=plain_prompts")
