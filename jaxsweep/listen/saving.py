"""The store as a listener: it writes results and checkpoints while the next ones compute."""

import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
import pandas as pd

from jaxsweep import background
from jaxsweep.errors import StoreError, SweepError, one_line
from jaxsweep.schedule import events
from jaxsweep.store import files
from jaxsweep.store.runs import Folders, stack
from jaxsweep.values.paths import STATE

# Chunks share a file until so much time has passed, or they are so large.
GATHER_SECONDS, _GATHER_BYTES = 0.25, 2**25


class Saving:
    """At most one write is in flight, and it holds no more than the memory that the scheduler can spare."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._gathered: list[events.Finished] = []
        self._gathered_bytes = 0
        self._writing: Future[None] | None = None
        self._written_at = time.perf_counter()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Finished():
                self._gather(event)
            case events.Paused(folder, identities, step, carry, spare):
                self._flush()
                self._write(lambda: self._folders[folder].save_checkpoint(identities, step, carry))
                if sum(leaf.nbytes for leaf in carry) > spare:
                    self._wait()
            case events.Tuned(folder, key, lanes):
                self._folders[folder].remember_width(key, lanes)
            case events.Compiled(first=True):  # The next results are a compilation away.
                self._flush()
            case events.Ended():
                self._flush()
                self._wait()
                for each in self._folders.values():  # Their runs may have ended in chunks of another width.
                    each.drop_checkpoints([runs for runs in each.paused() if not len(each.missing(runs))])

    def restore(self, folder: str, earlier: str | None, identities: np.ndarray) -> events.Saved | None:
        """A chunk's checkpoint, or else the states with which its runs were pruned."""
        seconds, rows = np.zeros(len(identities)), None
        if earlier is not None:
            rows = self._folders[earlier].read(files.text(identities))
            if "_row" not in rows or rows["_row"].isna().any():
                raise RuntimeError("The state that this run was to go on from is lost.")
            seconds = rows["_seconds"].to_numpy()
        if checkpoint := self._folders[folder].checkpoint(identities):
            return events.Saved(*checkpoint, seconds)
        if rows is None:
            return None
        arrays = stack(rows, STATE)
        return events.Saved(int(str(earlier).rpartition("-")[2]), [arrays[path] for path in sorted(arrays)], seconds)

    def _gather(self, event: events.Finished) -> None:
        if self._gathered and _file_of(self._gathered[0]) != _file_of(event):
            self._flush()
        self._gathered.append(event)
        self._gathered_bytes += sum(array.nbytes for array in (*event.arrays.values(), *event.columns.values()))
        # One file's worth may be in flight while the next is gathered.
        too_much = 2 * self._gathered_bytes > event.spare
        if too_much or self._gathered_bytes > _GATHER_BYTES or time.perf_counter() - self._written_at > GATHER_SECONDS:
            self._flush()
        if too_much:
            self._wait()

    def _flush(self) -> None:
        if self._gathered:
            self._wait()
            chunks, self._gathered, self._gathered_bytes = self._gathered, [], 0
            self._write(lambda: self._add(chunks))

    def _add(self, chunks: list[events.Finished]) -> None:
        first, folder = chunks[0], self._folders[chunks[0].folder]
        diverged = np.concatenate([chunk.diverged for chunk in chunks])
        statuses = pd.Series(["pruned" if first.pruned else "ok", "diverged"]).array
        rows = {
            "run": files.text(np.concatenate([chunk.identities for chunk in chunks])),
            "status": statuses.take(diverged.astype(int)),
            **{name: np.concatenate([chunk.columns[name] for chunk in chunks]) for name in first.columns},
        }
        folder.add(pd.DataFrame(rows), [chunk.arrays for chunk in chunks], first.provenance)
        folder.drop_checkpoints([chunk.identities for chunk in chunks])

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


def _file_of(event: events.Finished) -> tuple[str, dict]:
    return event.folder, event.provenance
