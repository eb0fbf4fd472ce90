"""What each tracker adds to a sweep of about a minute, writing local files. Processes are timed with their imports."""

import os

from benchmarks.process import call

TRACKERS = {"none": None, "tensorboard": "tensorboard", "mlflow": "mlflow:sqlite:///mlflow.db", "wandb": "wandb"}
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def sweep(track):
    import jaxsweep
    from benchmarks.longer import Classifier
    from benchmarks.users.datasets import classes

    os.environ.update(OFFLINE)
    grid = {"lr": [1e-4, 3e-4, 1e-3, 3e-3], "steps": 200_000}
    return jaxsweep.sweep(Classifier, grid, 4, data=classes(), store="store", track=track, progress=False).seconds


def measure():
    return {name: call("trackers.sweep", track) for name, track in TRACKERS.items()}
