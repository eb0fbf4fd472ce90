"""What the engine itself costs: from one run to a million, in Python and on the command line."""

import functools
import json
import tempfile
import time

from benchmarks.process import ROOT, call, medians, since_start, timed

CONFIGS = ("--config-dir", ROOT / "benchmarks")
SIZES = {"trivial": (1, 100, 10_000, 100_000, 1_000_000), "regression": (1, 100, 10_000, 100_000)}


def _axes(runs):
    rows = min(runs, 1000)
    return rows, runs // rows


def in_python(task, runs):
    import numpy as np

    from benchmarks import small
    from jaxsweep import sweep

    started, (rows, columns) = since_start(), _axes(runs)
    grid = {"a": np.linspace(0, 1, rows), "b": np.linspace(0, 1, columns)}
    results = sweep(getattr(small, task), grid, store="store", progress=False)
    return {"start": started, "mean": results.table["y"].mean(), **results.seconds}


def by_hand(task, runs):
    import jax
    import numpy as np

    from benchmarks import small

    a, b = (axis.ravel() for axis in np.meshgrid(*(np.linspace(0, 1, count) for count in _axes(runs))))
    started = since_start()
    run = jax.vmap(lambda seed, a, b: getattr(small, task)(jax.random.key(seed), a, b))
    mean = np.asarray(jax.jit(run)(np.zeros(runs, np.uint32), a, b)["y"], float).mean()
    return {"start": started, "mean": mean, "total": since_start() - started}


def _round(task, runs):
    row = {name: call(f"engine.{name}", task, runs) for name in ("in_python", "by_hand")}
    if abs(row["in_python"]["mean"] / row["by_hand"]["mean"] - 1) > 1e-3:
        raise RuntimeError(f"{task} gives another result by hand: {row}")
    axes = [f"{name}={{linspace:[0,1,{count}]}}" for name, count in zip("ab", _axes(runs), strict=True)]
    return row | {"command": timed("-m", "jaxsweep", *CONFIGS, f"+experiment={task}", *axes)}


def scaling(rounds):
    sized = [(task, runs) for task, sizes in SIZES.items() for runs in sizes]
    return [
        {"task": task, "runs": runs, **medians(functools.partial(_round, task, runs), rounds)} for task, runs in sized
    ]


def composition():
    from jaxsweep.cli.compose import Composer

    began = time.perf_counter()
    with Composer(str(CONFIGS[1])) as composer:
        composer.jobs(["+experiment=regression", "a=range(0,55)", "b=range(0,49)"], multirun=True)
    return {"seconds": time.perf_counter() - began}


def multirun():
    """2695 jobs. Hydra's launchers run a minimal Hydra program on two samples, and the slope is extrapolated."""

    def sweep(rows):
        return "a=" + ",".join(str(row / 55) for row in range(rows)), "b=range(0,49)"

    found = {"composition": call("engine.composition")["seconds"]}
    found["jaxsweep"] = timed("-m", "jaxsweep", "-m", *CONFIGS, "+experiment=regression", *sweep(55))["wall"]
    for name, options in {"basic": [], "joblib": ["hydra/launcher=joblib"]}.items():
        few, more = (timed("-m", "benchmarks.hydra_app", "-m", *options, *sweep(rows))["wall"] for rows in (1, 4))
        found[name] = few + (more - few) / 3 * 54
    return found


def latency():
    commands = {
        "`--help`": ["--help"],
        "The list of experiments": [],
        "A mistyped experiment": ["+experiment=linear_gausian"],
        "A mistyped field": ["+experiment=linear_gaussian", "train.lrr=1"],
    }
    return {
        name: min(timed("-m", "jaxsweep", *words, status=2 * ("mistyped" in name))["wall"] for _ in range(3))
        for name, words in commands.items()
    }


def papers(scale, out):
    """Both papers from a cold cache, and then again from the store."""
    with tempfile.TemporaryDirectory() as store:
        command = ("-m", "jaxsweep", "+experiment=papers", f"scale={scale}", f"store={store}")
        found = timed(*command, f"out={out}")
        again = timed("-m", "jaxsweep", "+experiment=linear_gaussian", f"scale={scale}", f"store={store}")
    summaries = {path.parent.name: json.loads(path.read_text()) for path in out.glob("*/summary.json")}
    parts = {name: {"runs": summary["computed"], **summary["seconds"]} for name, summary in summaries.items()}
    return found | {"scale": scale, "again": again["wall"], "parts": parts}
