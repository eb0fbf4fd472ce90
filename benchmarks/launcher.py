"""An ordinary Flax application's multirun, under jaxsweep's launcher and under Hydra's own."""

import runpy
import sys

import numpy as np
from hydra.experimental.callback import Callback

from benchmarks.process import ROOT, call

GRIDS = (
    "optimizer=adam,sgd lr=1e-3,2e-3,4e-3,8e-3,16e-3,32e-3 seed=0,1,2",
    "optimizer=adam,sgd lr=1e-3,3e-3,1e-2 width=32,64 seed=0,1,2",
)
_losses = []


class Note(Callback):
    def on_job_end(self, config, job_return, **options):
        _losses.append(job_return.return_value["loss"])


def run(launcher, grid):
    noted = "+hydra.callbacks.note._target_=benchmarks.launcher.Note"
    sys.argv = [str(ROOT / "examples/hydra_app/train.py"), "-m", f"hydra/launcher={launcher}", noted, *grid.split()]
    runpy.run_path(sys.argv[0], run_name="__main__")
    return {"losses": _losses}


def measure():
    found = {}
    for grid in GRIDS:
        runs = {launcher: call("launcher.run", launcher, grid) for launcher in ("jaxsweep", "basic")}
        np.testing.assert_allclose(runs["jaxsweep"]["losses"], runs["basic"]["losses"], rtol=0.01)
        found[grid] = {launcher: each["wall"] for launcher, each in runs.items()}
    return found
