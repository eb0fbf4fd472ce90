"""Computing one host's assignments: each is laid out, compiled, and given to a worker a chunk at a time."""

import collections
import contextlib
import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from jaxsweep import background
from jaxsweep.compile import curves
from jaxsweep.compile.catalog import configured
from jaxsweep.compile.executables import Executable, Executables, Layout
from jaxsweep.compile.program import Stage
from jaxsweep.errors import SweepError, SweepWarning, one_line
from jaxsweep.schedule import calls, events, layout, limits
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.events import Line
from jaxsweep.schedule.limits import size
from jaxsweep.schedule.worker import Worker

_SPLIT = 8  # A chunk in which a run has raised is tried again in so many parts.
_RUNTIME_ERRORS = (jax.errors.JaxRuntimeError, MemoryError, ValueError)
_LEG_GROWTH = 1.5  # Each leg ends so many times as far on as the last, which bounds what a stopped run wastes.
LEAST_LEG_SECONDS = 0.5
Failures = dict[str, list[np.ndarray]]  # The identities of the runs that raised, by their error.


class TooLargeError(SweepError):
    """Not even one run fits."""


class Scheduler:
    """It keeps a sweep's executables, and the shared data on the devices."""

    def __init__(self, shared: Any, chunk_size: int | None, watched: bool) -> None:
        self._watched = watched
        self._shared, self._chunk_size, self._executables = shared, chunk_size, Executables()
        self._placed: dict[Any, Any] = {}

    def share(self, shared: Any) -> None:
        """Other data of the same shapes, for the next rounds."""
        self._shared = shared
        self._placed.clear()

    def run(self, assignments: Sequence[Assignment], line: Line, keep: bool, tolerant: bool) -> None:
        """With `keep`, executables stay for the next round. If `tolerant`, a program's fault fails only its runs."""
        if assignments:
            calls.require_free_devices()
        layout_of = functools.cache(lambda number: self._layout(assignments[number]))
        for number, current in enumerate(assignments):
            began, following = time.perf_counter(), assignments[number + 1 : number + 2]
            # Each core compiles one of the next programs. A fault comes again when it is that program's turn.
            for later in range(number, min(len(assignments), number + 1 + max(2, limits.cores()))):
                if later == number or assignments[later].program is not assignments[later - 1].program:
                    with contextlib.suppress(Exception):
                        self._request(assignments[later], layout_of(later))
            line.emit(events.Compiled(time.perf_counter() - began, first=True))
            try:
                with _configured(current), _blas_threads(current):
                    self._in_legs(current, layout_of(number), line)
            except Exception as error:
                too_large = isinstance(error, TooLargeError)
                if not (too_large or (tolerant and not isinstance(error, SweepError))):
                    raise
                line.emit(events.Failed(current.title, current.runs.identities, one_line(error), too_large))
            if not (keep or any(each.program is current.program for each in following)):
                self._executables.release(current.program)

    def preview(self, assignment: Assignment, line: Line) -> tuple[int, int]:
        """The width that an assignment would start with, and the bytes that this takes."""
        with _configured(assignment):
            worker = self._fitted(assignment, self._layout(assignment), line)
        self._executables.release(assignment.program)
        return worker.batch.width, worker.memory

    def _layout(self, assignment: Assignment) -> Layout:
        with _configured(assignment):
            return layout.chosen(assignment, self._chunk_size)

    def _compiling(self, assignment: Assignment, laid: Layout, stage: Stage) -> Future[Executable]:
        with _configured(assignment):
            return self._executables.request(assignment.program, laid, stage, layout.effort(assignment, laid, stage))

    def _request(self, assignment: Assignment, laid: Layout) -> dict[str, Future[Executable]]:
        """Starts compiling, with the stage that takes longest."""
        stages = sorted(assignment.program.stages, key=lambda stage: stage is not assignment.program.hot)
        return {stage.name: self._compiling(assignment, laid, stage) for stage in stages}

    def _worker(self, assignment: Assignment, laid: Layout, line: Line) -> Worker:
        began = time.perf_counter()
        executables = {name: background.wait(future) for name, future in self._request(assignment, laid).items()}
        line.emit(events.Compiled(time.perf_counter() - began, first=False))
        key = laid.devices, laid.plain, assignment.program.settings.float64
        if key not in self._placed:
            self._placed.clear()
            self._placed[key] = laid.replicate(self._shared)
        compiling = functools.partial(self._compiling, assignment, laid)
        return Worker(assignment, laid, executables, compiling, self._placed[key], line, self._watched)

    def _fitted(self, assignment: Assignment, laid: Layout, line: Line) -> Worker:
        """Narrows a layout until it fits the budget. A TPU's compiler says so itself if it cannot."""
        budget = assignment.machine.budget
        while True:
            try:
                worker = self._worker(assignment, laid, line)
            except _RUNTIME_ERRORS as error:
                laid = _after_running_out(laid, error, f"One run does not fit the device. {one_line(error)}")
                continue
            if worker.memory <= budget:
                return worker
            if (narrower := layout.narrowed(laid, budget / worker.memory)) is None:
                raise TooLargeError(
                    f"One run needs {size(worker.memory)}, and the memory budget is {size(budget)}. "
                    "Make the run smaller, raise `memory`, or use a larger device."
                )
            laid = narrower

    def _in_legs(self, assignment: Assignment, laid: Layout, line: Line) -> None:
        """After each leg, the runs that have not lost their patience are packed into full chunks again."""
        while True:
            leg = assignment.leg._replace(until=_end_of_leg(assignment))
            going_on = self._complete(dataclasses.replace(assignment, leg=leg), laid, line)
            if not len(going_on):
                return
            runs = assignment.runs.take(np.isin(assignment.runs.identities, going_on))
            leg = leg._replace(since=leg.until, stride=curves.stride(leg.steps))
            assignment = dataclasses.replace(assignment, runs=runs, leg=leg)
            laid = self._layout(assignment)

    def _complete(self, assignment: Assignment, laid: Layout, line: Line) -> np.ndarray:
        """Returns the identities of the runs that go on."""
        worker, left = self._fitted(assignment, laid, line), layout.ordered(assignment.runs, laid)
        going_on, failures = [], collections.defaultdict[str, list[np.ndarray]](list)
        while len(left):
            chunk = left.first(worker.batch)
            try:
                going_on += self._complete_or_split(worker, chunk, failures)
            except _RUNTIME_ERRORS as error:
                worker = self._fitted(assignment, _narrowed(worker, error), line)
            else:
                left = left.take(slice(len(chunk), None))
        for cause, identities in failures.items():
            line.emit(events.Failed(assignment.title, np.concatenate(identities), cause))
        return np.concatenate([assignment.runs.identities[:0], *going_on])

    def _complete_or_split(self, worker: Worker, chunk: Chunk, failures: Failures) -> list[np.ndarray]:
        """An error at run time stops a whole chunk, so ever smaller parts of it are tried until it is one run's."""
        assignment, laid = worker.assignment, worker.batch
        try:
            return [worker.complete(chunk)]
        except _RUNTIME_ERRORS as error:
            # Only a call out of JAX can raise. Any other error is the device's, and would come again with every part.
            if not assignment.program.can_raise or _is_out_of_memory(error) or isinstance(error, SweepError):
                raise
            if laid.width == 1:
                failures[one_line(error)].append(chunk.identities)
                worker.line.emit(events.Advanced(1, assignment.work))
                return []
        devices = laid.devices if laid.lanes > _SPLIT else laid.devices[:1]
        laid = dataclasses.replace(laid, rows=max(1, laid.lanes // _SPLIT), columns=1, devices=devices)
        narrower, going_on = self._worker(assignment, laid, worker.line), []
        while len(chunk):
            part = chunk.first(laid)
            going_on += self._complete_or_split(narrower, part, failures)
            chunk = chunk.take(slice(len(part), None))
        return going_on


def _end_of_leg(assignment: Assignment) -> int:
    """Without patience no run leaves early, and one leg is the whole span."""
    program, machine, end = assignment.program, assignment.machine, assignment.span.until
    if program.settings.patience:
        step_seconds = program.cost.seconds(machine.platform, len(assignment.whole) / len(machine.devices))
        end = math.ceil(LEAST_LEG_SECONDS / step_seconds)
        while end <= assignment.leg.since:
            end = math.ceil(end * _LEG_GROWTH)
    return min(end, assignment.span.until)


def _blas_threads(assignment: Assignment) -> contextlib.AbstractContextManager[Any]:
    """Each CPU device has a core of its own, so the threads that LAPACK would start only fight the other devices."""
    machine = assignment.machine
    if not (machine.platform.lapack_can_hang and assignment.program.uses_lapack and assignment.program.safe_lanes):
        return contextlib.nullcontext()
    import threadpoolctl

    return threadpoolctl.threadpool_limits(max(1, limits.cores() // min(len(machine.devices), len(assignment.whole))))


@contextlib.contextmanager
def _configured(assignment: Assignment) -> Iterator[None]:
    with configured(assignment.program.settings, assignment.machine.devices[0]):
        yield


def _is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    said = "resource_exhausted" in text or "out of memory" in text
    return isinstance(error, MemoryError) or (said and not isinstance(error, SweepError))


def _narrowed(worker: Worker, error: Exception) -> Layout:
    needs, budget = size(worker.memory), size(worker.assignment.machine.budget)
    reason = f"One run needs {needs}, and the device ran out of memory under a budget of {budget}."
    laid = _after_running_out(worker.batch, error, reason)
    message = f"Out of memory with {worker.batch.width} runs at once; going on with {laid.width}."
    warnings.warn(message, SweepWarning, stacklevel=2)
    return laid


def _after_running_out(laid: Layout, error: Exception, if_alone: str) -> Layout:
    if not _is_out_of_memory(error):
        raise error
    if (narrower := layout.narrowed(laid, 0.5)) is None:
        raise TooLargeError(f"{if_alone} Make the run smaller.") from error
    return narrower
