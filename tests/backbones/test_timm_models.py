import pytest
import timm
import torch
import torch.nn.functional as F

from czsl.backbones.timm_models import TimmBackbone
from czsl.utils.errors import CzslError


@pytest.mark.parametrize(("name", "crop", "tokens"), [("resnet18.a1_in1k", 64, 5), ("test_vit.r160_in1k", 160, 101)])
def test_the_global_token_of_a_timm_model_is_its_pooled_output(name, crop, tokens):
    backbone = TimmBackbone(name=name, resize=crop, crop=crop, random_weights=True).train()
    network = timm.create_model(name, num_classes=0).eval()
    network.load_state_dict(backbone.network.state_dict())
    images = torch.randn(2, 3, crop, crop)
    assert backbone.encode(images).shape == (2, tokens, backbone.width)
    torch.testing.assert_close(backbone.encode(images)[:, 0], network(images))


@pytest.mark.parametrize(
    ("name", "crop", "layers"),
    [("resnet18.a1_in1k", 64, ["layer1", "layer3", "layer4"]), ("test_vit.r160_in1k", 160, ["blocks.2", "blocks.5"])],
)
def test_several_depths_are_each_layers_normalised_global_token(name, crop, layers):
    backbone = TimmBackbone(name=name, resize=crop, crop=crop, depths=len(layers), random_weights=True)
    outputs = []
    for layer in layers:
        backbone.network.get_submodule(layer).register_forward_hook(lambda _, __, output: outputs.append(output))
    tokens = backbone.encode(torch.randn(2, 3, crop, crop))
    pooled = [output.mean(dim=(2, 3)) if output.ndim == 4 else output[:, 0] for output in outputs]
    assert tokens.shape[-1] == backbone.width
    torch.testing.assert_close(tokens[:, 0], torch.cat([F.layer_norm(part, part.shape[1:]) for part in pooled], dim=1))
    with pytest.raises(CzslError, match=r"stages\. Use at most that"):
        TimmBackbone(name=name, resize=crop, crop=crop, depths=7, random_weights=True)
