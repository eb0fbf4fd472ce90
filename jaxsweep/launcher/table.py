"""What the jobs have returned, as the runs of a sweep in the store."""

import json
import numbers
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from hydra.core.utils import JobStatus
from omegaconf import OmegaConf

from jaxsweep.errors import one_line
from jaxsweep.launcher.dispatcher import Job
from jaxsweep.launcher.process import Application
from jaxsweep.read.results import Results
from jaxsweep.store import sweeps
from jaxsweep.store.calls import folder_of
from jaxsweep.store.runs import Folders
from jaxsweep.store.versions import Evidence
from jaxsweep.values import configs, fingerprints, labels, paths
from jaxsweep.values.aims import Aims
from jaxsweep.values.digests import digest
from jaxsweep.values.paths import RESERVED, Arrays, TreePath


class Run(NamedTuple):
    """A job, or one of the seeds that it runs by itself."""

    job: Job
    values: dict[str, Any]
    seed: int
    metrics: dict[str, Any]
    arrays: Arrays


def _leaves(value: Any, path: TreePath) -> Iterator[tuple[TreePath, np.ndarray]]:
    """The numbers and arrays of a result. Under `curves`, a list of numbers is an array."""
    is_list = isinstance(value, list | tuple) and not hasattr(value, "_fields")
    if is_list and path[0] == "curves" and all(np.ndim(item) == 0 for item in value):
        value, is_list = np.asarray(value), False
    if isinstance(value, numbers.Number | np.ndarray | np.generic):
        yield from [(path, np.asarray(value))] if np.asarray(value).dtype.kind in "biufcV" else []
    elif is_list or isinstance(value, Mapping) or hasattr(value, "_asdict"):
        parts = enumerate(value) if is_list else (value if isinstance(value, Mapping) else value._asdict()).items()
        for name, part in parts:
            yield from _leaves(part, (*path, name if isinstance(name, int) else str(name)))


def _runs(job: Job) -> list[Run]:
    """A vector that a job returns is taken for the scores of its own seeds, and their mean is a metric."""
    assert job.began and job.returned
    values = {_column(key): labels.tuples(value) for key, value in job.began.values.items()}
    value = job.returned._return_value if job.returned.status == JobStatus.COMPLETED else None
    named = value if isinstance(value, Mapping) else {"value": value}
    leaves = {path: leaf for name, part in named.items() for path, leaf in _leaves(part, (str(name),))}
    real = {
        path: leaf for path, leaf in leaves.items() if leaf.dtype.kind != "c" and path[0] not in ("curves", "params")
    }
    scores = {
        path: leaf for path, leaf in real.items() if leaf.ndim == 0 or (leaf.ndim == len(path) == 1 and leaf.size)
    }
    arrays = {path: leaf for path, leaf in leaves.items() if leaf.ndim or path not in scores}

    def metrics(pick: Any) -> dict[str, Any]:
        found = {paths.dotted(path): pick(leaf) if leaf.ndim else leaf.item() for path, leaf in scores.items()}
        return {_metric(name, values): score for name, score in found.items()}

    count, seed = job.began.own_seeds, job.began.seed
    if not (count and scores and all(leaf.shape == (count,) for leaf in scores.values())):
        return [Run(job, values, seed, metrics(lambda leaf: leaf.astype(float).mean()), arrays)]

    def own(index: int) -> Run:
        sliced = {path: leaf[index] if leaf.shape[:1] == (count,) else leaf for path, leaf in arrays.items()}
        kept = {path: leaf for path, leaf in sliced.items() if path not in scores}
        return Run(job, values, seed * count + index, metrics(lambda leaf: float(leaf[index])), kept)

    return list(map(own, range(count)))


def _column(key: str) -> str:
    return f"{key} (config)" if key in RESERVED else f"config.{key}" if key.startswith("_") else key


def _metric(name: str, fields: Mapping[str, Any]) -> str:
    return (
        f"{name} (returned)" if name in (*fields, *RESERVED) else f"returned.{name}" if name.startswith("_") else name
    )


def _status(run: Run) -> str:
    checked = [*run.metrics.values(), *(leaf for path, leaf in run.arrays.items() if path[0] == "params")]
    return "ok" if all(np.isfinite(each).all() for each in checked) else "diverged"


class Table:
    """The runs of one multirun, batch after batch."""

    def __init__(self, application: Application, store: Path, name: str, aims: Aims, notes: dict[str, Any]) -> None:
        self._application, self._store, self._name, self._notes = application, store, name, notes
        self._aims, self._folders = aims.after(sweeps.aims(store, name)), Folders(store)
        self._program = uuid.uuid4().hex  # A job's Python is never reused, so this multirun has its own folder.
        self._runs: dict[str, Run] = {}

    def add(self, jobs: Sequence[Job]) -> None:
        alike: dict[Any, dict[str, Run]] = {}
        for run in (run for job in jobs if job.began and job.returned for run in _runs(job)):
            identity = digest(json.dumps([{name: labels.label(value) for name, value in run.values.items()}, run.seed]))
            if self._runs.setdefault(identity, run) is run and _error(run) == "":
                shapes = tuple((path, leaf.shape, leaf.dtype) for path, leaf in run.arrays.items())
                alike.setdefault((tuple(run.metrics), shapes), {})[identity] = run
        for runs in alike.values():
            rows = [
                {"run": key, "status": _status(run), **run.metrics, "_seconds": run.job.seconds}
                for key, run in runs.items()
            ]
            arrays = [{path: leaf[None] for path, leaf in run.arrays.items()} for run in runs.values()]
            self._folders[self._program].add(pd.DataFrame(rows), arrays, {})
        if self._runs:
            sweeps.record(self._store, self._name, self._plan(), self._about())

    @property
    def _fields(self) -> list[str]:
        return list(dict.fromkeys(name for run in self._runs.values() for name in run.values))

    def _plan(self) -> pd.DataFrame:
        runs, columns = self._runs.values(), {}
        for name in self._fields:
            keys = [labels.key_of(run.values.get(name)) for run in runs]
            levels = dict(zip(keys, (run.values.get(name) for run in runs), strict=True))
            named = dict(zip(levels, labels.of_levels(list(levels.values())), strict=True))
            columns[name] = [named[key] for key in keys]
        columns |= {"seed": [run.seed for run in runs], "run": list(self._runs), "exception": list(map(_error, runs))}
        return pd.DataFrame(columns).assign(_base=self._program, _program=self._program, _until=1.0)

    def _about(self) -> dict[str, Any]:
        """Multiruns are of one version if they have the same code, and the same config apart from their overrides."""
        function, fields = self._application.function, self._fields
        written = configs.parts(OmegaConf.to_container(self._application.config))
        fixed = {key: value for key, value in written if not isinstance(value, dict) and key.split(".")[0] != "hydra"}
        overridden = [word.partition("=")[0].lstrip("+~") for run in self._runs.values() for word in run.job.overrides]
        within = tuple({f"{key}." for key in overridden})
        code = fingerprints.of_task(
            function, [sorted(fields), {k: v for k, v in fixed.items() if not f"{k}.".startswith(within)}]
        )
        return {
            "task": f"{function.__module__}.{getattr(function, '__name__', self._name)}",
            "fields": fields,
            **Evidence({"": code.digest}, {"": code.digest}).about(),
            "maximized": [],
            "trajectories": [folder_of(self._name)],
            "notes": self._notes,
            "parts": code.parts,
            **self._aims.about(),
        }

    def results(self) -> Results | None:
        if not self._runs:
            return None
        return Results(self._name, sweeps.join(self._folders, self._plan()), self._about(), computed=len(self._runs))


def _error(run: Run) -> str:
    returned: Any = run.job.returned
    return "" if returned.status == JobStatus.COMPLETED else one_line(returned._return_value)
