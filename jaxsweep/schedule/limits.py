"""The memory and the cores that this process may use, within the limits that a container or Slurm sets."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from jaxsweep.errors import ConfigError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_HOST_SHARE = 0.7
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


def host_budget() -> int:
    """The bytes that a sweep may take, unless it is told."""
    return int(_HOST_SHARE * free_memory())


def cores() -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        if quota := _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def parse_bytes(memory: int | float | str) -> int:
    pattern = r"(?P<number>\d+\.?\d*(?:e\+?\d+)?|\.\d+)\s*(?P<prefix>[kmgt]?)(?P<binary>i?)b?"
    match = re.fullmatch(pattern, str(memory).strip().lower())
    if not match or float(match["number"]) <= 0:
        raise ConfigError(f"memory must be a number of bytes or a size such as '4GB', not {memory!r}.")
    unit = 1024 ** list(_UNITS).index(match["prefix"]) if match["binary"] else _UNITS[match["prefix"]]
    return int(float(match["number"]) * unit)


def size(count: float) -> str:
    """Bytes in words.

    >>> size(2_500_000)
    '2.5 MB'
    """
    prefix = [prefix for prefix, unit in _UNITS.items() if unit <= max(count, 1)][-1]
    return f"{count / _UNITS[prefix]:.3g} {prefix.upper()}B"
