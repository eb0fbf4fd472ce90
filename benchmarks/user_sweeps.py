"""Users' sweeps as whole processes: jaxsweep, from Python and the command line, against two scripts by hand.

A module of `benchmarks.users` has `run`, which returns `y`, and perhaps `load` for its data. `SIZES` gives a grid and
a count of seeds for each size. `STATIC` lists the fields that the plain script compiles for. `EXPERT` gives the
layouts that the expert's script tries, each with the fields that it still compiles for, and `by_hand`, if there is
one, is the run as the expert rewrote it.
"""

import functools
import importlib
import itertools
import json
import os
import tempfile
from pathlib import Path

from benchmarks.process import call, medians, timed

TUNED_ON = (
    *("folds", "widths", "dropout", "rates", "solver"),
    *("rejax_ppo", "blackjax_nuts", "diffrax_oscillator", "equinox_mlp"),
)
UNSEEN = ("bandits", "gaussian_process", "recurrent")  # Written after the engine was tuned.
SIZES = ("small", "large")
# The expert's script is also timed with the compiler's setting that jaxsweep uses most.
QUICKER_COMPILER = {"xla_backend_optimization_level": 1}


def _module(name):
    return importlib.import_module(f"benchmarks.users.{name}")


def describe(name, size):
    sweep = _module(name)
    grid, seeds = sweep.SIZES[size]
    about = {"title": sweep.__doc__, "tolerance": getattr(sweep, "TOLERANCE", 0.03), "layouts": list(sweep.EXPERT)}
    config = {"task": f"{sweep.__name__}.run", "grid": grid, "seeds": seeds}
    return about | {"config": config | ({"data": f"{sweep.__name__}.load"} if hasattr(sweep, "load") else {})}


def in_python(name, size):
    import jax

    jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))  # Some libraries start JAX when imported.
    import jaxsweep

    sweep = _module(name)
    data = sweep.load() if hasattr(sweep, "load") else None
    results = jaxsweep.sweep(sweep.run, *sweep.SIZES[size], data=data, store="store", progress=False)
    return {"mean": results.table["y"].mean(), "runs": len(results), **results.seconds}


def by_hand(name, size, layout, options=None):
    """`plain` and `flat` are one `vmap` over all runs, `nested` has the seeds outside, and `loop` has none."""
    import jax
    import numpy as np
    from jax.sharding import Mesh, PartitionSpec

    devices = len(os.sched_getaffinity(0))
    jax.config.update("jax_num_cpu_devices", devices)
    sweep = _module(name)
    (grid, seeds), is_plain = sweep.SIZES[size], layout == "plain"
    static = sweep.STATIC if is_plain else sweep.EXPERT[layout]
    run = sweep.run if is_plain else getattr(sweep, "by_hand", sweep.run)
    data = {"data": sweep.load()} if hasattr(sweep, "load") else {}
    traced = [field for field in grid if field not in static]
    points = list(itertools.product(*(grid[field] for field in traced)))
    columns = {field: np.array(column) for field, column in zip(traced, zip(*points, strict=True), strict=True)}

    def one(fixed, data, seed, values):
        return run(jax.random.key(seed), **data, **fixed, **values)["y"]

    def on_device(fixed, data, seed, values):
        single = functools.partial(one, fixed, data)
        if layout == "nested":
            return jax.vmap(jax.vmap(single, (None, 0)), (0, None))(seed, values)
        return (
            jax.lax.map(lambda each: single(*each), (seed, values))
            if layout == "loop"
            else jax.vmap(single)(seed, values)
        )

    each, whole, found = PartitionSpec("run"), PartitionSpec(), []
    specs, seed = (whole, each, whole), np.arange(seeds)
    if layout != "nested":  # Each device gets whole seeds, and so the same share of every configuration.
        specs, seed = (whole, each, each), np.repeat(seed, len(points))
        columns = {field: np.tile(column, seeds) for field, column in columns.items()}
    devices = getattr(sweep, "PLAIN_DEVICES", devices) if is_plain else devices
    mesh = Mesh(np.array(jax.devices()[: np.gcd(devices, len(seed))]), ("run",))
    for values in itertools.product(*(grid[field] for field in static)):
        function = functools.partial(on_device, dict(zip(static, values, strict=True)))
        sharded = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=each, check_vma=False)
        found.append(jax.jit(sharded, compiler_options=options)(data, seed, columns))
    return {"mean": float(np.mean(found))}


def _round(name, size, about):
    found = {"python": call("user_sweeps.in_python", name, size)}
    for layout in ("plain", *about["layouts"]):
        found[layout] = call("user_sweeps.by_hand", name, size, layout)
        if abs(found[layout]["mean"] / found["python"]["mean"] - 1) > about["tolerance"]:
            raise RuntimeError(f"{name} gives another result by hand: {found}")
    layout = min(about["layouts"], key=lambda each: found[each]["wall"])
    found["expert"] = found[layout] | {"layout": layout}
    found["quicker"] = call("user_sweeps.by_hand", name, size, layout, QUICKER_COMPILER)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "experiment").mkdir()
        Path(folder, "experiment/sweep.yaml").write_text(json.dumps(about["config"]))
        return found | {"command": timed("-m", "jaxsweep", "--config-dir", folder, "+experiment=sweep")}


def measure(name, rounds):
    rows = []
    for size in SIZES:
        about = call("user_sweeps.describe", name, size)
        found = medians(functools.partial(_round, name, size, about), rounds)
        rows.append({"title": about["title"], "size": size, **found})
    return rows
