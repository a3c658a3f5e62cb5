"""PLID's random views: a resized crop and a flip, then AugMix (Hendrycks et al., 2020) at its lowest severity.

A view is a function of its image and a row of uniform draws, so a whole batch is made at once on the device.
Shapes: B images, N views of each, V views in all, S pixels per side.
"""

import math
import zlib

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.data.augmentation import CROP_AREAS, CROP_RATIOS, CROP_TRIES
from czsl.models.parts import in_chunks

OPERATIONS = (
    *("autocontrast", "equalise", "posterise", "solarise"),
    *("rotate", "shear_x", "shear_y", "translate_x", "translate_y"),
)
CHAINS = 3
STEPS = 3
CROP_DRAWS = 2 * CROP_TRIES + 3  # an area and a ratio for each try, the place, the flip
CHAIN_DRAWS = 2 + 3 * STEPS  # its weight and length; each step's operation, level and sign
DRAWS = CROP_DRAWS + 1 + CHAINS * CHAIN_DRAWS


def random_views(pixels: Tensor, count: int, repeatable: bool) -> Tensor:
    """uint8 [B, 3, S, S] -> [B, N, 3, S, S]. If `repeatable`, an image's own pixels seed its views."""
    if repeatable:
        seeds = (zlib.crc32(image.tobytes()) for image in pixels.cpu().numpy())
        draws = torch.stack([torch.rand(count, DRAWS, generator=torch.Generator().manual_seed(s)) for s in seeds])
    else:
        draws = torch.rand(len(pixels), count, DRAWS, device=pixels.device)
    images = pixels.repeat_interleave(count, dim=0)
    views = in_chunks(_views, images, draws.to(pixels.device).flatten(0, 1), row_size=pixels[0].numel())
    return views.unflatten(0, (len(pixels), count))


def _views(pixels: Tensor, draws: Tensor) -> Tensor:
    crop, share, chains = draws.split([CROP_DRAWS, 1, CHAINS * CHAIN_DRAWS], dim=1)
    cropped = resized_crops(pixels, crop)
    chains = chains.unflatten(1, (CHAINS, CHAIN_DRAWS))
    weights = -chains[:, :, 0].clamp_min(1e-9).log()
    weights = (1 - share) * weights / weights.sum(dim=1, keepdim=True)  # Dirichlet(1, 1, 1)
    mixed = share[:, :, None, None] * cropped
    for weight, chain in zip(weights.T, chains.unbind(dim=1), strict=True):
        changed = cropped
        for step, (choice, level, sign) in enumerate(chain[:, 2:].T.unflatten(0, (STEPS, 3))):
            operations = torch.where(STEPS * chain[:, 1] >= step, (choice * len(OPERATIONS)).long(), -1)
            changed = operated(changed, operations, (0.1 + 0.9 * level) * torch.where(sign < 0.5, -1, 1))
        mixed += weight[:, None, None, None] * changed
    return mixed.round().to(torch.uint8)


def resized_crops(pixels: Tensor, draws: Tensor) -> Tensor:
    """RandomResizedCrop and RandomHorizontalFlip. If no try fits, the crop is the whole image."""
    areas, ratios, place, flip = draws.split([CROP_TRIES, CROP_TRIES, 2, 1], dim=1)
    areas = CROP_AREAS[0] + areas * (CROP_AREAS[1] - CROP_AREAS[0])
    ratios = CROP_RATIOS[0] * (ratios * math.log(CROP_RATIOS[1] / CROP_RATIOS[0])).exp()
    tries = F.pad(torch.stack([areas * ratios, areas / ratios], dim=2).sqrt(), (0, 0, 0, 1), value=1.0)
    first = (tries <= 1).all(dim=2).byte().argmax(dim=1)
    sizes = tries.take_along_dim(first[:, None, None], dim=1)[:, 0]
    wide, high = sizes.T
    x, y = ((2 * place - 1) * (1 - sizes)).T
    zero = torch.zeros_like(x)
    return _warped(pixels, [torch.where(flip[:, 0] < 0.5, -wide, wide), zero, x, zero, high, y], "border")


def operated(pixels: Tensor, operations: Tensor, levels: Tensor) -> Tensor:
    """Each image after one of `OPERATIONS`, by its index, or as it is for -1. `levels` [V] lie between -1 and 1."""
    chosen = {name: operations == index for index, name in enumerate(OPERATIONS)}
    side = pixels.shape[-1]
    angle = (3 * levels).trunc().deg2rad() * chosen["rotate"]
    shear_x, shear_y = (0.03 * levels * chosen[name] for name in ("shear_x", "shear_y"))
    x, y = ((levels * side / 30).trunc() * 2 / side * chosen[name] for name in ("translate_x", "translate_y"))
    cos = angle.cos()
    sin = angle.sin()
    matrices = [cos, shear_x - sin, x + shear_x, shear_y + sin, cos, y + shear_y]  # a shear is about the corner
    return _warped(_recoloured(pixels, chosen, levels.abs()), matrices, "zeros")


def _recoloured(pixels: Tensor, chosen: dict[str, Tensor], levels: Tensor) -> Tensor:
    """Pillow's four operations, each as a table [V, 3, 256] of what a value becomes."""
    values = pixels.flatten(2).long()
    same = torch.arange(256, device=pixels.device)
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, values.new_ones(()).expand_as(values))
    darkest = torch.where(counts > 0, same, 255).amin(dim=2, keepdim=True)
    brightest = torch.where(counts > 0, same, 0).amax(dim=2, keepdim=True)
    span = brightest - darkest
    step = (values.shape[2] - counts.gather(2, brightest)) // 255
    tables = {
        "autocontrast": torch.where(span > 0, (same - darkest) * 255 // span.clamp_min(1), same),
        "equalise": torch.where(step > 0, (counts.cumsum(dim=2) - counts + step // 2) // step.clamp_min(1), same),
        "posterise": same // 16 * 16,
        "solarise": torch.where(same < 256 - (25.6 * levels).long()[:, None, None], same, 255 - same),
    }
    table = same
    for name, candidate in tables.items():
        table = torch.where(chosen[name][:, None, None], candidate, table)
    return table.clamp(0, 255).to(torch.uint8).gather(2, values).view(pixels.shape)


def _warped(pixels: Tensor, matrices: list[Tensor], padding: str) -> Tensor:
    """`matrices` are the six entries [V] of an affine map from the result to the image, both spanning -1 to 1."""
    side = pixels.shape[-1]
    xs = (2 * torch.arange(side, device=pixels.device) + 1) / side - 1
    a, b, c, d, e, f = (entry[:, None, None] for entry in matrices)
    # No matmul, whose rounding would depend on the batch and the precision.
    grid = torch.stack([a * xs + (b * xs[:, None] + c), d * xs + (e * xs[:, None] + f)], dim=-1)
    return F.grid_sample(pixels.float(), grid, "bilinear", padding, align_corners=False).round_().to(torch.uint8)
