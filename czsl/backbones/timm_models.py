"""ViTs and CNNs through timm."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.base import loading_weights
from czsl.backbones.tunable import TunableBackbone, evenly_spaced, side_by_side, with_global_token
from czsl.backbones.tuning import Blocks, Tuning
from czsl.backbones.weights import load_weights, name_for, read_weights
from czsl.config.validation import Count
from czsl.data.transforms import Preprocessing
from czsl.utils.errors import CzslError, first_few
from czsl.utils.files import local_path, weights_file


class TimmBackbone(TunableBackbone):
    """A ViT or CNN of timm. One without a class token gets the mean of its grid as the global token.

    Args:
        name: a timm name, `hf-hub:REPOSITORY`, or a folder with timm's `config.json`.
        pretrained: a weights file for that architecture, in place of the name's own weights. Its classifier is dropped.
        quick_gelu: builds the model with QuickGELU. None does so where timm notes that the weights need it.
        resize, crop: the shorter side in pixels, and then the side of the centred square.
        depths: above 1, tokens from this many evenly spaced stages are normalised and put side by side.
        mirror: averages the global token with that of the mirrored image.
        random_weights: loads no weights, for tests and timing.
        tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing: see `Tuning`.
    """

    def __init__(
        self,
        *,
        name: str,
        pretrained: str | None = None,
        quick_gelu: bool | None = None,
        resize: Count = 256,
        crop: Count = 224,
        depths: Count = 1,
        mirror: bool = False,
        random_weights: bool = False,
        tuned_blocks: Blocks = 0,
        lora_blocks: Blocks = 0,
        lora_rank: Count = 4,
        adapter_blocks: Blocks = 0,
        adapter_rank: Count = 64,
        gradient_checkpointing: bool = False,
    ) -> None:
        tuning = Tuning(tuned_blocks, lora_blocks, lora_rank, adapter_blocks, adapter_rank, gradient_checkpointing)
        with loading_weights(name):
            network = _load(name, pretrained, quick_gelu, random_weights)
        settings = network.pretrained_cfg
        usual_crop = settings["input_size"][-1]
        if settings.get("fixed_input_size") and usual_crop != crop:
            raise CzslError(f"{name} takes one image size. Set backbone.crop={usual_crop}.")
        preprocessing = Preprocessing(resize, crop, "bilinear", tuple(settings["mean"]), tuple(settings["std"]))
        super().__init__(0, preprocessing, mirror)
        self.network = network
        self.has_class_token = getattr(network, "cls_token", None) is not None
        if depths > 1 and not hasattr(network, "forward_intermediates"):
            raise CzslError(f"timm gives only the last layer of {name}. Set backbone.depths=1.")
        self.stages = evenly_spaced(depths, len(network.feature_info), name) if depths > 1 else []
        self.set_up(network, name, tuning, usual_crop)

    def features(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return side_by_side(self._tokens_per_stage(images)) if self.stages else self.network.forward_features(images)

    def as_tokens(self, features: Tensor) -> Tensor:
        if self.stages:
            return features
        return with_global_token(grid_of(self.network, features), features[:, 0] if self.has_class_token else None)

    def extra_repr(self) -> str:
        return f"stages={self.stages}" if self.stages else ""  # part of the token cache's key

    def _tokens_per_stage(self, images: Tensor) -> list[Tensor]:
        """A CNN's finer grids are averaged down to its last."""
        options = {"return_prefix_tokens": True} if self.has_class_token else {}
        outputs = self.network.forward_intermediates(images, indices=self.stages, intermediates_only=True, **options)
        outputs = [(maps, first[:, 0]) for maps, first in outputs] if options else [(maps, None) for maps in outputs]
        size = outputs[-1][0].shape[-2:]
        return [with_global_token(F.adaptive_avg_pool2d(maps, size).flatten(2).mT, token) for maps, token in outputs]


def grid_of(network: Any, features: Tensor) -> Tensor:
    """The output of `forward_features` -> [B, patches, D], without class and register tokens."""
    if features.ndim == 3:
        return features[:, getattr(network, "num_prefix_tokens", 0) :]
    return features.flatten(1, 2) if getattr(network, "output_fmt", "NCHW") == "NHWC" else features.flatten(2).mT


def _load(name: str, pretrained: str | None, quick_gelu: bool | None, random_weights: bool) -> Any:
    """The network without its classifier."""
    import timm

    source = name_for("timm", name)
    if quick_gelu is None:
        quick_gelu = _needs_quick_gelu(_config_of(source))
    options = {"num_classes": 0} | ({"act_layer": "quick_gelu"} if quick_gelu else {})
    network = timm.create_model(source, pretrained=not (random_weights or pretrained), **options)
    if random_weights:
        return network
    if pretrained:
        file = weights_file(pretrained)
        if file is None:
            raise CzslError(f"There is no weights file at {pretrained}. A tag goes in backbone.name, after a dot.")
        _require_one_preprocessing(source)
        classifier = network.pretrained_cfg["classifier"]
        dropped = tuple(f"{layer}." for layer in ([classifier] if isinstance(classifier, str) else classifier))
        weights = {key: tensor for key, tensor in read_weights(file).items() if not key.startswith(dropped)}
        load_weights(network, weights, file, name)
    elif local_path(name):
        # Without its classifier, timm leaves whatever a folder lacks at random, so that differs in a second copy.
        again = timm.create_model(source, pretrained=True, **options).state_dict()
        if missing := [key for key, tensor in network.state_dict().items() if not torch.equal(tensor, again[key])]:
            raise CzslError(f"{name} has no weights for {first_few(missing)}. Download it again, or use another model.")
    return network


def _config_of(source: str) -> dict[str, Any]:
    import timm

    scheme, place = timm.models.parse_model_name(source)
    if scheme:
        hub = timm.models._hub
        return (hub.load_model_config_from_hf if scheme == "hf-hub" else hub.load_model_config_from_path)(place)[0]
    config = timm.get_pretrained_cfg(source)
    return config.to_dict() if config else {}


def _needs_quick_gelu(config: dict[str, Any]) -> bool:
    """timm builds such weights with GELU unless the name says otherwise, and only notes it."""
    import timm

    # The copy of a config in a folder may be older than the note.
    published = f"{config.get('architecture')}.{config.get('tag')}"
    notes = timm.get_pretrained_cfg(published).notes if published in timm.list_pretrained() else config.get("notes")
    return "quickgelu" in str(notes).lower()


def _require_one_preprocessing(source: str) -> None:
    """A file does not say which of an architecture's published weights it began as."""
    import timm

    tagged = [name for name in timm.list_pretrained() if name.startswith(f"{source}.")]
    configs = map(_config_of, tagged)
    if len({(*config["mean"], *config["std"], _needs_quick_gelu(config)) for config in configs}) > 1:
        raise CzslError(
            f"The weights of {source} differ in their normalisation or activation. Set backbone.name to those that "
            f"the file began as, or was trained like: {first_few(tagged, 30)}."
        )
