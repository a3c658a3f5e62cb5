import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import RandomResizedCrop, functional

from czsl.models.plid import model as plid
from czsl.models.plid.model import margins
from czsl.models.plid.views import CROP_DRAWS, OPERATIONS, operated, random_views, resized_crops
from tests.models.prompted import assert_scores, batch_of, prompted, use_small_chunks
from tests.models.support import assert_same_value_and_gradients
from tests.plain import clip_methods as plain

SIZES = "model.sentences=3", "model.views=2"


@pytest.mark.parametrize("grouped", [False, True])
def test_the_loss_and_the_scores_are_the_plain_ones_whole_and_in_chunks(grouped, monkeypatch):
    model = prompted("plid", *SIZES, "model.smoothing=0.2", f"model.grouped_margin={grouped}")
    batch = batch_of(model, 3)  # its last pair is the only one of its attribute
    loss = plain.plid_loss(model, batch, 0.1, 0.2, grouped)
    assert_same_value_and_gradients(model, model.losses(batch).total, loss, 1e-6)  # F's means are in float32

    use_small_chunks(model, monkeypatch)
    monkeypatch.setattr(plid, "PAIRS_AT_ONCE", 9)
    assert_same_value_and_gradients(model, model.losses(batch).total, loss, 1e-6)
    for world in "closed", "open":
        assert_scores(model, batch.tokens, world, plain.plid_paths(model, batch.tokens, model.world_pairs(world))[-1])


def test_the_margin_is_positive_but_at_the_true_class_and_for_equal_descriptions():
    torch.manual_seed(0)
    images, samples, true = torch.randn(5, 8), torch.randn(4, 3, 8), torch.tensor([0, 1, 2, 3, 0])
    assert torch.equal(margins(images, samples, true, 100.0).sign(), (true[:, None] != torch.arange(4)).float())
    assert margins(images, samples[:, :1].expand(-1, 3, -1), true, 100.0).max() < 1e-9


def test_training_draws_the_primitives_share_from_beta_1_9():
    model = prompted("plid", *SIZES).train()
    shares = torch.stack([model._primitive_share() for _ in range(2000)])
    assert (shares.mean(), shares.var()) == pytest.approx((0.1, 9 / 1100), rel=0.15)


def photos(count, side=64):
    rng = np.random.default_rng(0)
    coarse = rng.integers(20, 250, size=(count, 5, 5, 3), dtype=np.uint8)
    return torch.stack([functional.pil_to_tensor(Image.fromarray(image).resize((side, side))) for image in coarse])


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


PILLOW = {  # at a level of -0.99, on 64 pixels
    "autocontrast": ImageOps.autocontrast,
    "equalise": ImageOps.equalize,
    "posterise": lambda image: ImageOps.posterize(image, 4),
    "solarise": lambda image: ImageOps.solarize(image, 231),
    "rotate": lambda image: image.rotate(-2, Image.Resampling.BILINEAR),
    "shear_x": affine(1, -0.0297, 0, 0, 1, 0),
    "shear_y": affine(1, 0, 0, -0.0297, 1, 0),
    "translate_x": affine(1, 0, -2, 0, 1, 0),
    "translate_y": affine(1, 0, 0, 0, 1, -2),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_pillows_and_leaves_the_other_images(name):
    pixels = photos(3)
    pixels[1] = 77  # one value, which has no contrast to stretch
    index = OPERATIONS.index(name)
    ours = operated(pixels, torch.tensor([index, index, -1]), torch.full((3,), -0.99))
    expected = torch.stack([functional.pil_to_tensor(PILLOW[name](functional.to_pil_image(p))) for p in pixels[:2]])
    assert (ours[:2].int() - expected)[..., 3:-3, 3:-3].abs().max() <= 1  # the two blend the border differently
    assert torch.equal(ours[2], pixels[2])


def test_crops_are_as_large_as_torchvisions_and_half_are_flipped():
    torch.manual_seed(0)
    ramp = (8 * torch.arange(32, dtype=torch.uint8)).expand(32, 32)
    crops = resized_crops(
        torch.stack([ramp, ramp.T, ramp]).expand(1000, -1, -1, -1), torch.rand(1000, CROP_DRAWS)
    ).float()
    wide, high = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) / 248, (crops[:, 1, -1, 0] - crops[:, 1, 0, 0]) / 248
    boxes = torch.tensor([RandomResizedCrop.get_params(ramp[None], (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1000)])
    assert abs((wide.abs() * high).mean() - (boxes[:, 2] * boxes[:, 3] / 1024).mean()) < 0.04
    assert (wide < 0).float().mean() == pytest.approx(0.5, abs=0.05)


def test_an_image_alone_decides_its_views_in_evaluation():
    pixels, before = photos(3, 32), torch.get_rng_state()
    views = random_views(pixels, 4, repeatable=True)
    assert torch.equal(torch.get_rng_state(), before)
    assert len(views.flatten(0, 1).unique(dim=0)) == 12
    assert not torch.equal(random_views(pixels, 4, repeatable=False), random_views(pixels, 4, repeatable=False))
    assert torch.equal(random_views(pixels[[2, 0]], 4, repeatable=True), views[[2, 0]])


def test_the_first_token_is_the_unchanged_images_in_training_too(monkeypatch):
    model, pixels = prompted("plid", *SIZES, "backbone.tuned_blocks=1").float().train(), photos(2, 32)
    use_small_chunks(model, monkeypatch)
    torch.testing.assert_close(model.tokens(pixels)[:, :1], model.backbone.tokens(pixels, False), rtol=0, atol=5e-3)
