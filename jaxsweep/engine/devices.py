"""Which devices a sweep uses, and how much of their memory."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.experimental.compilation_cache import compilation_cache

from jaxsweep.errors import ConfigError, is_whole, require

Devices = int | Sequence[Any] | None
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_CACHE_BYTES = 2 * 10**9


def use_every_core() -> None:
    """Makes each core a JAX device, if JAX has not started and the user has not chosen a number.

    Runs on separate CPU devices proceed independently, which is up to twice as fast as splitting
    every small operation over threads.
    """
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):  # JAX has started.
            jax.config.update("jax_num_cpu_devices", cores or 1)


def cache_compilations() -> None:
    """Turns on JAX's compilation cache. It holds machine code, so it stays out of the store."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxsweep"
        with contextlib.suppress(OSError):  # A read-only home only makes the next start slower.
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
            compilation_cache.reset_cache()


def choose(devices: Devices, float64: bool) -> list[Any]:
    """All devices, the first `devices` of them, or those listed, by index or as JAX devices."""
    available = jax.devices()
    if float64 and available[0].platform == "tpu":
        return jax.local_devices(backend="cpu")
    if devices is None:
        return available
    require(jax.process_count() == 1, "`devices` is for one host. On several, use CUDA_VISIBLE_DEVICES.")
    wanted: Any = range(devices) if is_whole(devices) else devices  # type: ignore[arg-type]
    valid = isinstance(wanted, list | tuple | range) and wanted
    require(valid, f"devices must be a count of at least 1 or a list of devices, not {devices!r}.")
    for device in wanted:
        require(
            isinstance(device, jax.Device) or device in range(len(available)),
            f"devices={devices!r}, but JAX has {len(available)} {available[0].platform} device(s), from 0 up.",
        )
    return list(dict.fromkeys(available[device] if isinstance(device, int) else device for device in wanted))


def memory_budget(device: Any, memory: int | float | str | None) -> int:
    """The bytes that a chunk may take: on each accelerator, or on all the CPU devices of a host together."""
    if memory is not None:
        match = re.fullmatch(r"([\d.]+(?:e\+?\d+)?)\s*([kmgt]?)(i?)b?", str(memory).strip().lower())
        with contextlib.suppress(ValueError):
            if match and float(match[1]) > 0:
                return int(float(match[1]) * (1024 ** "_kmgt".find(match[2]) if match[3] else _UNITS[match[2]]))
        raise ConfigError(f"memory must be a number of bytes or a size such as '4GB', not {memory!r}.")
    if device.platform != "cpu":
        stats = device.memory_stats()
        return int(0.8 * (stats["bytes_limit"] - stats["bytes_in_use"]))
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # A container's limit; the file says "max" if none.
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(0.7 * available)


def size(count: float) -> str:
    """Bytes in words.

    >>> size(2_500_000)
    '2.5 MB'
    """
    prefix = max((p for p, unit in _UNITS.items() if unit <= max(count, 1)), key=_UNITS.__getitem__)
    return f"{count / _UNITS[prefix]:.3g} {prefix.upper()}B"
