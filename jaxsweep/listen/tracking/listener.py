"""From the scheduler's events to news of single runs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.listen.tracking import trackers
from jaxsweep.listen.tracking.sender import News, Sender
from jaxsweep.schedule import events
from jaxsweep.store import arrays
from jaxsweep.values import curves
from jaxsweep.values.digests import digest
from jaxsweep.values.paths import Arrays

_MARKS = ("best_step", "diverged_step", "pruned_step")


class Tracking:
    """A listener, and a context in which its trackers are open."""

    def __init__(self, track: Any, sweep: str, store: Path) -> None:
        wanted = track if isinstance(track, list | tuple) else [] if track is None else [track]
        self._trackers, self._sweep, self._store = [trackers.chosen(each, sweep) for each in wanted], sweep, store
        self._senders: list[Sender] = []
        self._runs: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {}  # Configurations may compute the same.
        self._bases: dict[str, str] = {}  # A pruned run is stored in another folder, and stays the same run.
        self._undecided: dict[str, tuple[Any, ...]] = {}  # Runs at the end of a rung, which the next may take up.

    @property
    def is_on(self) -> bool:
        return bool(self._senders)

    def __enter__(self) -> None:
        self._senders = [Sender(tracker, self._sweep, self._store) for tracker in self._trackers]

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind is None:
            self._prune(going_on=set())
        for sender in self._senders:
            sender.close(is_hurried=kind is not None)

    def expect(self, planned: pd.DataFrame, fields: Sequence[str]) -> None:
        """Learns the runs of a round, from the rows of its manifest."""
        if self.is_on:
            named = [*(name for name in fields if planned[name].nunique(dropna=False) > 1), "seed"]
            configs = planned[[*fields, "seed"]].astype(object).where(planned.notna(), None).to_dict("records")
            for base, run, config in zip(planned["_base"], planned["run"], configs, strict=True):
                title, own = ",".join(f"{name}={config[name]}" for name in named), digest(repr(sorted(config.items())))
                self._runs.setdefault(f"{base} {run}", {})[f"{base} {run} {own}"] = title, config
            self._bases |= dict(zip(planned["_program"], planned["_base"], strict=True))
            self._prune(going_on=set(planned["_base"] + " " + planned["run"]))

    def _prune(self, going_on: set[str]) -> None:
        undecided, self._undecided = self._undecided, {}
        for run, (series, results) in undecided.items():
            if run not in going_on:
                self._send(run, series, "pruned", results)

    def __call__(self, event: events.Event) -> None:
        if self.is_on and isinstance(event, events.Measured):
            for row, identity in enumerate(event.identities):
                self._offer(
                    f"{event.folder} {identity.decode()}", functools.partial(_series, event.curves, row), None, {}
                )
        elif self.is_on and isinstance(event, events.Finished):
            own = {path: array for path, array in event.arrays.items() if path[0] == "curves"}
            for row, identity in enumerate(event.identities):
                status = "diverged" if event.diverged[row] else "pruned" if event.pruned else "ok"
                results = _numbers({name: column[row] for name, column in event.columns.items()})
                run = f"{self._bases[event.folder]} {identity.decode()}"
                self._offer(run, functools.partial(_series, own, row), status, results)

    def catch_up(self, rows: pd.DataFrame, metrics: Sequence[str], series: Callable[[list[int]], list[Any]]) -> None:
        """Sends the ended runs that a tracker lacks: those that failed, or were stored without it."""
        for row, run in enumerate(rows[["_base", "run", "status", *metrics]].to_dict("records")):
            results = _numbers({name: run[name] for name in metrics})
            self._offer(f"{run['_base']} {run['run']}", lambda row=row: series([row])[0], run["status"], results)  # type: ignore[misc]

    def _offer(self, run: str, series: Callable[[], Any], status: str | None, results: dict[str, float]) -> None:
        if status == "pruned":
            self._undecided[run], status, results = (series, results), None, {}
        self._send(run, series, status, results)

    def _send(self, run: str, series: Callable[[], Any], status: str | None, results: dict[str, float]) -> None:
        for sender in self._senders:
            for key, (title, config) in self._runs[run].items():
                if status is None or not sender.has(key, status):
                    sender.offer(key, News(title, config, series, status, results))


def _series(stacked: Arrays, row: int) -> dict[str, np.ndarray]:
    own = arrays.nest({path: array[row] for path, array in stacked.items()})
    return curves.series(curves.on_common_steps(own.get("curves")))


def _numbers(columns: Mapping[str, Any]) -> dict[str, float]:
    shown = {name: value for name, value in columns.items() if not name.startswith("_") and name not in _MARKS}
    return {name: float(value) for name, value in shown.items() if not pd.isna(value)}
