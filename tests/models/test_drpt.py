import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.models.csp import Csp
from czsl.models.drpt import entanglement
from tests.helpers import SHARED, needs_shared
from tests.models.made_up import SMALL
from tests.models.prompted import batch_of, prompted
from tests.models.support import assert_same_value_and_gradients, build, trainer_for
from tests.plain import clip_methods as plain
from tests.plain import prompts

# In SMALL, attributes have 3, 3, 3 and 1 partners, and objects 2, 3, 2, 2 and 1.
UNUSUAL = torch.tensor([0, 1, 0, 0, 1, 0, 1, 0, 1, 0.0], dtype=torch.float64)


@pytest.mark.parametrize(("direction", "weights"), [("usual", 6 - 5 * UNUSUAL), ("unusual", 1 + 5 * UNUSUAL)])
def test_the_loss_is_a_weighted_mean(direction, weights):
    model = prompted("drpt", f"model.weight_direction={direction}")
    batch = batch_of(model, 1)
    cosines = plain.cos(plain.project(model, batch.tokens), prompts.pair_table(model.labels, model.classes.pairs))
    true = plain.targets(model, batch)[0]
    each = F.cross_entropy(model.backbone.logit_scale * cosines, true, reduction="none")
    assert_same_value_and_gradients(model, model.losses(batch).total, each @ weights[true] / weights[true].sum())


def test_without_weights_and_stages_it_is_csp():
    model = prompted("drpt", "model.weight_strength=0", "model.stage_epochs=null")
    batch = batch_of(model, 1)
    torch.testing.assert_close(model.losses(batch).total, Csp.losses(model, batch).total)
    assert [tensor for epoch in range(1, 10) for tensor in model.frozen_in(epoch)] == []


def test_the_stages_cycle_and_a_frozen_table_stays_bit_identical():
    model, settings = build("model=drpt", "model.stage_epochs=2", "trainer.batch_size=96")
    trainer, tables, moved = trainer_for(model, settings), model.labels.pair_ingredients(), []
    for _ in range(7):
        before = [table.clone() for table in tables]
        trainer.train_epoch()
        moved.append("".join(kind for kind, *both in zip("ao", before, tables, strict=True) if not torch.equal(*both)))
    assert moved == ["o", "o", "a", "a", "ao", "ao", "o"]


def test_equal_numbers_of_partners_give_no_nan():
    assert not entanglement(np.eye(3, dtype=bool)).any()
    assert entanglement(SMALL.seen)[SMALL.seen].tolist() == UNUSUAL.tolist()


@needs_shared
def test_the_weights_on_ut_zappos():
    files = {split: SHARED / f"data/splits/ut-zappos/{split}_pairs.txt" for split in SPLITS}
    vocabulary = Vocabulary.from_names(
        {s: map(tuple, map(str.split, f.read_text().splitlines())) for s, f in files.items()}
    )
    weights = build("model=drpt", vocabulary=vocabulary)[0].weights
    assert [len(weights), weights.min(), weights.max(), weights.mean()] == pytest.approx(
        [83, 1, 5.9772, 4.6247], abs=1e-4
    )
    assert (
        vocabulary.pair_name(*vocabulary.pairs["train"][weights.argmin()])
        == "Leather Shoes.Sneakers.and.Athletic.Shoes"
    )
