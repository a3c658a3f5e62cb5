"""What a model may ask of a backbone. Shapes: B images, T tokens (the global one first), D width."""

import errno
import hashlib
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from czsl.backbones.text_tower import TextTower
from czsl.backbones.tuning import Bottleneck, tuned_batch_norms
from czsl.data.tokens import check_range
from czsl.data.transforms import Preprocessing
from czsl.utils import bf16
from czsl.utils.errors import CzslError

CPU_SLICE = 16  # images at a time: bounds memory, and is faster than a large batch on a CPU
GPU_SLICE = 256


class Backbone(nn.Module):
    """Turns images into tokens [B, T, D]: a global token, then a square grid of patches, row by row.

    It has two stages. `encode` is frozen, so its output can be cached, and `tuned_tokens` holds whatever is trained.
    A frozen backbone defines only `encode`, and its keyword-only arguments are its keys. A model calls `tokens`.

    Args:
        width: D.
        preprocessing: how an image is resized, cropped and normalised.
        mirror: averages the global token with that of the mirrored image.
    """

    mean: Tensor
    std: Tensor
    has_frozen_part = True  # if not, there is nothing to cache, and `encode` may be trained
    own_digest = ""  # of the options and code of a user's class, which neither its weights nor its `repr` show

    def __init__(self, width: int, preprocessing: Preprocessing, mirror: bool = False) -> None:
        super().__init__()
        self.width = width
        self.preprocessing = preprocessing
        self.mirror = mirror
        self.is_tuned = False
        self._bf16_products = bf16.Bf16Products()
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def encode(self, images: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W] -> [B, T, D]: the global token, then a square grid, row by row."""
        raise NotImplementedError

    def tuned_tokens(self, tokens: Tensor) -> Tensor:
        """The output of `encode`, in float32 -> the final tokens [B, T, D], with gradients."""
        return tokens

    def tokens(self, inputs: Tensor, patches: bool) -> Tensor:
        """uint8 pixels [B, 3, H, W], or their cached frozen tokens -> [B, T, D]. Without `patches`, T is 1."""
        if inputs.dtype == torch.uint8:
            inputs = (
                self.frozen_tokens(inputs, patches) if self.has_frozen_part else self.encode(self.normalise(inputs))
            )
        tokens = self.tuned_tokens(inputs.float())
        return (tokens if patches else tokens[:, :1]).float()

    def block_tokens(self, inputs: Tensor) -> Tensor:
        """As `tokens`, but the output of each of the M tuned blocks, lowest first: [B, M, T, D]."""
        raise CzslError("This model reads the tuned blocks of a ViT. Use one, and set backbone.adapter_blocks above 0.")

    def tuned_names(self) -> set[str]:
        """The entries of `state_dict` that training changes, and so a checkpoint stores."""
        statistics = {name for key, norm in tuned_batch_norms(self).items() for name, _ in norm.named_buffers(key)}
        return statistics | {name for name, parameter in self.named_parameters() if parameter.requires_grad}

    def frozen_state(self) -> dict[str, Tensor]:
        """The tensors that decide what `encode` returns."""
        return self.state_dict()

    def train(self, mode: bool = True) -> Self:
        """Only adapters and trained BatchNorms follow `mode`. All other dropout and statistics stay as pretrained."""
        super().train(False)
        for module in *tuned_batch_norms(self).values(), *(m for m in self.modules() if isinstance(m, Bottleneck)):
            module.train(mode)
        return self

    def normalise(self, pixels: Tensor) -> Tensor:
        """uint8 pixels [B, 3, H, W] -> the float images that `encode` takes."""
        return (pixels / 255 - self.mean) / self.std

    @torch.no_grad()
    def frozen_tokens(self, pixels: Tensor, patches: bool) -> Tensor:
        """uint8 images -> float16 tokens. Rounded with or without a cache, so that the cache changes no result."""
        if not self.has_frozen_part:
            raise RuntimeError("No part of this backbone is frozen, so its tokens must not be cached.")
        kept = slice(None if patches or self.is_tuned else 1)
        precision, images = self._frozen_pass(pixels)
        with precision:
            parts = [self.encode_views(self.normalise(part))[:, kept].half() for part in pixels.split(images)]
        with torch.autocast(pixels.device.type, enabled=False):  # under bf16, cat refuses float16
            tokens = torch.cat(parts)
        if tokens.is_cpu:  # on a GPU the check would make every step wait
            check_range(tokens)
        return tokens

    def uses_bf16_products(self) -> bool:
        """Whether the frozen pass does, under the runtime's `autocast`."""
        return self.mean.is_cpu and bf16.IS_ALLOWED.get() and bf16.gains_from_bf16(self)

    def _frozen_pass(self, pixels: Tensor) -> tuple[AbstractContextManager[None], int]:
        """Its precision, and how many images it takes at a time."""
        if self.uses_bf16_products():
            return self._bf16_products.enabled(), bf16.IMAGES_AT_A_TIME
        if pixels.is_cuda and torch.is_autocast_enabled("cuda"):
            return torch.autocast("cuda", torch.float16), GPU_SLICE  # bf16 would lose three bits of the result
        return nullcontext(), CPU_SLICE if pixels.is_cpu else GPU_SLICE

    def encode_views(self, images: Tensor) -> Tensor:
        """As `encode`. With `mirror`, the global token is the mean of the image's and its mirror image's."""
        tokens = self.encode(images)
        if self.mirror:
            tokens[:, 0] = (tokens[:, 0] + self.encode(images.flip(-1))[:, 0]) / 2
        return tokens

    def frozen_digest(self) -> str:
        """A hash of all that decides the output of `encode`. It is part of the token cache's key."""
        # The printed modules cover what weights do not, such as the activation.
        digest = hashlib.sha256((self.frozen_description() + "mirrored" * self.mirror + self.own_digest).encode())
        for name, tensor in self.frozen_state().items():
            digest.update(name.encode())
            digest.update(tensor.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def frozen_description(self) -> str:
        """What decides the output of `encode` beside its weights, as text."""
        return repr(self)

    @torch.no_grad()
    def signature(self) -> dict[str, Tensor]:
        """Each pretrained part's response to a fixed input. Unlike a hash, it survives a library renaming weights."""
        return {"image encoder": self.encode(self.test_pattern())[0].mean(dim=0).cpu()}

    def blank_inputs(self, images: int) -> Tensor:
        """So many inputs for `tokens`, in main memory."""
        return torch.zeros(images, 3, self.preprocessing.crop, self.preprocessing.crop, dtype=torch.uint8)

    def signature_part(self, part: str) -> Tensor | None:
        """One entry of `signature`, by the name under which a checkpoint stored it."""
        return self.signature().get(part)

    def test_pattern(self) -> Tensor:
        """A fixed, normalised image [1, 3, crop, crop]."""
        side = self.preprocessing.crop
        ramp = torch.arange(3 * side * side, device=self.mean.device).view(1, 3, side, side)
        return self.normalise((ramp * ramp // 97) % 256)


class TextBackbone(Backbone):
    """A backbone that also embeds text, in a space of width E that its images share."""

    embedding_width: int
    logit_scale: float  # the pretrained factor on the cosine of an image and a text

    @property
    def text_tower(self) -> TextTower:
        """The frozen text encoder, with its tokenizer."""
        raise NotImplementedError

    def project(self, tokens: Tensor) -> Tensor:
        """[..., D] -> [..., E]. Of the global token, this is the pretrained model's image embedding."""
        raise NotImplementedError


def text_backbone(backbone: Backbone) -> TextBackbone:
    """`backbone` itself, for code that cannot work without a text tower."""
    if not isinstance(backbone, TextBackbone):
        raise CzslError(
            f"This model or its labels need a text tower, and {type(backbone).__name__} has none. Use backbone=clip."
        )
    return backbone


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silences the log warnings of every library."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def loading_weights(name: str, key: str = "backbone.name") -> Iterator[None]:
    """Turns a library's failure to load the model `name` into an error that names the config `key` and the fix.

    Random weights that are made inside it are the same whatever the run's seed.
    """
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    except CzslError:
        raise
    except Exception as error:  # each library and hub client raises types of its own
        chain = list(_causes(error))
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        fix = f"Check {key} and the files that it names"
        if statuses := [link.response.status_code for link in chain if getattr(link, "response", None) is not None]:
            cause = f"the model hub answered with HTTP status {statuses[0]}."  # libraries blame the connection for it
            fix = f"Check the name and your access to the model, or set {key} to a local copy"
        elif any(map(_is_connection_failure, chain)):
            fix = f"Check your connection to the model hub, or set {key} to a local copy"
        raise CzslError(f"Cannot load the pretrained weights of {name}: {cause}\n{fix} (docs/methods.md).") from error


def _causes(error: BaseException | None) -> Iterator[Any]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_connection_failure(error: BaseException) -> bool:
    """Whichever HTTP client a library uses, its chain of errors begins with one of the system's."""
    return (
        isinstance(error, ConnectionError | TimeoutError | socket.gaierror | ssl.SSLError)
        or getattr(error, "errno", None) in (errno.ENETUNREACH, errno.EHOSTUNREACH)
        or type(error).__name__ == "LocalEntryNotFoundError"  # as under HF_HUB_OFFLINE
    )
