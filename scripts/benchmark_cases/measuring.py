"""Runs a case's two sides in turn, and measures time and memory."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from czsl.utils.device import Runtime

MOST_REPEATS = 5
LONG_CALL = 20  # seconds: warming up is no measurable part of such a call, and a second would double the wait


@dataclass(frozen=True)
class Setup:
    runtime: Runtime
    folder: Path  # empty, and deleted afterwards


@dataclass(frozen=True)
class Case:
    fast: Callable[[], Any]
    plain: Callable[[], Any]
    check: Callable[[Any, Any], None]  # raises unless the two answers agree
    timed_seconds: float = 6  # a side is timed again until its calls have taken this long
    has_products: bool = False  # whether to time its bare matrix products too


def measure(case: Case, device: torch.device) -> dict[str, Any]:
    """The first call of each side warms up, and gives the answer and the peak memory. The others are timed."""
    answer, peak, times = _first_call(case.fast, device)
    plain_answer, plain_peak, plain_times = _first_call(case.plain, device)
    case.check(answer, plain_answer)
    del answer, plain_answer
    for _ in range(MOST_REPEATS):
        for work, so_far in (case.fast, times), (case.plain, plain_times):
            if sum(so_far) < case.timed_seconds:
                so_far.append(seconds_of(work, device))
    seconds, plain_seconds = statistics.median(times), statistics.median(plain_times)
    return {
        "ratio": plain_seconds / seconds,
        "seconds": seconds,
        "baseline_seconds": plain_seconds,
        "peak_mb": peak,
        "baseline_peak_mb": plain_peak,
        "all_seconds": times,
        "all_baseline_seconds": plain_times,
    }


def _first_call(work: Callable[[], Any], device: torch.device) -> tuple[Any, float | None, list[float]]:
    """The answer, the peak memory, and the time if it counts."""
    answers = []
    seconds, peak = with_peak_memory(lambda: seconds_of(lambda: answers.append(work()), device), device)
    return answers[0], peak, [seconds] if seconds > LONG_CALL and device.type == "cpu" else []


def with_peak_memory(work: Callable[[], Any], device: torch.device) -> tuple[Any, float | None]:
    """The answer, and the most memory in use above what was in use before, in MB. On a CPU, only under Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return work(), (torch.cuda.max_memory_allocated(device) - before) / 1e6
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed memory that is used again would not count
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        return work(), None
    before = _resident_peak()
    return work(), (_resident_peak() - before) / 1e6


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def seconds_of(work: Callable[[], Any], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def close(tolerance: float) -> Callable[[Any, Any], None]:
    """A check for two lists of tensors: each pair may differ by this share of its norm."""

    def check(answer: Any, plain_answer: Any) -> None:
        for ours, plain in zip(answer, plain_answer, strict=True):
            error = float((ours - plain).norm() / plain.norm())
            if not error <= tolerance:
                raise AssertionError(f"The two sides differ by {error:.2g}, and {tolerance:g} is allowed.")

    return check
