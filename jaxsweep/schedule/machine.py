"""Which of this host's devices a sweep uses, and how much of their memory."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from jaxsweep import platforms, unstable
from jaxsweep.errors import is_whole, require
from jaxsweep.platforms import Platform
from jaxsweep.schedule import limits

Devices = int | Sequence[Any] | None
_CACHE_BYTES = 2 * 10**9
_DEVICE_SHARE = 0.8


@dataclasses.dataclass(frozen=True)
class Machine:
    """Attributes:
    budget: The bytes that a chunk may take: on each device, or on all together if they share the host's memory.
    host_budget: The bytes of the host's memory that a sweep may take.
    """

    platform: Platform
    devices: tuple[Any, ...]
    budget: int
    host_budget: int

    @classmethod
    def of(cls, wanted: Devices, memory: int | float | str | None, float64: bool) -> "Machine":
        devices = _chosen(wanted, jax.local_devices())
        if float64 and not platforms.named(devices[0].platform).has_float64:
            devices = platforms.host_devices()
        platform, host_budget = platforms.named(devices[0].platform), limits.host_budget()
        budget = _free_on(devices, host_budget) if memory is None else limits.parse_bytes(memory)
        return cls(platform, tuple(devices), budget, budget if platform.shares_host_memory else host_budget)

    @property
    def hardware(self) -> str:
        return f"{len(self.devices)} {self.devices[0].device_kind}"


def use_every_core() -> None:
    """Makes each core a JAX device, if JAX has not started and the user has not chosen a number.

    Runs on separate CPU devices proceed independently, which is up to twice as fast as splitting
    every small operation over threads. The CPU also stays available beside an accelerator, for double precision.
    """
    if (wanted := unstable.option("jax_platforms")) and platforms.CPU.name not in wanted.split(","):
        jax.config.update("jax_platforms", f"{wanted},{platforms.CPU.name}")
    if not _user_chose_devices():
        with contextlib.suppress(RuntimeError):  # JAX has started.
            jax.config.update("jax_num_cpu_devices", limits.cores())


def _user_chose_devices() -> bool:
    in_flags = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return in_flags or unstable.option("jax_num_cpu_devices") >= 0


@functools.cache
def point_out_idle_cores() -> None:
    """Once in a process, if JAX had started before `use_every_core`."""
    if platforms.current().shares_host_memory and not _user_chose_devices() and (cores := limits.cores()) > 1:
        remedy = f"Set JAX_NUM_CPU_DEVICES={cores} in the environment to give each core its own runs"
        print(f"JAX had already started with one device. {remedy}.", file=sys.stderr, flush=True)


def cache_compilations() -> None:
    """Turns on JAX's compilation cache. It holds machine code, so it stays out of the store."""
    if unstable.option("jax_compilation_cache_dir") is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxsweep"
        with contextlib.suppress(OSError):  # A read-only home only makes the next start slower.
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            _mend_cache(folder)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
            unstable.reopen_compilation_cache()


def _mend_cache(folder: Path) -> None:
    """JAX writes an entry and then its time of use. After a kill between the two, it can write no entry again."""
    names = set(os.listdir(folder))
    for name in names:
        if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
            (folder / name).unlink(missing_ok=True)


def _chosen(devices: Any, available: list[Any]) -> list[Any]:
    """All devices, the first `devices` of them, or those listed, by index or as JAX devices."""
    if devices is None:
        return available
    wanted = range(devices) if is_whole(devices) else devices
    valid = isinstance(wanted, list | tuple | range) and wanted
    require(valid, f"devices must be a count of at least 1 or a list of devices, not {devices!r}.")
    for device in wanted:
        require(
            isinstance(device, jax.Device) or device in range(len(available)),
            f"devices={devices!r}, but JAX has {len(available)} {available[0].platform} device(s), from 0 up.",
        )
    return list(dict.fromkeys(available[device] if is_whole(device) else device for device in wanted))


def _free_on(devices: Sequence[Any], otherwise: int) -> int:
    """A share of what the fullest device has free. Some devices do not say, and running out then narrows a chunk."""
    reports = [device.memory_stats() or {} for device in devices]
    free = [each["bytes_limit"] - each.get("bytes_in_use", 0) for each in reports if each.get("bytes_limit")]
    return int(_DEVICE_SHARE * min(free)) if free else otherwise


def share_of_memory(fraction: float) -> int | None:
    """The budget that keeps a sweep to a share of each device's memory. None if the allocator sees to that."""
    device = jax.local_devices()[0]
    if platforms.named(device.platform).reserves_fraction:
        return None
    return int(fraction * ((device.memory_stats() or {}).get("bytes_limit") or limits.total_memory()))
