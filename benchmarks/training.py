"""Each training workload under jaxsweep and under its peers, from the same weights, data and batches."""

import importlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.process import call, medians, since_start

PEERS = {
    "torch_loop": "PyTorch loop",
    "torch_best": "PyTorch compiled",
    "jax_loop": "JAX loop",
    "jax_vmap": "jit(vmap)",
    "jax_engine": "jaxsweep, plain layers",
}
SAME_LOSS = 0.02


def ours(name):
    import jaxsweep
    from benchmarks.workloads import WORKLOADS
    from jaxsweep.api.experiment import choose_scale

    sweep, workload, started = jaxsweep.sweep, WORKLOADS[name], since_start()
    runs = workload.runs if choose_scale("auto") == "laptop" else workload.gpu_runs
    results = sweep(workload.task, seeds=runs, data=workload.shared(), store="store")
    swept, began = since_start(), time.perf_counter()
    results.report("out")
    curves = results.series()[0]
    loss = curves["loss"] if "loss" in curves else curves["prediction"] + curves["whitening"]
    timings = {"start": started, "swept": swept, "report": time.perf_counter() - began, **results.seconds}
    return timings | {"runs": runs, "loss": float(loss[-1]), "width": int(results.provenance["chunk_width"].max())}


def export(name, path):
    import jax

    from benchmarks.workloads import WORKLOADS, operations, problem

    workload = WORKLOADS[name]
    count = workload.sample if jax.default_backend() == "cpu" else workload.gpu_runs
    began, make = time.perf_counter(), jax.jit(lambda seed: problem(workload, seed))
    jax.block_until_ready(make(0))
    setup = time.perf_counter() - began  # What a script by hand would also spend, on compiling its data and weights.
    params, data, batches = jax.tree.map(lambda *runs: np.stack(runs), *map(make, range(count)))
    np.savez(path, *data, batches=batches, **{f"params/{key}": value for key, value in params.items()})
    sizes = {"updates": batches.shape[1], "steps": workload.task.steps, "operations": operations(workload)}
    return {"title": workload.title, "kind": workload.kind, "setup": setup, **sizes}


def peer(name, kind, path):
    module, started = importlib.import_module(f"benchmarks.{name.split('_')[0]}_peers"), since_start()
    with np.load(path) as file:
        params = {key.removeprefix("params/"): file[key] for key in file if key.startswith("params/")}
        stacked = (params, [file[key] for key in file if key.startswith("arr_")], file["batches"])
    return {"start": started} | module.measure(name, kind, stacked)


def peak():
    """The best rate of large float32 matrix products, one on each device, which stands for the hardware's limit."""
    import jax

    from jaxsweep.schedule.machine import use_every_core
    from jaxsweep.schedule.provenance import device_name

    use_every_core()
    rates, product = [], jax.jit(lambda square: jax.numpy.matmul(square, square, precision="highest"))
    for side in (1024, 2048, 4096):
        squares = [jax.numpy.ones((side, side), device=device) for device in jax.devices()]
        for _ in range(2**14 // side):
            began = time.perf_counter()
            jax.block_until_ready([product(square) for square in squares])
            rates.append(2 * side**3 * len(squares) / (time.perf_counter() - began))
    hardware = {"device": device_name(jax.devices()[0]), "cores": os.cpu_count(), "jax": jax.__version__}
    return hardware | {"rate": max(rates)}


def _round(name, peers):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "problem.npz"))
        problem = call("training.export", name, path)
        found = {run: call("training.ours", name, cache=folder) for run in ("cold", "cached")}
        for each in peers:
            found[each] = measured = call("training.peer", each, problem["kind"], path)
            # A task's step may be several updates, and its loss is then their mean.
            measured["loss"] = float(np.mean(measured.pop("losses")[-(problem["updates"] // problem["steps"]) :]))
            if abs(measured["loss"] / found["cold"]["loss"] - 1) > SAME_LOSS:
                raise RuntimeError(f"{name}: {each} reached {measured['loss']}, and jaxsweep {found['cold']['loss']}.")
    return found | {"problem": problem}


def measure(name, peers, rounds):
    found = medians(lambda: _round(name, peers), rounds)
    return found.pop("problem") | found
