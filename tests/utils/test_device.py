import warnings

import pytest
import torch

from czsl.utils import device
from czsl.utils.device import Runtime
from tests.data.builders import logged, write_files


@pytest.mark.parametrize(
    ("sign", "hidden", "reason"),
    [
        ("file", False, "no kernel"),
        ("warning", False, "driver too old"),
        ("available", False, "no kernel"),
        ("file", True, None),
        (None, False, None),
    ],
)
def test_a_gpu_that_does_not_work_gets_a_warning_with_pytorchs_reason(tmp_path, monkeypatch, sign, hidden, reason):
    def is_available():
        if sign == "warning":
            warnings.warn("driver too old", stacklevel=1)
        return sign == "available"

    def fail(*_, **__):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(device, "_GPU_FILES", [str(tmp_path)] if sign == "file" else [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch, "ones", fail)
    with logged() as messages:
        assert Runtime.choose().device.type == "cpu"
    assert [reason in message for message in messages] == ([True] if reason else [])


@pytest.mark.parametrize(("device", "free", "images"), [("cpu", 1e12, 256), ("cuda", 7e10, 1024), ("cuda", 1e9, 64)])
def test_the_evaluation_batch_follows_a_gpus_free_memory(monkeypatch, device, free, images):
    monkeypatch.setattr(Runtime, "free_memory", lambda self: free)
    assert Runtime(torch.device(device)).evaluation_batch() == images


@pytest.mark.parametrize(
    "files",
    [
        {"own": b"0::/job/step\n", "job/step/memory.max": b"max\n", "job/memory.max": b"1000\n"}
        | {"job/memory.current": b"700\n", "job/memory.stat": b"anon 5\ninactive_file 200\n"},
        {"own": b"5:cpu:/\n4:memory:/not/mounted\n", "memory/memory.limit_in_bytes": b"1000\n"}
        | {"memory/memory.usage_in_bytes": b"700\n", "memory/memory.stat": b"total_inactive_file 200\n"},
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limit_is_shared_among_its_processes(tmp_path, monkeypatch, files):
    monkeypatch.setattr(device, "CGROUPS", write_files(tmp_path, files))
    monkeypatch.setattr(device, "MEMBERSHIP", tmp_path / "own")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert Runtime(torch.device("cpu")).free_memory() == (1000 - 700 + 200) / 2
