import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from czsl.data.augmentation import WARPS, crop_box
from czsl.data.loader import Loader, Pixels
from czsl.data.transforms import Preprocessing
from czsl.utils.device import Runtime
from czsl.utils.errors import CzslError
from tests.data.encoders import CPU, CUDA, Cutter, image_files, on_gpu
from tests.helpers import train

SIDE, DRAWS = 32, 4000
PREPROCESSING = Preprocessing(SIDE, SIDE, "bilinear", (0.5,) * 3, (0.5,) * 3)
NOISE = Image.fromarray(np.random.default_rng(0).integers(1, 256, (SIDE, SIDE, 3), dtype=np.uint8))
BUILT_IN = ["crop", "flip", "perspective", "rotation"]
JITTER = {"_target_": "torchvision.transforms.ColorJitter", "brightness": [0.5, 1.5]}
ROWS = np.arange(8)


class Speckle:
    def __call__(self, image):
        image.putpixel((0, 0), (random.randrange(256), np.random.randint(256), int(torch.randint(256, ()))))
        return image


@pytest.fixture
def files(tmp_path):
    return image_files(tmp_path, 8)


def share_unlike(ours, theirs):
    return (np.abs(np.asarray(ours, int) - np.asarray(theirs, int)) > 1).mean()


def assert_same_distribution(ours, theirs):
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-3


def drawn(name, count):
    rng = np.random.default_rng(0)
    return [WARPS[name].draw(rng, SIDE) for _ in range(count)]


def test_flips_and_rotations_are_torchvisions():
    flips, rotations = [m for m in drawn("flip", DRAWS) if m is not None], drawn("rotation", DRAWS)
    assert len(flips) / DRAWS == pytest.approx(0.5, abs=0.03)
    np.testing.assert_array_equal(WARPS["flip"].on_image(NOISE, flips[0]), functional.hflip(NOISE))
    angles = [np.degrees(np.arcsin(matrix[1, 0])) for matrix in rotations]
    torch.manual_seed(0)
    assert_same_distribution(angles, [transforms.RandomRotation.get_params([-5, 5]) for _ in range(DRAWS)])
    for matrix, angle in zip(rotations[:10], angles, strict=False):
        assert share_unlike(WARPS["rotation"].on_image(NOISE, matrix), functional.rotate(NOISE, angle)) < 0.005


def test_perspectives_are_torchvisions():
    matrices = [matrix for matrix in drawn("perspective", DRAWS) if matrix is not None]
    assert len(matrices) / DRAWS == pytest.approx(0.5, abs=0.03)
    torch.manual_seed(0)
    starts, ends = zip(*(transforms.RandomPerspective.get_params(SIDE, SIDE, 0.5) for _ in range(DRAWS)), strict=True)
    points = np.c_[starts[0], np.ones(4)] @ np.linalg.inv(matrices).transpose(0, 2, 1)
    corners = np.rint(points[..., :2] / points[..., 2:])
    assert_same_distribution(corners.reshape(-1, 8), np.reshape(ends, (-1, 8)))
    for matrix, moved in zip(matrices[:10], corners.tolist(), strict=False):
        theirs = functional.perspective(NOISE, starts[0], moved)
        assert share_unlike(WARPS["perspective"].on_image(NOISE, matrix), theirs) < 0.005


@pytest.mark.parametrize("size", [(136, 102), (20, 400), (400, 20), (1, 1)])
def test_crops_are_torchvisions(size):
    rng, image, crop = np.random.default_rng(0), Image.new("L", size), transforms.RandomResizedCrop(8)
    boxes = [crop_box(rng, *size) for _ in range(300)]
    torch.manual_seed(0)
    theirs = [crop.get_params(image, crop.scale, crop.ratio) for _ in range(300)]
    assert_same_distribution([(top, left, bottom - top, right - left) for left, top, right, bottom in boxes], theirs)


def test_crops_reach_what_the_centre_crop_cuts_off(tmp_path):
    image = Image.new("RGB", (60, 40))
    image.paste("white", (0, 0, 6, 40))
    image.save(tmp_path / "a.png")
    files = [str(tmp_path / "a.png")] * 40
    assert [bool(Pixels(files, PREPROCESSING, steps).read(np.arange(40)).any()) for steps in ([], ["crop"])] == [0, 1]


@pytest.mark.parametrize("name", WARPS)
def test_a_batch_is_warped_as_pillow_warps_each_image(name):
    matrices = drawn(name, 12)
    batch = WARPS[name].on_batch(functional.pil_to_tensor(NOISE).expand(12, -1, -1, -1), matrices)
    for pixels, matrix in zip(batch, matrices, strict=True):
        assert share_unlike(pixels.permute(1, 2, 0).numpy(), WARPS[name].on_image(NOISE, matrix)) < 0.01


def fed(runtime, source, batches, epoch):
    return torch.cat(
        [inputs.cpu() for _, inputs in Loader(Cutter(), True, runtime, None).batches(source, batches, epoch)]
    )


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("steps", [BUILT_IN, ["flip", JITTER, "rotation"], [{"_target_": f"{__name__}.Speckle"}]])
def test_only_the_seed_the_epoch_and_the_image_decide(files, monkeypatch, steps, in_batches):
    on_cpu = Pixels(files, PREPROCESSING, steps, seed=1).read(ROWS, 1)
    monkeypatch.setattr(Pixels, "_warps_batches", lambda self, device: in_batches and not self._has_own)
    source, states = Pixels(files, PREPROCESSING, steps, seed=1), (torch.get_rng_state(), random.getstate())
    pixels, order = source.read(ROWS, 1), np.random.default_rng(0).permutation(8)
    assert share_unlike(pixels.numpy(), on_cpu.numpy()) < 0.01
    assert torch.equal(fed(Runtime(CPU.device, workers=3), source, np.split(order, [1, 5]), 1), pixels[order])
    assert not torch.equal(source.read(ROWS, 2), pixels)
    assert not torch.equal(Pixels(files, PREPROCESSING, steps, seed=2).read(ROWS, 1), pixels)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]


@on_gpu
@pytest.mark.parametrize("steps", [BUILT_IN, ["flip", JITTER]])
def test_a_gpu_augments_as_a_cpu_does(files, steps):
    source = Pixels(files, PREPROCESSING, steps)
    pixels = fed(CUDA, source, [ROWS], 1)
    assert torch.equal(pixels, fed(CUDA, source, np.split(ROWS, [1, 5]), 1))
    assert share_unlike(pixels.numpy(), source.read(ROWS, 1).numpy()) < 0.01


def test_a_users_transforms_may_nest_and_return_tensors(files):
    parts = [{"_target_": f"torchvision.transforms.{name}"} for name in ("RandomVerticalFlip", "PILToTensor")]
    parts[0]["p"] = 1
    source = Pixels(files, PREPROCESSING, [{"_target_": "torchvision.transforms.Compose", "transforms": parts}])
    assert torch.equal(source.read(ROWS), Pixels(files, PREPROCESSING).read(ROWS).flip(2))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (None, {"brightness": 1}, "without a _target_"),
        ("ColourJitter", {}, "ColourJitter .* cannot be built.* Check the name"),
        ("ColorJitter", {"brigthness": 1}, "brigthness.* Check its arguments"),
        ("InterpolationMode", {"value": "nearest"}, "cannot be called"),
        ("Normalize", {"mean": [0], "std": [1]}, "failed.* RGB PIL image"),
        ("ToTensor", {}, r"returned a float32 tensor of shape \[3, 32, 32\]"),
        ("CenterCrop", {"size": 9}, "returned an image of 9 x 9 pixels.* 32 x 32"),
    ],
)
def test_a_wrong_transform_gets_a_clear_error(files, name, arguments, message):
    with pytest.raises(CzslError, match=message):
        Pixels(
            files, PREPROCESSING, [arguments | ({"_target_": f"torchvision.transforms.{name}"} if name else {})]
        ).read(ROWS)


def test_a_users_transform_reaches_training(tmp_path):
    with pytest.raises(CzslError, match="returned an image of 9 x 9"):
        train(tmp_path, "model=compcos", "trainer.augment=[flip,{_target_:torchvision.transforms.CenterCrop,size:9}]")
