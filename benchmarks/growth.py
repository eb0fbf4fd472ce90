"""Whether a call slows down as its store fills, and a search as its trials add up."""

import time

import numpy as np

import jaxsweep
from benchmarks.process import call
from benchmarks.small import trivial


def small_calls():
    """The earlier calls are written without computing them, as copies of one with other runs."""
    from pathlib import Path

    from jaxsweep.store import files, sweeps
    from jaxsweep.store.runs import ProgramFolder
    from jaxsweep.values.digests import digest

    def fastest(first):
        calls = [jaxsweep.sweep(trivial, {"a": a}, 2, store="store") for a in range(first, first + 5)]
        return min(results.seconds["total"] for results in calls)

    found = {"Two runs, on an empty store": fastest(0)}
    chunk, manifest = (next(Path("store").glob(pattern)) for pattern in ("runs/*/*.parquet", "sweeps/*/*.parquet"))
    rows, plan, about = files.read_frame(chunk), files.read_frame(manifest), files.read_about(manifest)
    for number in range(2000):
        runs, weights = [digest(f"{number} {seed}") for seed in (0, 1)], np.full((2, 250_000), number, np.float32)
        ProgramFolder(chunk.parent).add(rows.assign(run=runs), [{("params",): weights}], {})
        sweeps.record(Path("store"), "trivial", plan.assign(run=runs, a=-1.0 - number), about)
    return found | {"The same after 2,000 calls, with 4 GB": fastest(5)}


def searches(trials):
    import optuna

    search, space = jaxsweep.Optuna("y", maximize=False, trials=trials), {name: jaxsweep.Uniform(0, 1) for name in "ab"}
    ours = jaxsweep.sweep(trivial, space, search=search, store="store", progress=False).seconds["total"]
    began, study = (
        time.perf_counter(),
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, constant_liar=True)),
    )
    for _ in range(trials // search.batch):
        asked = [study.ask() for _ in range(search.batch)]
        values = [trial.suggest_float("a", 0, 1) * trial.suggest_float("b", 0, 1) for trial in asked]
        for trial, value in zip(asked, values, strict=True):
            study.tell(trial, value)
    return {f"A search of {trials:,} trials": ours, f"Optuna alone, {trials:,} trials": time.perf_counter() - began}


def measure():
    found = call("growth.small_calls") | call("growth.searches", 400) | call("growth.searches", 1600)
    return {name: seconds for name, seconds in found.items() if name not in ("wall", "memory")}
