import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import torch

from czsl.cache import store
from czsl.data import tokens
from czsl.data.images import BadImage
from czsl.data.loader import Loader, Pixels
from czsl.utils import distributed
from czsl.utils.device import Runtime
from tests.data.builders import logged, picture
from tests.data.encoders import CPU, CUDA, Cutter, image_files, on_gpu

BATCHES = [np.array([[9, 0], [4, 4], [7, 1]]), np.array([[2]]), *np.arange(10).reshape(5, 2)]
TABLE = 10 * 6 * 32 * 2  # bytes


@pytest.fixture
def files(tmp_path):
    return image_files(tmp_path, 10)


def place_of(loader, files, **options):
    """Where the loader says that it keeps the tokens, once its batches have proved right."""
    with logged() as messages:
        source = loader.source(files, "train", **options)
    expected = Cutter().tokens_of(files)
    for batch, (rows, inputs) in zip(BATCHES, list(loader.batches(source, BATCHES)), strict=True):
        assert rows.device == inputs.device == loader.runtime.device
        assert rows.tolist() == batch.tolist()
        assert torch.equal(inputs.cpu(), expected[torch.from_numpy(batch)])
    return messages[-1].partition("are kept ")[2]


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(("limit", "place"), [(None, "in memory."), (1, "in memory."), (0, "on disk.")])
def test_batches_are_the_same_wherever_tokens_are_kept(files, tmp_path, workers, limit, place):
    loader = Loader(Cutter(), True, Runtime(CPU.device, workers=workers), tmp_path, cache_memory_gb=limit)
    assert place_of(loader, files) == place


@on_gpu
@pytest.mark.parametrize(
    ("free", "limit", "place"), [(10**9, None, "on cuda:0."), (0, None, "in pinned memory."), (10**9, 0, "on disk.")]
)
def test_tokens_move_from_the_gpu_to_pinned_memory_to_disk(files, tmp_path, monkeypatch, free, limit, place):
    monkeypatch.setattr(Runtime, "free_memory", lambda self: free)
    assert place_of(Loader(Cutter(), True, CUDA, tmp_path, cache_memory_gb=limit), files) == place


@on_gpu
def test_tokens_on_the_gpu_are_read_without_a_sync_and_shared_between_precisions(files, tmp_path):
    Loader(Cutter(), True, CUDA, tmp_path).source(files, "train")
    loader = Loader(encoder := Cutter(), True, Runtime(CUDA.device, torch.float16), tmp_path)
    source = loader.source(files, "train")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(loader.batches(source, BATCHES))) == len(BATCHES)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert encoder.images == 0


def test_the_limit_is_for_all_splits_together(files, tmp_path):
    loader = Loader(Cutter(), True, CPU, tmp_path, cache_memory_gb=1.5 * TABLE / 1e9)
    assert [place_of(loader, files) for _ in range(2)] == ["in memory.", "on disk."]


@pytest.mark.parametrize(("free", "place"), [(4 * TABLE, "in memory."), (3 * TABLE, "on disk.")])
def test_without_a_limit_a_quarter_of_the_free_memory_is_taken(files, tmp_path, monkeypatch, free, place):
    monkeypatch.setattr(Runtime, "free_memory", lambda self: free)
    assert place_of(Loader(Cutter(), True, CPU, tmp_path), files) == place


def test_a_cpu_holds_many_tokens_only_for_training(files, tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "MODEST_BYTES", TABLE - 1)
    loader = Loader(Cutter(), True, CPU, tmp_path)
    assert (place_of(loader, files), place_of(loader, files, every_step=True)) == ("on disk.", "in memory.")


def test_threads_start_no_process_and_pass_on_a_bad_image(files, tmp_path):
    loader, before = Loader(Cutter(), True, Runtime(CPU.device, workers=2), None), multiprocessing.active_children()
    (tmp_path / "2.jpg").unlink()
    batches = loader.batches(Pixels(files, Cutter.preprocessing), BATCHES)
    assert not next(batches)[1].is_shared()
    assert set(multiprocessing.active_children()) <= set(before)
    with pytest.raises(BadImage, match=r"2\.jpg: it is missing"):
        next(batches)


def test_all_ranks_evaluate_in_the_batches_of_the_one_with_least_memory(files, monkeypatch):
    monkeypatch.setattr(distributed, "gather_shares", lambda sizes: [*sizes, 4])
    batches = Loader(Cutter(), True, CPU, None).in_order(Pixels(files, Cutter.preprocessing), np.arange(10), "")
    assert [rows.tolist() for rows, _ in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_an_image_that_is_edited_during_the_encoding_poisons_no_later_run(files, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_IMAGES", 2)
    original, encode = Path(files[7]).read_bytes(), Cutter.frozen_tokens

    def editing(self, pixels, patches):
        if self.images:
            Path(files[7]).write_bytes(picture(99))
        return encode(self, pixels, patches)

    with monkeypatch.context() as patch:
        patch.setattr(Cutter, "frozen_tokens", editing)
        with pytest.raises(BadImage, match=r"7\.jpg: it has changed"):
            Loader(Cutter(), True, CPU, tmp_path).source(files, "train")
    Path(files[7]).write_bytes(original)
    assert place_of(Loader(Cutter(), True, CPU, tmp_path), files) == "in memory."
