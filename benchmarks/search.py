"""Successive halving against the full grid, on a search for the GRU's learning rate."""

import dataclasses

from benchmarks.process import call


def run(halving):
    import numpy as np

    import jaxsweep
    from jaxsweep.studies.duffing_gru import DuffingGRU, Training

    task = dataclasses.replace(DuffingGRU(), train=Training(epochs=81, test_trajectories=8))
    search = jaxsweep.Halving("validation_mse") if halving else None
    results = jaxsweep.sweep(task, {"train.lr": np.geomspace(1e-5, 1, 54)}, seeds=2, search=search)
    best = results.best("validation_mse").table
    return {"lr": best["train.lr"][0], "loss": best["validation_mse"].mean(), "sem": best["validation_mse"].sem()}


def measure():
    return {"full": call("search.run", False), "halving": call("search.run", True)}
