"""Settings that must take effect before JAX starts: the platform, its memory, and the other hosts."""

import os
import re
from collections.abc import Mapping
from typing import Any

from jaxsweep.errors import ConfigError, require, require_flag

_HEARTBEAT_SECONDS = 30  # JAX's own, which aborts the process. `schedule.hosts` notices a lost host sooner.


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

    from jaxsweep.schedule.machine import use_every_core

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


def require_platform(platform: str | None) -> None:
    import jax

    found = jax.default_backend()
    require(
        platform in (None, found),
        f"This run asks for a {str(platform).upper()}, and JAX found only a {found.upper()}. Check the node, "
        "and install the `cuda` or `tpu` extra.",
    )


def _join(hosts: Mapping[str, Any]) -> None:
    import jax

    address = hosts["coordinator"]
    # Its pre-emption service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    # What is compiled outside a sweep must not wait for the other hosts either; see `platforms.GPU`.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_shard_autotuning=false {os.environ.get('XLA_FLAGS', '')}".strip()
    try:
        jax.distributed.initialize(
            address,
            hosts["count"],
            hosts["rank"],
            local_device_ids=own_gpus(os.environ),
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            coordinator_bind_address=address if str(address).startswith(("127.", "localhost:")) else None,
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"Cannot join the other hosts: {error}") from error


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This process's share of the GPUs that it sees. JAX alone would give it one, even as its host's only task."""
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if not visible:
        return None
    gpus = list(range(len(visible.split(","))))
    place = int(environment.get("OMPI_COMM_WORLD_LOCAL_RANK", 0))
    tasks = int(environment.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
    if counts := environment.get("SLURM_STEP_TASKS_PER_NODE"):  # Such as "4(x2),3".
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
        by_node = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
        place, tasks = int(environment["SLURM_LOCALID"]), by_node[int(environment["SLURM_NODEID"])]
    already_bound = "SLURM_GPUS_PER_TASK" in environment or "gpu" in environment.get("SLURM_TRES_PER_TASK", "")
    if already_bound or len(gpus) < tasks:
        return gpus
    return gpus[place * len(gpus) // tasks : (place + 1) * len(gpus) // tasks]


def memory(settings: Mapping[str, Any]) -> Any:
    """The budget of a chunk."""
    from jaxsweep.schedule.machine import share_of_memory

    if settings["memory"] is None and settings["memory_fraction"]:
        return share_of_memory(settings["memory_fraction"])
    return settings["memory"]
