from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from czsl.backbones.clip import ClipBackbone
from czsl.data import token_cache
from czsl.data.feeding import Feeder, Pixels
from czsl.data.token_cache import TokenCache
from czsl.runtime import Runtime
from tests.data.builders import logged, picture, write_files
from tests.helpers import miniature_clip, train

ROWS = np.array([9, 0, 4, 4, 7])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(token_cache, "SHARD_IMAGES", 4)
    write_files(tmp_path, {f"{number}.jpg": picture(number) for number in range(10)})
    return [str(tmp_path / f"{number}.jpg") for number in range(10)]


@pytest.fixture
def cached(tmp_path, files):
    """Builds or opens the cache, and checks it against the backbone's own output."""

    def source(backbone, patches=True):
        cache = Feeder(backbone, patches, Runtime(torch.device("cpu")), tmp_path / "cache").source(files, "train")
        expected = backbone.frozen_tokens(Pixels(files, backbone.preprocessing).read(ROWS), patches)
        torch.testing.assert_close(cache.read(ROWS), expected, atol=1e-2, rtol=0)
        return cache

    return source


def clip(name=None, **options):
    return ClipBackbone(name=name or miniature_clip(), **options)


def test_a_second_run_reads_what_the_first_wrote(cached):
    with logged() as messages:
        written = [shard.stat().st_mtime_ns for shard in cached(clip()).shards]
        assert [shard.stat().st_mtime_ns for shard in cached(clip()).shards] == written
    assert len(messages) == 1
    assert "10.9kB" in messages[0]  # 10 images x 17 tokens x 32 x 2 bytes


def test_nothing_is_served_stale(cached, files, tmp_path):
    first = cached(clip())
    others = [cached(clip(miniature_clip(seed=1))), cached(clip(lora_blocks=1)), cached(clip(), patches=False)]
    others.append(cached(clip(mirror=True)))
    assert len({cache.folder for cache in (first, *others)}) == 5
    (tmp_path / "4.jpg").write_bytes(picture(99))
    assert [old == new for old, new in zip(first.shards, cached(clip()).shards, strict=True)] == [True, False, True]


def test_a_cut_or_missing_shard_is_built_again(cached):
    shards = cached(clip()).shards
    shards[0].write_bytes(shards[0].read_bytes()[:100])
    shards[2].unlink()
    assert cached(clip()).missing_shards() == []


def test_a_build_that_dies_leaves_no_shard(cached, monkeypatch, tmp_path):
    def die(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", die)
    with pytest.raises(KeyboardInterrupt):
        cached(clip())
    assert not list(tmp_path.rglob("*.f16"))


def test_concurrent_builds_agree(cached):
    with ThreadPoolExecutor(3) as pool:
        caches = list(pool.map(cached, [clip() for _ in range(3)]))
    assert sorted(caches[0].folder.iterdir()) == sorted(caches[2].shards)


def test_without_disk_space_training_says_so_and_gives_the_same_results(tmp_path, monkeypatch):
    with_cache = train(tmp_path / "with", "model=compcos")
    monkeypatch.setattr(TokenCache, "free_bytes", lambda self: 0)
    with logged() as messages:
        without = train(tmp_path / "without", "model=compcos", f"cache_dir={tmp_path / 'small'}")
    assert any("without the token cache" in message for message in messages)
    assert not list(tmp_path.rglob("*.f16"))
    assert without == with_cache
