"""Every experiment at paper size, compiled for H100s on a machine that has none. All its figures are estimates.

It needs the `cuda` extra, and no driver or connection. XLA does not tune its kernels without a GPU.
"""

import collections
import importlib.util
import math
import os
import sys

# Before JAX is imported.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_collect_cost_model_stats=true"

import jax
from jax.experimental import topologies  # noqa: TID251

from benchmarks import accelerators, hlo, tables
from jaxsweep import platforms
from jaxsweep.schedule import layout

_COSTLIEST = 6
MEMORY = 84_929_347_584
BUDGET = int(0.8 * 0.75 * MEMORY)  # jaxsweep's share of what JAX's allocator takes by default.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": MEMORY,
    "cuda_compute_capability": "{ major: 9 }",
}


def devices(count):
    if importlib.util.find_spec("jax_plugins") is None:
        sys.exit("This needs JAX's CUDA plugin, though no GPU: uv run --extra cuda python -m benchmarks h100")
    facts = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    software = "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 9 }"
    target = f'gpu_device_info {{ {facts} }} platform_name: "CUDA" device_description_str: "NVIDIA H100" {software}'
    return topologies.get_topology_desc(platform="cuda", target_config=target, topology=f"1x1x{count}").devices


def _memory(compiled):
    sizes = compiled.memory_analysis()
    return (
        sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    )


def _fitted(laid, cards):
    """Narrows a program as the scheduler does, until it fits."""
    while True:
        with jax.enable_x64(laid.assignment.program.settings.float64):
            compiled = {name: traced.lower().compile() for name, traced in laid.traced(cards).items()}
        if (memory := max(map(_memory, compiled.values()))) <= BUDGET:
            return laid, compiled, memory
        laid = laid._replace(layout=layout.narrowed(laid.layout, BUDGET / memory))
        if laid.layout is None:
            raise RuntimeError(f"One run of {laid.assignment.title} needs {memory / 1e9:.0f} GB.")


def _estimate(laid, cards):
    laid, compiled, memory = _fitted(laid, cards)
    assignment, lanes, width = laid.assignment, laid.layout.lanes, laid.layout.width
    modules = {name: hlo.Module(each.as_text()) for name, each in compiled.items()}
    hot = modules.pop("advance").step() if assignment.span.steps else modules.pop("finish").once()
    chunks = math.ceil(len(assignment.runs) / width)
    return {
        "runs": len(assignment.runs),
        "width": width,
        "memory": memory,
        "kernels": sum(kernel.turns for kernel in hot),
        "bytes": hlo.total(hot, "bytes") / lanes,
        "largest": max(kernel.elements for kernel in hot) // lanes,
        "products": hlo.total([kernel for kernel in hot if kernel.is_product], "seconds") / hlo.total(hot, "seconds"),
        "seconds": chunks * max(1, assignment.span.steps) * hlo.total(hot, "seconds"),
        "other": chunks * sum(hlo.total(module.once(), "seconds") for module in modules.values()),
        "costliest": _costliest(hot),
    }


def _costliest(kernels):
    by_shape = collections.Counter()
    for kernel in kernels:
        by_shape[f"{kernel.name.rstrip('.0123456789')} {kernel.shape[:90]}"] += kernel.seconds * kernel.turns
    return [f"{seconds / by_shape.total():4.0%}  {name}" for name, seconds in by_shape.most_common(_COSTLIEST)]


def report(names, counts=(1, 8)):
    header = ["Experiment", "Runs", "Width", "GB on each GPU", "Kernels in a step", "MB for a run's step"]
    header += ["Largest array of a run", "Time in products", "Seconds of steps", "Other seconds"]
    for count in counts:
        cards, done, rows, papers, notes = devices(count), set(), [], 0.0, []
        for name in names:
            for laid in accelerators.programs(name, "paper", platforms.GPU, count, BUDGET, done):
                found = _estimate(laid, cards)
                sizes = [f"{found['memory'] / 1e9:.1f}", f"{found['kernels']:,}", f"{found['bytes'] / 1e6:.1f}"]
                times = [f"{found['products']:.0%}", f"{found['seconds']:.1f}", f"{found['other']:.1f}"]
                rows.append(
                    [name, f"{found['runs']:,}", f"{found['width']:,}", *sizes, f"{found['largest']:,}", *times]
                )
                papers += found["seconds"] * (name in accelerators.PAPERS)
                notes += [f"{name}:", *found["costliest"]] if found["seconds"] > 5 else []
        print(tables.table(f"Estimates for {count} H100", header, rows))
        print("\n".join([f"The papers' steps take an estimated {papers:.0f} s.", "", *notes, ""]), flush=True)


if __name__ == "__main__":
    report(accelerators.EXPERIMENTS)
