"""An ordinary Flax application's multirun, under jaxsweep's launcher and under Hydra's own."""

import json

import numpy as np
from hydra.experimental.callback import Callback

from benchmarks.process import ROOT, timed

GRIDS = (
    "optimizer=adam,sgd lr=1e-3,2e-3,4e-3,8e-3,16e-3,32e-3 seed=0,1,2",
    "optimizer=adam,sgd lr=1e-3,3e-3,1e-2 width=32,64 seed=0,1,2",
)


class Note(Callback):
    def __init__(self):
        self.losses = []

    def on_job_end(self, config, job_return, **options):
        self.losses.append(job_return.return_value["loss"])

    def on_multirun_end(self, config, **options):
        print(json.dumps({"losses": self.losses}))


def run(launcher, grid):
    noted = "+hydra.callbacks.note._target_=benchmarks.launcher.Note"
    return timed(ROOT / "examples/hydra_app/train.py", "-m", f"hydra/launcher={launcher}", noted, *grid.split())


def measure():
    found = {}
    for grid in GRIDS:
        runs = {launcher: run(launcher, grid) for launcher in ("jaxsweep", "basic")}
        np.testing.assert_allclose(runs["jaxsweep"]["losses"], runs["basic"]["losses"], rtol=0.01)
        found[grid] = {launcher: each["wall"] for launcher, each in runs.items()}
    return found
