"""A backbone around any library's image network, whose top blocks can be trained. Shapes are those of base.py."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.base import Backbone
from czsl.backbones.blocks import Call, Cut, find_blocks, hooked, state_of
from czsl.backbones.tuning import Tuning, norms_of
from czsl.utils.errors import CzslError, brief

log = logging.getLogger(__name__)


class TunableBackbone(Backbone):
    """A backbone around an image network, whose top blocks can be fine-tuned while the rest is cached.

    A subclass defines `features` and `as_tokens`, and ends its constructor with `set_up`. docs/extending.md has an
    example.
    """

    def features(self, images: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W] -> the network's own output, in any shape."""
        raise NotImplementedError

    def as_tokens(self, features: Tensor) -> Tensor:
        """The output of `features` -> [B, T, D]."""
        return features

    def set_up(self, network: nn.Module, name: str, tuning: Tuning, usual_crop: object = 224) -> Tensor:
        """Freezes the backbone, applies `tuning` and sets `width`.

        Args:
            network: the submodule that `features` runs, in which the blocks are looked for.
            name: the model's name, for errors.
            tuning: what is trained.
            usual_crop: the image size to advise if the network cannot read the one that is set.

        Returns:
            The pretrained tokens [1, T, D] of the test pattern.
        """
        if self.mirror and tuning.keys_in_use:
            zeros = " ".join(f"backbone.{key}=0" for key in tuning.keys_in_use)
            raise CzslError(f"backbone.mirror averages the frozen tower's output. Set {zeros}.")
        self.requires_grad_(False).eval()
        blocks = find_blocks(network)
        self.top_blocks = max((tuning.top(key, blocks, name) for key in tuning.keys_in_use), key=len, default=[])
        self.is_tuned = bool(tuning.keys_in_use)

        calls: list[Call] = []
        watched = {*network.children(), *blocks, *(norm for block in blocks for norm in norms_of(block))}
        with reading_crop(name, self.preprocessing.crop, usual_crop):
            with hooked(watched if self.is_tuned else (), lambda *call: calls.append(Call(*call))):
                features = self._repeatable_features(name)
            tokens = self.as_tokens(features)
            if math.isqrt(patches := tokens.shape[1] - 1) ** 2 != patches or not patches:
                raise ValueError(f"its {patches} patches are no square grid")
        self.width = tokens.shape[-1]
        self._signature = {"image encoder": tokens[0].mean(dim=0)}

        self.cut = None
        if self.is_tuned and not tuning.reaches_all:
            inner = {norm for block in blocks for norm in norms_of(block)}
            self.cut = Cut.below(self.top_blocks, [call for call in calls if call.module not in inner], features)
            if self.cut is None:
                log.warning(f"No tokens are cached: the output of {name} needs more than its top blocks' input.")
        self.has_frozen_part = not self.is_tuned or self.cut is not None
        self._description = repr(self) + (f" without {len(self.top_blocks)} blocks" if self.is_tuned else "")
        self._network_name = next(key for key, module in self.named_modules() if module is network)

        tuning.apply(blocks, calls, name)
        self.eval()
        if tuning.tuned_blocks == "all":
            self._train_all_that_is_used(network)
        return tokens

    def encode(self, images: Tensor) -> Tensor:
        return self.cut.lower(self.features, images) if self.cut else self.as_tokens(self.features(images))

    def tuned_tokens(self, tokens: Tensor) -> Tensor:
        return self.as_tokens(self.cut.upper(tokens)) if self.cut else tokens

    def block_tokens(self, inputs: Tensor) -> Tensor:
        states: list[Tensor] = []
        with hooked(self.top_blocks, lambda *call: states.append(state_of(call[-1]))):
            self.tokens(inputs, patches=True)
        if not states or any(state.ndim != 3 or state.shape != states[0].shape for state in states):
            return super().block_tokens(inputs)
        return torch.stack(states, dim=1).float()

    def signature(self) -> dict[str, Tensor]:
        return self._signature

    def frozen_state(self) -> dict[str, Tensor]:
        tuned = tuple(f"{name}." for name, module in self.named_modules() if module in self.top_blocks)
        state = self.state_dict().items()
        return {key: t for key, t in state if key.startswith(f"{self._network_name}.") and not key.startswith(tuned)}

    def frozen_description(self) -> str:
        return self._description

    def _repeatable_features(self, name: str) -> Tensor:
        before = torch.get_rng_state()
        with torch.random.fork_rng(devices=[]):
            features = self.features(self.test_pattern())
            drew = not torch.equal(torch.get_rng_state(), before)
            if drew and not torch.allclose(features, self.features(self.test_pattern())):
                raise CzslError(f"{name} gives other tokens in every pass, as a masked autoencoder does. Use another.")
        return features

    def _train_all_that_is_used(self, network: nn.Module) -> None:
        """A weight that never gets a gradient, such as a classifier's, would stall training on several GPUs."""
        parameters = list(network.requires_grad_(True).parameters())
        with torch.enable_grad():
            gradients = torch.autograd.grad(self.encode(self.test_pattern()).sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)


@contextmanager
def reading_crop(name: str, crop: int, usual_crop: object) -> Iterator[None]:
    """Turns the failure of a network's first pass into an error that names the image size to use."""
    try:
        yield
    except (RuntimeError, ValueError, AssertionError) as error:
        fix = f"Set backbone.crop={usual_crop}, its own size, and backbone.resize to at least that."
        raise CzslError(
            f"{name} cannot read images of {crop} x {crop} pixels: {brief(error)}\n"
            + ("Use another backbone." if crop == usual_crop else fix)
        ) from error


def with_global_token(grid: Tensor, token: Tensor | None = None) -> Tensor:
    """[B, T - 1, D] -> [B, T, D]. Without `token` [B, D], the grid's mean comes first."""
    return torch.cat([(grid.mean(dim=1) if token is None else token)[:, None], grid], dim=1)


def evenly_spaced(depths: int, stages: int, name: str) -> list[int]:
    """The indices of `depths` of a network's `stages`, ending with the last.

    A network pretrained to name objects learns to ignore colour and texture, which is what many attributes are. Its
    early stages still have them.
    """
    if depths > stages:
        raise CzslError(f"backbone.depths={depths}, but {name} has {stages} stages. Use at most that.")
    return [(stages * count - 1) // depths for count in range(1, depths + 1)]


def side_by_side(tokens: Sequence[Tensor]) -> Tensor:
    """Concatenates tokens [B, T, width] by width. Each is normalised first, as the scale differs with depth."""
    return torch.cat([F.layer_norm(part, part.shape[-1:]) for part in tokens], dim=-1)
