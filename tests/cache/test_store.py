import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from czsl.backbones.clip import ClipBackbone
from czsl.cache import store
from czsl.cache.store import TokenCache
from czsl.data.digests import inspect_images, memory_file
from czsl.data.loader import Loader, Pixels
from czsl.utils import distributed
from czsl.utils.device import Runtime
from tests.data.builders import logged, picture, write_files
from tests.data.encoders import CPU, Cutter, image_files
from tests.helpers import miniature_clip, train

ROWS = np.array([9, 0, 4, 4, 7])
ALL = np.arange(10)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_IMAGES", 4)
    return image_files(tmp_path, 10)


@pytest.fixture
def encoded(tmp_path, files):
    """Reads images through the cache as a new run would, checks their tokens, and says how many it had to encode."""

    def count(rows=ALL, patches=True, name="a", cache="cache", **limits):
        encoder, chosen = Cutter(name), [files[row] for row in rows]
        source = Loader(encoder, patches, CPU, tmp_path / cache, **limits).source(chosen, "train")
        inputs = source.read(np.arange(len(rows)))
        tokens = inputs if inputs.is_floating_point() else encoder.frozen_tokens(inputs, patches)
        assert torch.equal(tokens, Cutter(name).tokens_of(chosen, patches))
        return encoder.images

    return count


def shards(folder, part=""):
    return sorted(folder.glob(f"tokens-*/*{part}*/*.f16"))


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_any_subset_or_order_is_encoded_and_stored_once(encoded, tmp_path):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(8):
        rows = rng.integers(10, size=rng.integers(1, 7))
        assert encoded(rows) == len(set(rows) - seen)
        seen |= set(rows)
    assert size(tmp_path / "cache") == len(seen) * (6 * 32 * 2 + 2 * 24)  # in each part, a checksum and a digest


def test_a_moved_image_is_found_and_a_changed_one_is_not(encoded, files, tmp_path):
    encoded()
    files[2] = str((tmp_path / "2.jpg").rename(tmp_path / "elsewhere.jpg"))
    write_files(tmp_path, {"4.jpg": picture(99)})
    assert encoded() == 1


def test_global_tokens_come_from_a_run_with_patches_without_reading_those(encoded, tmp_path):
    assert (encoded(), encoded(patches=False)) == (10, 0)
    for shard in shards(tmp_path / "cache", "patches"):
        shard.unlink()
    assert (encoded(patches=False), encoded()) == (0, 10)
    assert len(shards(tmp_path / "cache", "global")) == 3


def test_each_backbone_gets_its_own_tokens(files, tmp_path):
    options = [{}, {"name": miniature_clip(seed=1)}, {"lora_blocks": 1}, {"mirror": True}]
    for backbone in [ClipBackbone(**{"name": miniature_clip()} | chosen) for chosen in options]:
        for patches in True, False:
            source = Loader(backbone, patches, CPU, tmp_path / "cache").source(files, "train")
            expected = backbone.frozen_tokens(Pixels(files, backbone.preprocessing).read(ROWS), patches)
            torch.testing.assert_close(source.read(ROWS), expected, atol=1e-2, rtol=0)
    assert len(shards(tmp_path / "cache")) == 4 * 2 * 3


def test_another_precision_is_encoded_anew(encoded, files, tmp_path):
    encoded()
    Loader(encoder := Cutter(), True, Runtime(CPU.device, torch.bfloat16), tmp_path / "cache").source(files, "train")
    assert encoder.images == 10


@pytest.mark.parametrize("memory", [None, 0])
def test_damage_anywhere_in_a_shard_is_noticed_and_mended(encoded, tmp_path, memory):
    encoded()
    rng = np.random.default_rng(0)
    for trial in range(24):
        shard = rng.choice(shards(tmp_path / "cache"))
        content = bytearray(whole := shard.read_bytes())
        place = rng.integers(len(content))
        content[place] ^= 1 << rng.integers(8)
        shard.write_bytes([content, whole[:place], whole + b"x", whole[1:] + b"x"][trial % 4])
        with logged() as messages:
            assert encoded(cache_memory_gb=memory) in (2, 4)
        assert sum("is damaged" in message for message in messages) == 1
        assert shard.read_bytes() == whole


def test_shards_that_vanish_during_a_run_are_built_again(files, tmp_path):
    loader = Loader(encoder := Cutter(), True, Runtime(CPU.device, workers=2), tmp_path / "cache", cache_memory_gb=0)
    source = loader.source(files, "train")
    for shard in shards(tmp_path / "cache"):
        shard.unlink()
    tokens = torch.cat([inputs for _, inputs in loader.batches(source, np.split(ALL, 5))])
    assert torch.equal(tokens, Cutter().tokens_of(files))
    assert encoder.images == 20


def test_damage_in_a_cache_that_cannot_be_mended_changes_no_token(encoded, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    encoded()
    shard = shards(tmp_path / "cache")[0]
    shard.write_bytes(b"\xff\xff" + shard.read_bytes()[2:])
    monkeypatch.setattr("pathlib.Path.unlink", refuse)
    monkeypatch.setattr("pathlib.Path.touch", refuse)
    assert encoded(cache_memory_gb=0) > 0


def test_a_build_that_dies_leaves_no_shard(encoded, monkeypatch, tmp_path):
    def die(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", die)
    with pytest.raises(KeyboardInterrupt):
        encoded()
    assert size(tmp_path / "cache") == 0


def test_concurrent_builds_agree(encoded, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(encoded, [ALL, ALL[::-1], ALL]))
    assert encoded() == 0
    assert not list(tmp_path.rglob("*.partial"))


def test_a_node_with_a_disk_of_its_own_encodes_the_other_ranks_share_too(encoded, monkeypatch):
    monkeypatch.setattr(distributed, "share", lambda items: items[1::2])
    assert (encoded(), encoded()) == (10, 0)


def test_the_limit_drops_what_was_used_longest_ago(encoded, tmp_path):
    for name in "ab":
        encoded(name=name)
    for shard in shards(tmp_path / "cache"):
        os.utime(shard, (1, 1))
    limit = size(tmp_path / "cache") + 100
    encoded(name="a")
    encoded(name="c", cache_limit_gb=limit / 1e9)
    assert size(tmp_path / "cache") <= limit
    assert [encoded(name=name) for name in "acb"] == [0, 0, 10]


def test_the_limit_spares_a_split_that_the_run_has_yet_to_read(encoded, files, tmp_path):
    encoded(ALL[5:])
    for shard in shards(tmp_path / "cache"):
        os.utime(shard, (1, 1))
    encoded(ALL[5:], name="b")
    inspect_images(files, memory_file(tmp_path / "cache", tmp_path))
    assert encoded(ALL[:5], cache_limit_gb=(size(tmp_path / "cache") + 100) / 1e9) == 5
    assert (encoded(), encoded(ALL[5:], name="b")) == (0, 5)


def test_a_run_that_needs_more_than_the_limit_stores_nothing(encoded, tmp_path):
    with logged() as messages:
        assert encoded(cache_limit_gb=1e-6) == 10
    assert "cache_limit_gb=1e-06" in messages[0]
    assert not shards(tmp_path / "cache")


@pytest.mark.parametrize("memory", [None, 0])
def test_a_cache_that_cannot_be_written_gets_one_warning(encoded, files, tmp_path, memory):
    (tmp_path / "file").touch()
    with logged() as messages:
        assert not inspect_images(files, memory_file(tmp_path / "file/cache", tmp_path)).bad
        encoded(cache="file/cache", cache_memory_gb=memory)
    assert sum("without the cache" in message for message in messages) == 1


def test_without_disk_space_training_says_so_and_gives_the_same_results(tmp_path, monkeypatch):
    with_cache = train(tmp_path / "with", "model=compcos")
    monkeypatch.setattr(TokenCache, "free_bytes", lambda self: 0)
    with logged() as messages:
        without = train(tmp_path / "without", "model=compcos", f"cache_dir={tmp_path / 'small'}", "cache_memory_gb=0")
    assert any("without the token cache" in message for message in messages)
    assert not list(tmp_path.rglob("*.f16"))
    assert without == with_cache
