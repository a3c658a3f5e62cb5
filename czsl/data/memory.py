"""How much main memory is free, also inside a container or a cluster job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Controller -> the files of the limit and the use, and the statistic of cached files. Version 2 names no controller.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_main_memory() -> int:
    """In bytes. psutil sees only the whole machine."""
    return max(min([psutil.virtual_memory().available, *_room_in_control_groups()]), 0)


def _room_in_control_groups() -> Iterator[int]:
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit, use, reclaimable = _FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (CGROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # not mounted, or the limit is "max"
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                statistics = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                yield room + int(statistics.get(reclaimable, 0))
