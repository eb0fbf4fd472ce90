"""Settings that must take effect before JAX starts: the platform, its memory, and the other hosts."""

import os
from collections.abc import Mapping
from typing import Any

from jaxsweep.errors import ConfigError, require, require_flag

_HEARTBEAT_SECONDS = 30


def start(settings: Mapping[str, Any]) -> None:
    platform, fraction, hosts = settings["platform"], settings["memory_fraction"], settings["hosts"]
    require(platform in (None, "cpu", "gpu", "tpu"), f"platform must be cpu, gpu or tpu, not {platform!r}.")
    if fraction is not None:
        valid = isinstance(fraction, int | float) and 0 < fraction <= 1
        require(valid, f"memory_fraction must be above 0 and at most 1, not {fraction!r}.")
        # JAX refuses to start if both names of this variable are set.
        os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)
        os.environ["XLA_CLIENT_MEM_FRACTION"] = str(fraction)

    import jax

    from jaxsweep.engine.devices import use_every_core

    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    use_every_core()
    require_flag(hosts["join"], "hosts.join")
    given = [hosts[key] is not None for key in ("coordinator", "count", "rank")]
    require(
        all(given) or not any(given),
        "Give all of hosts.coordinator, hosts.count and hosts.rank, or hosts.join=true.",
    )
    if (hosts["join"] or all(given)) and not jax.distributed.is_initialized():
        _join(hosts)
    found = jax.default_backend()
    require(
        platform in (None, found),
        f"This run asks for a {str(platform).upper()}, and JAX found only a {found.upper()}. Check the node, "
        "and install the `cuda` or `tpu` extra.",
    )


def _join(hosts: Mapping[str, Any]) -> None:
    import jax

    address = hosts["coordinator"]
    # One process uses all the GPUs of its host, where under Slurm JAX would give each process only one.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        jax.distributed.initialize(
            address,
            hosts["count"],
            hosts["rank"],
            local_device_ids=list(range(len(visible.split(",")))) if visible else None,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            coordinator_bind_address=address if str(address).startswith(("127.", "localhost:")) else None,
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"Cannot join the other hosts: {error}") from error


def memory(settings: Mapping[str, Any]) -> Any:
    """The budget of a chunk. An accelerator's allocator keeps to `memory_fraction` by itself; a CPU's does not."""
    import jax
    import psutil

    if settings["memory"] is None and settings["memory_fraction"] and jax.default_backend() == "cpu":
        return int(settings["memory_fraction"] * psutil.virtual_memory().total)
    return settings["memory"]
