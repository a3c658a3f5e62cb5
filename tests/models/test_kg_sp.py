from functools import partial

import torch

from czsl.labels.base import NoLabels
from czsl.models.kg_sp import KgSp
from tests.models import made_up
from tests.models.support import assert_same_value_and_gradients, dense_scores
from tests.plain import kg_sp as plain


def small():
    return made_up.small_model(KgSp, NoLabels, hidden_width=16, embedding_width=24)


def test_the_number_of_parameters():
    assert made_up.parameter_count(made_up.experiment_model("kg_sp_ut_zappos")) == 2_394_652


def test_the_loss_and_scores_are_the_plain_ones():
    model = small()
    batch = made_up.batch_for(model)
    assert_same_value_and_gradients(model, model.losses(batch).total, plain.loss(model, batch))
    made_up.assert_scores(model, partial(plain.scores, model))


def test_an_images_scores_over_all_pairs_sum_to_one():
    scores = dense_scores(small().float(), torch.randn(3, 1, 10), made_up.SMALL.candidates("open"), world="open")
    torch.testing.assert_close(scores.sum(dim=1), torch.ones(3))


def test_the_attribute_loss_reaches_only_the_attribute_branch():
    model = small()
    model.losses(made_up.batch_for(model)).terms["attribute"].backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is None) == ("object" in name), name
