"""The store as a listener: it writes results and checkpoints while the next ones compute."""

import collections
import functools
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import background
from jaxsweep.errors import StoreError, SweepError, one_line
from jaxsweep.schedule import events
from jaxsweep.store import files
from jaxsweep.store.runs import Folders
from jaxsweep.store.states import StateFolder

# Chunks share a file until so much time has passed for each few files that are due, or they are so large.
GATHER_SECONDS, _LONGEST_GATHER_SECONDS, _FEW_FILES, _GATHER_BYTES = 0.25, 4.0, 4, 2**25
Stored = events.Finished | events.Paused | events.Released


class Saving:
    """At most one write is in flight, and it holds no more than the memory that the scheduler can spare."""

    def __init__(self, store: Path) -> None:
        self.folders, self.states = Folders(store), functools.cache(functools.partial(StateFolder, store))
        self._gathered: dict[Hashable, list[Any]] = {}  # By the file that they will be.
        self._gathered_bytes = 0
        self._writing: Future[None] | None = None
        self._written_at = time.perf_counter()
        self._ended: dict[str, list[np.ndarray]] = collections.defaultdict(list)

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Finished(folder=folder, provenance=provenance, spare=spare):
                arrays = [*event.arrays.values(), *event.columns.values()]
                shapes = [(name, a.dtype, a.shape[1:]) for name, a in (event.arrays | event.columns).items()]  # type: ignore[operator]
                self._gather((folder, *provenance.values(), *shapes), event, arrays, spare)
            case events.Paused(trajectory=trajectory, step=step, stride=stride, spare=spare):
                lines = [(path, line.shape[1:]) for path, line in event.measured.curves.items()]
                self._gather((trajectory, step, stride, *lines), event, event.carry, spare)
                if not event.is_last:
                    self._flush()
            case events.Released(trajectory, _, step):
                self._gathered.setdefault((trajectory, step), []).append(event)
            case events.Compiled(first=True):  # The next results are a compilation away.
                self._flush()
            case events.Ended():
                self._settle()

    def restore(self, trajectory: str, *state: Any) -> tuple[list[np.ndarray], np.ndarray] | None:
        self._settle()  # The states may be those of runs that have only just ended.
        return self.states(trajectory).read(*state)

    def _gather(self, file: Hashable, event: Stored, arrays: list[np.ndarray], spare: int) -> None:
        self._gathered.setdefault(file, []).append(event)
        self._gathered_bytes += sum(array.nbytes for array in arrays)
        patience = min(_LONGEST_GATHER_SECONDS, GATHER_SECONDS * max(1, len(self._gathered) / _FEW_FILES))
        too_much = 2 * self._gathered_bytes > spare  # As much may be in flight while the next is gathered.
        if too_much or self._gathered_bytes > _GATHER_BYTES or time.perf_counter() - self._written_at > patience:
            self._flush()
        if too_much:
            self._wait()

    def _settle(self) -> None:
        self._flush()
        self._wait()

    def _flush(self) -> None:
        if self._gathered:
            self._wait()
            due, self._gathered, self._gathered_bytes = list(self._gathered.values()), {}, 0
            self._write(lambda: self._add_all(due))

    def _add_all(self, due: list[list[Any]]) -> None:
        """Results go first, as a state is deleted on the strength of them."""
        for parts in sorted(due, key=lambda parts: not isinstance(parts[0], events.Finished)):
            if isinstance(parts[0], events.Finished):
                self._add_results(parts)
                continue
            first, runs = parts[0], np.concatenate([part.runs for part in parts])
            if isinstance(first, events.Paused):
                seconds = np.concatenate([part.seconds for part in parts])
                carries, measured = [part.carry for part in parts], [part.measured for part in parts]
                self.states(first.trajectory).add(runs, first.step, first.stride, carries, seconds, measured)
            else:
                self._ended[first.trajectory].append(runs)
                self.states(first.trajectory).drop(runs, first.step, np.concatenate(self._ended[first.trajectory]))

    def _add_results(self, chunks: list[events.Finished]) -> None:
        first = chunks[0]
        diverged = np.concatenate([chunk.diverged for chunk in chunks])
        statuses = pd.Series(["pruned" if first.pruned else "ok", "diverged"]).array
        rows = {
            "run": files.text(np.concatenate([chunk.identities for chunk in chunks])),
            "status": statuses.take(diverged.astype(int)),
            **{name: np.concatenate([chunk.columns[name] for chunk in chunks]) for name in first.columns},
        }
        self.folders[first.folder].add(pd.DataFrame(rows), [chunk.arrays for chunk in chunks], first.provenance)

    def _write(self, write: Callable[[], None]) -> None:
        self._wait()
        self._written_at, self._writing = time.perf_counter(), background.start(write)

    def _wait(self) -> None:
        """A fault here is no fault of the runs that happen to be computing, and stops the sweep."""
        if self._writing is not None:
            try:
                background.wait(self._writing)
            except SweepError:
                raise
            except Exception as error:
                raise StoreError(f"Cannot store results. {one_line(error)}") from error
