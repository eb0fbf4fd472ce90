"""What is recorded with each run about the software and hardware that computed it."""

import contextlib
import functools
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

from jaxsweep import platforms
from jaxsweep.compile import passes
from jaxsweep.compile.executables import Layout
from jaxsweep.compile.program import Program
from jaxsweep.schedule.machine import Machine


@functools.cache
def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("jaxsweep", "jax", "jaxlib", "flax", "optax")}
    return {"python": platform.python_version()} | versions


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    return platform.machine()


def device_name(device: Any) -> str:
    return f"{_processor()} (CPU)" if platforms.named(device.platform).shares_host_memory else device.device_kind


def provenance(layout: Layout, program: Program, effort: str, merged: int) -> dict[str, Any]:
    shared = layout.uniform | ({"seed"} if layout.columns > 1 else set())
    return _versions() | {
        "device": device_name(layout.devices[0]),
        "devices": len(layout.devices),
        "precision": program.precisions(layout.platform.rounded_products),
        "rewrites": passes.REVISION if layout.platform.rewrites_kernels else 0,
        "chunk_width": layout.width,
        "layout": f"{layout.rows}x{layout.columns}{' in turn' * layout.in_turn}",
        "compiler_effort": effort,
        "merged_groups": merged,
        "shared_inputs": ", ".join(sorted(name for name in shared if not name.startswith("_"))),
    }


def of_direct_run(machine: Machine) -> dict[str, Any]:
    alone = {"devices": 1, "precision": "the code's own", "chunk_width": 1}
    return _versions() | {"device": device_name(machine.devices[0])} | alone
