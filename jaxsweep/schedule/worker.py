"""Taking one chunk through a program's stages, at one width."""

import concurrent.futures
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from jaxsweep import background
from jaxsweep.compile import curves
from jaxsweep.compile.executables import Executable, Layout
from jaxsweep.compile.forms import LOGGING, NO_TICKET
from jaxsweep.compile.outputs import curve_arrays, so_far
from jaxsweep.compile.program import Stage
from jaxsweep.compile.stages import Stepped
from jaxsweep.describe.groups import Inputs
from jaxsweep.errors import HostStoppedError
from jaxsweep.schedule import calls, events
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.provenance import provenance

# A segment is the steps of one call. It grows with buffers that the platform maps anew, to six times this long.
SEGMENT_SECONDS, _LONGEST_STRETCH = 1.0, 6
_CAUTION = 20  # The first segment is made for steps that take so many times as long as guessed.
_RECLAIM_SECONDS = 1.5
# A finished run's state is small if it has no more bytes than this, or than this for each second that the run took.
KEPT_BYTES, KEPT_BYTES_PER_SECOND = 2**16, 2**20
# Checkpoints take about a fiftieth of the time, and come between these intervals.
CHECKPOINT_SECONDS, _CHECKPOINT_SHARE, _WRITTEN_BYTES_PER_SECOND = (3.0, 50.0), 0.02, 2e8


@dataclasses.dataclass(frozen=True)
class Worker:
    """`shared` is the sweep's data on the layout's devices, and `compiling` starts to compile another stage.

    If it is `watched`, it reports the curves after each segment.
    """

    assignment: Assignment
    batch: Layout
    executables: Mapping[str, Executable]
    compiling: Callable[[Stage], Future[Executable]]
    shared: Any
    line: events.Line
    watched: bool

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
    def _spare(self) -> int:
        machine = self.assignment.machine
        return machine.host_budget - (self.memory if machine.platform.shares_host_memory else 0)

    @property
    def _stride(self) -> int:
        return curves.stride(self.assignment.span.steps)

    def _call(self, stage: str, chunk: Chunk, *arguments: Any) -> Future[Any]:
        return calls.start(self.executables[stage].call, chunk.inputs, self.shared, *arguments)

    def _placed(self, chunk: Chunk) -> Chunk:
        slots, (seed, values) = self.assignment.program.slots, chunk.in_lanes(chunk.inputs)
        members = [self.assignment.members[place] for place in chunk.members[chunk.lanes]] if slots else []
        values = values | {name: np.stack([each.constant(slot) for each in members]) for slot, name in slots.items()}
        for name in values:
            if name.startswith(LOGGING):
                values[name] = np.where(chunk.is_idle, NO_TICKET, values[name])
        return dataclasses.replace(chunk, inputs=self.batch.spread(Inputs(seed, values)))

    def _started(self, chunk: Chunk) -> Chunk:
        began = time.perf_counter()
        own, carry = calls.wait(self._call("start", chunk))
        return chunk.after(time.perf_counter() - began, step=0, own=own, carry=carry)

    def _running(self, chunk: Chunk, last: int) -> tuple[Any, ...]:
        """The arguments of the stages after `start`."""
        return chunk.own, chunk.carry, self.batch.replicate(np.array([chunk.step, last, self._stride], np.int32))

    def complete(self, chunk: Chunk) -> np.ndarray:
        """Takes a chunk through the leg, and returns the identities of the runs that go on after it."""
        span, began = self.assignment.span, time.perf_counter()
        chunk, reported, has_saved = self._placed(chunk), 0.0, False
        if span.steps:
            chunk, reported, has_saved = self._trained(chunk)
        ended = self._stopped(chunk) | (chunk.step == span.until)
        if not ended.all():
            self._pause(chunk, ~ended, is_last=True)
        if ended.any():
            self._finish(chunk, ended, began + reported)
            # The state of a run that has stopped is its state at every later step.
            self._leave(dataclasses.replace(chunk, step=span.until), ended, has_saved)
        return chunk.identities[~ended]

    def _finish(self, chunk: Chunk, ended: np.ndarray, unreported_since: float) -> None:
        assignment, program, span = self.assignment, self.assignment.program, self.assignment.span
        began = time.perf_counter()
        finished = chunk.fetched(calls.wait(self._call("finish", chunk, *self._running(chunk, chunk.step))))
        columns, diverged, arrays = program.outputs.tabulate(len(chunk), finished, span.steps, span.until)
        columns["_seconds"] = chunk.after(time.perf_counter() - began).seconds
        runs = len(chunk) if span.since == span.until else 0
        self.line.emit(events.Advanced(runs, runs * assignment.work, time.perf_counter() - unreported_since))
        if chunk.step < span.until:
            self._report(int(ended.sum()), span.until - chunk.step, None)
        about = provenance(self.batch, program, self.executables[program.hot.name].effort, len(assignment.members))
        for place, rows in chunk.by_member(ended):
            folder, pruned = assignment.members[place].name_at(span.until), span.until < span.steps
            own = {name: column[rows] for name, column in columns.items()}
            stored = {path: array[rows] for path, array in arrays.items()}
            identities = chunk.identities[rows]
            self.line.emit(events.Finished(folder, identities, own, diverged[rows], pruned, stored, about, self._spare))

    def _leave(self, chunk: Chunk, ended: np.ndarray, has_saved: bool) -> None:
        """Stores the last states of runs that have ended, or lets their earlier ones go."""
        if self._keeps(chunk):
            self._pause(chunk, ended, is_last=True)
        elif has_saved or self.assignment.leg.since:
            for place, rows in chunk.by_member(ended):
                trajectory = self.assignment.members[place].trajectory
                self.line.emit(events.Released(trajectory, chunk.trajectories[rows], chunk.step))

    def _stopped(self, chunk: Chunk) -> np.ndarray:
        """Which runs have lost their patience."""
        run = self.assignment.program.run
        if not (isinstance(run, Stepped) and self.assignment.program.settings.patience):
            return np.zeros(len(chunk), bool)
        return chunk.fetched(run.stopped_steps(chunk.carry)) > 0

    def _keeps(self, chunk: Chunk) -> bool:
        if self.assignment.keeps != "if small":
            return self.assignment.keeps == "always"
        size = sum(leaf.nbytes for leaf in chunk.carry) / self.batch.width
        return size <= max(KEPT_BYTES, KEPT_BYTES_PER_SECOND * len(self.batch.devices) * chunk.seconds.min())

    def _restored(self, chunk: Chunk) -> Chunk:
        """At the leg's first step. If a state has been lost since the round began, the runs start again."""
        assignment, span, chunk = self.assignment, self.assignment.leg, self._started(chunk)
        if not span.since:
            return chunk
        parts, order = [], []
        for place, rows in chunk.by_member():
            trajectory = assignment.members[place].trajectory
            parts.append(self.line.restore(trajectory, chunk.trajectories[rows], span.since, span.stride))
            order.append(np.arange(len(chunk))[rows])
        types = [(leaf.shape[1:], leaf.dtype) for leaf in chunk.carry]
        if not all(part and [(leaf.shape[1:], leaf.dtype) for leaf in part[0]] == types for part in parts):
            return chunk
        chunk, back = dataclasses.replace(chunk, carry=[]), np.argsort(np.concatenate(order))
        carry, seconds = parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: np.concatenate(a)[back], *parts)  # type: ignore[misc]
        assert isinstance(assignment.program.run, Stepped)
        carry = assignment.program.run.with_stride(carry, span.since, span.stride, self._stride)
        carry = self.batch.spread(chunk.in_lanes(carry))
        return dataclasses.replace(chunk, step=span.since, seconds=chunk.seconds + seconds, carry=carry)

    def _report(self, count: int, steps: int, seconds: float | None) -> None:
        runs = count * steps / max(1, self.assignment.span.until - self.assignment.span.since)
        self.line.emit(events.Advanced(runs, runs * self.assignment.work, seconds))

    def _trained(self, chunk: Chunk) -> tuple[Chunk, float, bool]:
        """The chunk at its last step, the seconds reported, and whether it was saved. Only its latest state is held."""
        chunk, until = self._restored(chunk), self.assignment.leg.until
        stretch = np.clip(self.executables["advance"].memory / self.batch.platform.remapped_bytes, 1, _LONGEST_STRETCH)
        saved_step, saved_at, reported = chunk.step, time.perf_counter(), 0.0
        interval = _checkpoint_interval(sum(leaf.nbytes for leaf in chunk.carry) / _WRITTEN_BYTES_PER_SECOND)
        segment, pace = None, _CAUTION * self.assignment.program.cost.seconds(self.batch.platform, self.batch.lanes)
        pace = pace if self.assignment.program.cost.is_bounded else SEGMENT_SECONDS
        try:
            while chunk.step < until and not self._stopped(chunk).all():
                if chunk.step > saved_step and time.perf_counter() - saved_at > interval:
                    began = time.perf_counter()
                    self._pause(chunk)
                    saved_step, saved_at = chunk.step, time.perf_counter()
                    interval = max(interval, _checkpoint_interval(saved_at - began))
                steps = min(until - chunk.step, max(1, round(stretch * SEGMENT_SECONDS / pace)))
                began, last = time.perf_counter(), chunk.step + steps
                segment = self._call("advance", chunk, *self._running(chunk, last))
                calls.wait(segment)
                seconds = time.perf_counter() - began
                chunk, segment = chunk.after(seconds, step=last, carry=segment.result()), None
                pace, reported = seconds / steps, reported + seconds
                self._report(len(chunk), steps, seconds)
                for measured in (
                    self._measured(chunk) if self.watched and chunk.step < self.assignment.span.until else ()
                ):
                    self.line.emit(measured)
        except (KeyboardInterrupt, HostStoppedError):
            latest = chunk if segment is None else self._reclaimed(chunk, segment, last)
            if latest is not None and latest.step > saved_step:
                self._pause(latest)
            raise
        return chunk, reported, saved_step > 0

    def _measured(self, chunk: Chunk, chosen: np.ndarray | None = None) -> Iterator[events.Measured]:
        """One for each member."""
        run, span = self.assignment.program.run, self.assignment.span
        assert isinstance(run, Stepped)
        if peek := self.assignment.program.peek:
            arguments = chunk.inputs, self.shared, *self._running(chunk, chunk.step)
            lines = calls.wait(calls.start(background.wait(self.compiling(peek)).call, *arguments))
            arrays = so_far(chunk.fetched(lines), chunk.step, span.steps)
        else:
            lines, stops = chunk.fetched((run.curves_of(chunk.carry), run.stopped_steps(chunk.carry)))
            arrays = curve_arrays(lines, len(chunk), span.steps, chunk.step, stops)
        for place, rows in chunk.by_member(chosen):
            own = {path: array[rows] for path, array in arrays.items()}
            yield events.Measured(self.assignment.members[place].name, chunk.identities[rows], own)

    def _pause(self, chunk: Chunk, chosen: np.ndarray | None = None, is_last: bool = False) -> None:
        carry, step, stride = chunk.fetched(chunk.carry), chunk.step, self._stride
        for (place, rows), measured in zip(chunk.by_member(chosen), self._measured(chunk, chosen), strict=True):
            trajectory, own = self.assignment.members[place].trajectory, [leaf[rows] for leaf in carry]
            runs, seconds = chunk.trajectories[rows], chunk.seconds[rows]
            self.line.emit(events.Paused(trajectory, runs, step, stride, own, seconds, is_last, self._spare, measured))

    def _reclaimed(self, chunk: Chunk, segment: Future[Any], last: int) -> Chunk | None:
        """The latest state while a segment is under way. One that was donated is back only when that has ended."""
        if not self.batch.platform.donates:
            return chunk
        if concurrent.futures.wait([segment], _RECLAIM_SECONDS).not_done or segment.exception():
            return None
        return dataclasses.replace(chunk, step=last, carry=segment.result())


def _checkpoint_interval(seconds_to_write: float) -> float:
    return float(np.clip(seconds_to_write / _CHECKPOINT_SHARE, *CHECKPOINT_SECONDS))
