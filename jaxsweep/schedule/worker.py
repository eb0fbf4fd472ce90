"""Taking one chunk through a program's stages, at one width."""

import concurrent.futures
import dataclasses
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from jaxsweep.compile.executables import Batch, Executable
from jaxsweep.errors import HostStoppedError
from jaxsweep.schedule import calls, events
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.provenance import provenance
from jaxsweep.schedule.tuner import TRIAL_SECONDS
from jaxsweep.values.paths import STATE

# A segment is the steps of one call. It grows with buffers that the platform maps anew, to six times this long.
SEGMENT_SECONDS, _LONGEST_STRETCH = 1.0, 6
_RECLAIM_SECONDS = 1.5
# Checkpoints take about a fiftieth of the time, and come between these intervals.
CHECKPOINT_SECONDS, _CHECKPOINT_SHARE, _WRITTEN_BYTES_PER_SECOND = (3.0, 50.0), 0.02, 2e8


@dataclasses.dataclass(frozen=True)
class Worker:
    """`shared` is the sweep's data on the batch's devices. A worker that is only timed has no `finish`."""

    assignment: Assignment
    batch: Batch
    executables: Mapping[str, Executable]
    shared: Any
    emit: events.Listener
    restore: events.Restore

    @property
    def memory(self) -> int:
        """The bytes that count against the budget."""
        on_one = max(executable.memory for executable in self.executables.values())
        if not self.batch.platform.shares_host_memory:
            return on_one
        # Results and checkpoints are copied once, to put the devices' parts together.
        copied = max(executable.output for name, executable in self.executables.items() if name != "start")
        on_one = max(on_one, 2 * copied) if len(self.batch.devices) > 1 else on_one
        return on_one * len(self.batch.devices)

    @property
    def compile_seconds(self) -> float:
        return max(executable.seconds for executable in self.executables.values())

    @property
    def _spare(self) -> int:
        machine = self.assignment.machine
        return machine.host_budget - (self.memory if machine.platform.shares_host_memory else 0)

    def _call(self, stage: str, chunk: Chunk, *arguments: Any) -> Future[Any]:
        return calls.start(self.executables[stage].call, chunk.inputs, self.shared, *arguments)

    def _placed(self, chunk: Chunk) -> Chunk:
        return dataclasses.replace(chunk, inputs=self.batch.spread(chunk.inputs))

    def _started(self, chunk: Chunk) -> Chunk:
        began = time.perf_counter()
        own, carry = calls.wait(self._call("start", chunk))
        return chunk.after(time.perf_counter() - began, step=0, own=own, carry=carry)

    def _segment(self, chunk: Chunk, last: int) -> Future[Any]:
        span = self.batch.replicate(np.array([chunk.step, last], np.int32))
        return self._call("advance", chunk, chunk.own, chunk.carry, span)

    def seconds_per_step(self, chunk: Chunk) -> float:
        """Times some steps whose results are thrown away."""
        began, steps = time.perf_counter(), self.assignment.program.settings.steps
        chunk, length = self._placed(chunk), 1
        paces: list[float] = []
        # A first call also pays for its buffers, and any one call may be disturbed, so the last length runs twice.
        while len(paces) < 2:
            if not chunk.step or chunk.step + length > steps:  # A step past the run's end might not be valid.
                chunk = dataclasses.replace(chunk, own=[], carry=[])
                chunk = self._started(chunk)
            call_began, last = time.perf_counter(), chunk.step + length
            chunk = dataclasses.replace(chunk, step=last, carry=calls.wait(self._segment(chunk, last)))
            seconds = time.perf_counter() - call_began
            if paces or length == steps or seconds > TRIAL_SECONDS / 3:
                paces.append(seconds / length)
            else:
                length = min(steps, 4 * length)
        self.emit(events.Tried(time.perf_counter() - began))
        return min(paces)

    def complete(self, chunk: Chunk, pace: float = math.inf) -> None:
        """Computes a chunk and reports its results. `pace` is the seconds that a step is expected to take."""
        assignment, program, began = self.assignment, self.assignment.program, time.perf_counter()
        chunk, reported = self._placed(chunk), 0.0
        if assignment.until:
            chunk, reported = self._trained(chunk, pace)
        finishing = time.perf_counter()
        finished = chunk.fetched(calls.wait(self._call("finish", chunk, chunk.own, chunk.carry)))
        columns, diverged, arrays = program.layout.tabulate(len(chunk), finished, assignment.pruned_step)
        if assignment.pruned_step:
            arrays |= {(STATE, place): leaf for place, leaf in enumerate(chunk.fetched(chunk.carry))}
        columns["_seconds"] = chunk.after(time.perf_counter() - finishing).seconds
        runs = 0 if assignment.until else len(chunk)
        self.emit(events.Advanced(runs, runs * assignment.work, time.perf_counter() - began - reported))
        pruned, about = bool(assignment.pruned_step), provenance(self.batch, program.precision)
        self.emit(
            events.Finished(assignment.folder, chunk.identities, columns, diverged, pruned, arrays, about, self._spare)
        )

    def _restored(self, chunk: Chunk) -> Chunk:
        """From its checkpoint, from where a search stopped it, or from the start."""
        assignment = self.assignment
        earlier = assignment.program.name_at(assignment.since) if assignment.since else None
        chunk, saved = self._started(chunk), self.restore(assignment.folder, earlier, chunk.identities)
        if saved is None:
            return chunk
        chunk = dataclasses.replace(chunk, step=saved.step, seconds=chunk.seconds + saved.seconds, carry=[])
        self._report(chunk, saved.step - assignment.since)
        return dataclasses.replace(chunk, carry=self.batch.spread(saved.carry))

    def _report(self, chunk: Chunk, steps: int, seconds: float | None = None) -> None:
        runs = len(chunk) * steps / (self.assignment.until - self.assignment.since)
        self.emit(events.Advanced(runs, runs * self.assignment.work, seconds))

    def _trained(self, chunk: Chunk, pace: float) -> tuple[Chunk, float]:
        """The chunk at its last step, and the seconds that have been reported. Only its latest state is ever held."""
        chunk = self._restored(chunk)
        stretch = np.clip(self.executables["advance"].memory / self.batch.platform.remapped_bytes, 1, _LONGEST_STRETCH)
        saved_step, saved_at, reported = chunk.step, time.perf_counter(), 0.0
        interval = _checkpoint_interval(sum(leaf.nbytes for leaf in chunk.carry) / _WRITTEN_BYTES_PER_SECOND)
        segment = None
        try:
            while chunk.step < self.assignment.until:
                if chunk.step > saved_step and time.perf_counter() - saved_at > interval:
                    began = time.perf_counter()
                    self._pause(chunk)
                    saved_step, saved_at = chunk.step, time.perf_counter()
                    interval = max(interval, _checkpoint_interval(saved_at - began))
                steps = min(self.assignment.until - chunk.step, max(1, round(stretch * SEGMENT_SECONDS / pace)))
                began, last = time.perf_counter(), chunk.step + steps
                segment = self._segment(chunk, last)
                calls.wait(segment)
                seconds = time.perf_counter() - began
                chunk, segment = chunk.after(seconds, step=last, carry=segment.result()), None
                pace, reported = seconds / steps, reported + seconds
                self._report(chunk, steps, seconds)
        except (KeyboardInterrupt, HostStoppedError):
            latest = chunk if segment is None else self._reclaimed(chunk, segment, last)
            if latest is not None and latest.step > saved_step:
                self._pause(latest)
            raise
        return chunk, reported

    def _pause(self, chunk: Chunk) -> None:
        carry = chunk.fetched(chunk.carry)
        self.emit(events.Paused(self.assignment.folder, chunk.identities, chunk.step, carry, self._spare))

    def _reclaimed(self, chunk: Chunk, segment: Future[Any], last: int) -> Chunk | None:
        """The latest state while a segment is under way. One that was donated is back only when that has ended."""
        if not self.batch.platform.donates:
            return chunk
        if concurrent.futures.wait([segment], _RECLAIM_SECONDS).not_done or segment.exception():
            return None
        return dataclasses.replace(chunk, step=last, carry=segment.result())


def _checkpoint_interval(seconds_to_write: float) -> float:
    return float(np.clip(seconds_to_write / _CHECKPOINT_SHARE, *CHECKPOINT_SECONDS))
