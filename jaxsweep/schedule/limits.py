"""The memory and the cores that this process may use, within the limits that a container or Slurm sets."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP, MOUNTS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups, of either version, and all that they are nested in. Any may set the limit."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (MOUNTS / controllers / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The whole numbers that some files hold. None if one is missing, or says that there is no limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def total_memory() -> int:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [limit for group in _groups("memory") for name in names for limit in _numbers(group / name)]
    return min([psutil.virtual_memory().total, *limits])


def free_memory() -> int:
    return max(0, min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss))


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        if quota := _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)
