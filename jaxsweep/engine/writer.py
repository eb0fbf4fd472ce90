"""Writing finished chunks and checkpoints while the next ones compute."""

import concurrent.futures
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from jaxsweep.engine import background, hosts
from jaxsweep.engine.outputs import Layout
from jaxsweep.store.arrays import STATE
from jaxsweep.store.runs import ProgramFolder

# Chunks quicker than this share a file.
_GATHER_SECONDS = 0.25
# Checkpoints take about a fiftieth of the time, and come between these intervals.
_CHECKPOINT_SECONDS = (3.0, 50.0)
_BYTES_PER_SECOND = 2e8  # Until a checkpoint has been timed.


class Writer:
    """Keeps at most one write in flight, so that results never pile up in memory."""

    def __init__(self, folder: ProgramFolder, layout: Layout, pruned_step: int | None) -> None:
        self.folder, self._layout, self._pruned_step = folder, layout, pruned_step
        self._chunks: list[tuple[np.ndarray, Any]] = []
        self._provenance: dict[str, Any] = {}
        self._writing: Future[None] | None = None
        self._written_at = time.perf_counter()
        self._checkpoint_cost = 0.0

    def _submit(self, write: Callable[[], None]) -> None:
        self.wait()
        self._written_at = time.perf_counter()
        if hosts.leads():
            self._writing = background.start(write)

    def wait(self) -> None:
        if self._writing is not None:
            background.wait(self._writing)

    def add(self, identities: np.ndarray, outputs: Any, seconds: np.ndarray, provenance: dict[str, Any]) -> None:
        """Takes a chunk's outputs: what `Run.finish` returned, and the carries of pruned runs."""
        if provenance != self._provenance:
            self.flush()
        self._chunks.append((identities, (outputs, seconds)))
        self._provenance = provenance
        if time.perf_counter() - self._written_at > _GATHER_SECONDS:
            self.flush()

    def _write(self, chunks: list[tuple[np.ndarray, Any]], provenance: dict[str, Any]) -> None:
        identities, ((finished, carry), seconds) = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
        rows, arrays = self._layout.tabulate(identities, finished, self._pruned_step)
        rows["_seconds"] = seconds
        self.folder.add(rows, arrays | {(STATE, i): leaf for i, leaf in enumerate(carry)}, provenance)
        self.folder.drop_checkpoints([chunk for chunk, _ in chunks])

    def flush(self) -> None:
        if self._chunks:
            self.wait()
            chunks, self._chunks, provenance = self._chunks, [], self._provenance
            self._submit(lambda: self._write(chunks, provenance))

    def checkpoint_due(self, carry: list[jax.Array]) -> bool:
        cost = self._checkpoint_cost or sum(leaf.nbytes for leaf in carry) / _BYTES_PER_SECOND
        interval = float(np.clip(50 * cost, *_CHECKPOINT_SECONDS))
        return time.perf_counter() - self._written_at > interval

    def checkpoint(self, identities: np.ndarray, step: int, carry: list[jax.Array]) -> None:
        self.flush()
        began = time.perf_counter()
        state = [leaf[: len(identities)] for leaf in hosts.gather(carry)]

        def write() -> None:
            self.folder.save_checkpoint(identities, step, state)
            self._checkpoint_cost = time.perf_counter() - began

        self._submit(write)

    def rescue(self, running: tuple[np.ndarray, int, list[jax.Array]] | None) -> None:
        """On the way out after a signal or a fault: saves what it can within a second."""
        chunks, self._chunks, writing = self._chunks, [], self._writing

        def write() -> None:
            if chunks:
                self._write(chunks, self._provenance)
            if running and jax.process_count() == 1:  # Other hosts may be gone, with their part of the state.
                identities, step, carry = running
                self.folder.save_checkpoint(identities, step, [np.asarray(a)[: len(identities)] for a in carry])

        if hosts.leads():
            concurrent.futures.wait([background.start(write), *filter(None, [writing])], timeout=1.0)
