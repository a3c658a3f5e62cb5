"""The bf16 frozen pass, forced on any processor."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from czsl.backbones.clip import ClipBackbone
from czsl.data.tokens import Encoding
from czsl.utils import bf16
from czsl.utils.device import Runtime
from tests.helpers import miniature_clip


@pytest.fixture
def packed(monkeypatch):
    """The weights that were packed. Without the instructions, oneDNN runs the same kernels on the rounded values."""
    kernels, weights = torch.ops.mkldnn, []
    pack, product = kernels._reorder_linear_weight, kernels._linear_pointwise
    dtype = torch.bfloat16 if bf16.processor_has_bf16() else torch.float32

    def counted_pack(weight):
        weights.append(weight)
        return pack(weight.to(dtype))

    def rounded_product(inputs, weight, bias, *options):
        return product(inputs.to(dtype), weight, bias.to(dtype), *options).bfloat16()

    monkeypatch.setattr(kernels, "_reorder_linear_weight", counted_pack)
    monkeypatch.setattr(kernels, "_linear_pointwise", rounded_product)
    monkeypatch.setattr(bf16, "processor_has_bf16", lambda: True)
    return weights


@pytest.fixture
def backbone(monkeypatch):
    monkeypatch.setattr(bf16, "LEAST_WIDTH", 16)
    return ClipBackbone(name=miniature_clip())


def tokens_of(backbone, pixels, precision):
    with Runtime.choose("cpu", precision).autocast():
        return backbone.frozen_tokens(pixels, patches=True).float()


def test_tokens_keep_their_direction_and_each_weight_is_packed_once(backbone, packed):
    pixels = torch.randint(256, (20, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    exact, streams = tokens_of(backbone, pixels, "fp32"), set()
    assert not packed
    backbone.clip.visual.transformer.register_forward_hook(lambda *call: streams.add(call[-1].dtype))
    fast = tokens_of(backbone, pixels, "auto")
    assert F.cosine_similarity(fast, exact, dim=-1).min() >= 0.999
    assert not torch.equal(fast, exact)
    assert (sum(weight.numel() for weight in packed), streams) == (2 * 12 * 32**2, {torch.float32})
    assert torch.equal(tokens_of(deepcopy(backbone), pixels, "auto"), fast)


def test_a_model_that_trains_in_bf16_reads_the_same_tokens(backbone, packed):
    pixels = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(tokens_of(backbone, pixels, "bf16"), tokens_of(backbone, pixels, "auto"))


def test_the_patch_embedding_is_not_rounded():
    embedding, images = torch.nn.Conv2d(3, 8, 4, 4), torch.randn(2, 3, 8, 8)
    with bf16.Bf16Products().enabled():
        patches = embedding(images)
    assert torch.equal(patches, embedding(images))


@pytest.mark.parametrize("options", [{}, {"scale": 0.5}, {"is_causal": True}, {"attn_mask": torch.eye(9) > 0}])
def test_attention_stays_accurate_where_all_keys_share_a_large_part(options, monkeypatch):
    monkeypatch.setattr(bf16, "HAS_AMX", False)
    query, key, value = torch.randn(3, 2, 4, 9, 16, generator=torch.Generator().manual_seed(0))
    inputs = query.bfloat16(), (key + 60).bfloat16(), value.bfloat16()
    with bf16.Bf16Products().enabled():
        fast = F.scaled_dot_product_attention(*inputs, **options)
    exact = F.scaled_dot_product_attention(*(tensor.float() for tensor in inputs), **options)
    torch.testing.assert_close(fast.float(), exact, atol=0.04, rtol=0)


def test_its_tokens_are_cached_apart_from_those_of_fp32(backbone, packed, tmp_path):
    for precision in "auto", "fp32":
        cache = Encoding(backbone, False, Runtime.choose("cpu", precision), tmp_path, None).cache
        cache.write([bytes(16)], torch.zeros(1, *cache.token_shape).half().numpy())
    assert len(list(cache.folder.iterdir())) == 2


def test_only_wide_transformers_take_it():
    wide, narrow, convolution = torch.nn.Linear(256, 1024), torch.nn.Linear(64, 4096), torch.nn.Conv2d(256, 256, 3)
    networks = wide, narrow, torch.nn.Sequential(convolution, wide)
    assert list(map(bf16.gains_from_bf16, networks)) == [True, False, False]
