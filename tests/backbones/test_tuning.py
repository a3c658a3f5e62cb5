import copy

import open_clip
import pytest
import torch
from torch import nn

from czsl.backbones.tuning import BlockAdapters
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import backbone_of, folder_of
from tests.helpers import miniature_clip
from tests.models.support import shaken, trainable

VITS = ["clip", "open_siglip", "test_vit", "eva02_tiny_patch14_224", "dinov2", "dinov3_vit", "vit", "siglip"]
STAGED = ["open_convnext", "test_resnet", "test_efficientnet", "test_convnext", "swin", "convnext", "resnet"]
PIXELS = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def exact_tokens(backbone):
    return backbone.tuned_tokens(backbone.encode(backbone.normalise(PIXELS)))


def step(backbone):
    """Returns the names of the tensors that changed."""
    before = copy.deepcopy(backbone.state_dict())
    tokens = backbone.train().tokens(PIXELS, patches=True)
    (tokens * torch.randn_like(tokens)).sum().backward()
    assert [name for name, parameter in trainable(backbone).items() if parameter.grad is None] == []
    torch.optim.SGD(trainable(backbone).values(), lr=1e-3, weight_decay=1.0).step()
    backbone.eval()
    return {name for name, tensor in backbone.state_dict().items() if not torch.equal(tensor, before[name])}


@pytest.mark.parametrize("kind", VITS + STAGED)
def test_tuning_starts_as_the_frozen_backbone_and_a_checkpoint_holds_what_it_changes(kind):
    frozen, digests = backbone_of(kind), set()
    keys = ["tuned_blocks", "lora_blocks", "adapter_blocks"] if kind in VITS else ["tuned_blocks"]
    for options in [*({key: 1} for key in keys), dict.fromkeys(keys, "all")]:
        backbone = backbone_of(kind, **options)
        torch.testing.assert_close(exact_tokens(backbone), exact_tokens(frozen), atol=1e-5, rtol=1e-4)
        assert backbone.has_frozen_part == ("all" not in options.values())
        digest = backbone.frozen_digest()
        cached = backbone.frozen_tokens(PIXELS, patches=False) if backbone.has_frozen_part else None

        untrained = copy.deepcopy(backbone)
        assert step(shaken(backbone)) == backbone.tuned_names()
        torch.testing.assert_close(backbone.signature(), frozen.signature())
        assert not torch.allclose(exact_tokens(backbone), exact_tokens(untrained))
        untrained.load_state_dict({name: backbone.state_dict()[name] for name in backbone.tuned_names()}, strict=False)
        assert torch.equal(exact_tokens(untrained), exact_tokens(backbone))
        if backbone.has_frozen_part:
            assert torch.equal(backbone.tokens(cached, patches=True), backbone.tokens(PIXELS, patches=True))
            digests |= {digest, backbone.frozen_digest()}
    assert len(digests) == 1
    assert frozen.frozen_digest() not in digests


@pytest.mark.parametrize(
    ("kind", "stem"), [("clip", "clip.visual.conv1.weight"), ("test_resnet", "network.bn1.running_mean")]
)
def test_all_includes_the_stem(kind, stem):
    assert stem in backbone_of(kind, tuned_blocks="all").tuned_names()


def test_several_depths_of_a_tuned_network_are_computed_from_pixels():
    backbone = backbone_of("test_resnet", depths=2, tuned_blocks=1)
    assert not backbone.has_frozen_part
    torch.testing.assert_close(backbone.tokens(PIXELS, True), exact_tokens(backbone_of("test_resnet", depths=2)))
    assert {name.split(".")[1] for name in step(backbone)} == {"layer4"}


def test_adapters_follow_their_equation_and_each_blocks_tokens_can_be_had():
    backbone = shaken(backbone_of("clip", adapter_blocks="all", adapter_rank=4))
    visual = open_clip.create_model(miniature_clip()).eval().visual

    def adapter(layers, x):
        return 0.1 * ((x @ layers.down.weight.T + layers.down.bias).relu() @ layers.up.weight.T + layers.up.bias)

    x, expected = visual._embeds(backbone.normalise(PIXELS)), []
    for block, ours in zip(visual.transformer.resblocks, backbone.top_blocks, strict=True):
        x = x + block.attention(block.ln_1(x)) + adapter(ours.adapters.attention, x)
        x = x + block.mlp(block.ln_2(x)) + adapter(ours.adapters.mlp, x)
        expected.append(x)
    torch.testing.assert_close(backbone.block_tokens(PIXELS), torch.stack(expected, dim=1))

    top = backbone_of("clip", adapter_blocks=1)
    assert torch.equal(top.block_tokens(top.frozen_tokens(PIXELS, True)), top.tokens(PIXELS, True)[:, None])
    with pytest.raises(CzslError, match="adapter_blocks above 0"):
        backbone_of("clip").block_tokens(PIXELS)


@pytest.mark.parametrize("blocks", [1, "all"])
def test_mixed_precision_does_not_round_away_what_an_adapter_adds(blocks):
    backbone = backbone_of("clip", adapter_blocks=blocks)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        before = backbone.block_tokens(PIXELS)[:, -1]
        backbone.top_blocks[-1].adapters.mlp.up.bias += 0.01
        added = backbone.block_tokens(PIXELS)[:, -1] - before
    torch.testing.assert_close(added, torch.full_like(added, 0.001), atol=2e-5, rtol=0)


def test_the_published_parameter_counts_of_vit_l():
    with torch.device("meta"):
        assert 24 * sum(p.numel() for p in BlockAdapters(1024, 64).parameters()) == 6_343_680

    def block(width):
        return 12 * width**2 + 13 * width

    assert block(1024) == 12_596_224
    assert sum(p.numel() for p in trainable(backbone_of("clip", tuned_blocks=1)).values()) == block(32)


def test_only_adapters_and_tuned_batch_norms_follow_the_mode():
    def active(backbone):
        kinds = nn.Dropout | nn.BatchNorm2d
        return {name for name, module in backbone.named_modules() if module.training and isinstance(module, kinds)}

    vit, cnn = backbone_of("test_vit", adapter_blocks=1, tuned_blocks=1), backbone_of("test_resnet", tuned_blocks=1)
    assert active(vit.train()) == {f"network.blocks.1.adapters.{part}.dropout" for part in ("attention", "mlp")}
    assert {name.split(".")[1] for name in active(cnn.train())} == {"layer4"}
    assert active(vit.eval()) == active(cnn.eval()) == set()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("clip", {"lora_blocks": 2, "adapter_blocks": 1}),
        ("dinov3_vit", {"adapter_blocks": 1}),
        ("resnet", {"tuned_blocks": "all"}),
    ],
)
def test_gradient_checkpointing_changes_no_step(kind, options):
    folder_of(kind)  # making it draws random numbers
    states = []
    for recompute in False, True:
        torch.manual_seed(0)
        backbone, passes = shaken(backbone_of(kind, gradient_checkpointing=recompute, **options)), []
        leaf = next(module for module in backbone.top_blocks[-1].modules() if not list(module.children()))
        leaf.register_forward_pre_hook(lambda *_, seen=passes: seen.append(1))
        step(backbone)
        assert len(passes) == 1 + recompute
        states.append(backbone.state_dict())
    torch.testing.assert_close(*states)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("test_resnet", {"lora_blocks": 1}, "Set backbone.lora_blocks=0"),
        ("convnext", {"adapter_blocks": "all"}, "Set backbone.adapter_blocks=0"),
        ("swin", {"lora_blocks": 1}, "plain ViT"),
        ("dinov2", {"tuned_blocks": 3}, "has 2 blocks"),
        ("test_vit", {"tuned_blocks": 1, "mirror": True}, "Set backbone.tuned_blocks=0"),
    ],
)
def test_tuning_that_cannot_be_done(kind, options, message):
    with pytest.raises(CzslError, match=message):
        backbone_of(kind, **options)


@pytest.mark.parametrize("options", [{"random_weights": True}, {"lora_blocks": 1, "adapter_blocks": 1}])
@pytest.mark.parametrize("kind", ["clip", "test_vit", "vit"])
def test_frozen_tokens_do_not_depend_on_the_seed(kind, options):
    def frozen(seed):
        torch.manual_seed(seed)
        backbone = backbone_of(kind, **options)
        return backbone.frozen_digest(), backbone.frozen_tokens(PIXELS, True).tolist()

    assert frozen(1) == frozen(2)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["clip", "dinov3_vit", "test_resnet"])
def test_on_a_gpu_frozen_tokens_are_computed_in_fp16(kind):
    backbone, pixels = backbone_of(kind, tuned_blocks=1).cuda(), PIXELS.cuda()
    with torch.autocast("cuda", torch.float16):
        expected = backbone.encode(backbone.normalise(pixels)).half()
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.equal(backbone.frozen_tokens(pixels, patches=True), expected)
        assert backbone.tokens(pixels, patches=True).isfinite().all()
