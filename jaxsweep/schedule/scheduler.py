"""Computing one host's assignments: the loop between the tuner, the executables and a worker."""

import contextlib
import dataclasses
import itertools
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from jaxsweep import background
from jaxsweep.compile.catalog import configured
from jaxsweep.compile.executables import Batch, Executable, Executables
from jaxsweep.errors import SweepError, SweepWarning, one_line
from jaxsweep.schedule import calls, events, tuner
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.machine import size
from jaxsweep.schedule.tuner import OutOfMemory, Timed, Tuner
from jaxsweep.schedule.worker import Worker

_SPLIT = 8  # A chunk in which a run has raised is tried again in so many parts.
_RUNTIME_ERRORS = (jax.errors.JaxRuntimeError, MemoryError, ValueError)
Failures = dict[str, list[np.ndarray]]  # Identities, by the error that they raised.


class TooLargeError(SweepError):
    """Not even one run fits."""


@dataclasses.dataclass(frozen=True)
class Line:
    """The scheduler's only contact with the rest of a sweep."""

    emit: events.Listener
    restore: events.Restore


class Scheduler:
    """It keeps a sweep's executables, the shared data on the devices, and how each program's tuning ended."""

    def __init__(self, shared: Any, chunk_size: int | None) -> None:
        self._shared, self._chunk_size, self._executables = shared, chunk_size, Executables()
        self._placed: dict[Any, Any] = {}
        self._tuners: dict[str, Tuner] = {}

    def run(self, assignments: Sequence[Assignment], line: Line, keep: bool, tolerant: bool) -> None:
        """With `keep`, executables stay for the next round. If `tolerant`, a program's fault fails only its runs."""
        if assignments:
            calls.require_free_devices()
        for current, following in itertools.zip_longest(assignments, assignments[1:]):
            began = time.perf_counter()
            # The next program compiles while this one computes. A fault comes again when it is its turn.
            for assignment in (current, following) if following else (current,):
                with contextlib.suppress(Exception):
                    self._request(assignment, self._first_tuner(assignment))
            line.emit(events.Compiled(time.perf_counter() - began, first=True))
            try:
                with _configured(current):
                    last = self._complete(current, self._first_tuner(current), line)
                self._tuners[current.program.name] = last
                self._executables.keep(current.program, _batch(current, last) if keep else None)
            except Exception as error:
                if not (isinstance(error, TooLargeError) or (tolerant and not isinstance(error, SweepError))):
                    raise
                too_large = isinstance(error, TooLargeError)
                line.emit(events.Failed(current.title, current.runs.identities, one_line(error), too_large))
                self._executables.keep(current.program, None)
                self._tuners.pop(current.program.name, None)
            if not keep:
                self._tuners.clear()

    def preview(self, assignment: Assignment) -> tuple[int, int]:
        """The width that an assignment would start with, and the bytes that this takes."""
        silent = Line(lambda event: None, lambda *question: None)
        with _configured(assignment):
            _, worker = self._fitted(assignment, self._first_tuner(assignment), silent)
        self._executables.keep(assignment.program, None)
        return worker.batch.width, worker.memory

    def _first_tuner(self, assignment: Assignment) -> Tuner:
        program, machine = assignment.program, assignment.machine
        problem = tuner.Problem(
            runs=len(assignment.runs),
            steps=assignment.until - assignment.since,
            cost=program.cost,
            platform=machine.platform,
            devices=len(machine.devices),
            budget=machine.budget,
            safe_lanes=program.safe_lanes if machine.platform.lapack_can_hang else tuner.MAX_LANES,
            chunk_size=self._chunk_size,
            resumed=assignment.share.resumed,
            fastest=assignment.share.fastest,
        )
        return tuner.init(problem, self._tuners.get(program.name))

    def _request(self, assignment: Assignment, tuned: Tuner) -> dict[str, Future[Executable]]:
        """Starts compiling. Steps that are only timed need no `finish`."""
        program = assignment.program
        stages = program.stages[:-1] if tuned.on_trial and assignment.until else program.stages
        with _configured(assignment):
            return {each.name: self._executables.request(program, _batch(assignment, tuned), each) for each in stages}

    def _worker(self, assignment: Assignment, tuned: Tuner, line: Line) -> Worker:
        began, batch = time.perf_counter(), _batch(assignment, tuned)
        executables = {name: background.wait(future) for name, future in self._request(assignment, tuned).items()}
        line.emit(events.Compiled(time.perf_counter() - began, first=False))
        key = batch.devices, assignment.program.settings.float64
        if key not in self._placed:
            self._placed.clear()
            self._placed[key] = batch.replicate(self._shared)
        return Worker(assignment, batch, executables, self._placed[key], line.emit, line.restore)

    def _fitted(self, assignment: Assignment, tuned: Tuner, line: Line) -> tuple[Tuner, Worker]:
        """Narrows a batch until it fits the budget. A TPU's compiler says so itself if it cannot."""
        budget = assignment.machine.budget
        while True:
            try:
                worker = self._worker(assignment, tuned, line)
            except _RUNTIME_ERRORS as error:
                tuned = _after_running_out(tuned, error, f"One run does not fit the device. {one_line(error)}")
                continue
            if worker.memory <= budget:
                return tuned, worker
            tuned = tuner.update(tuned, OutOfMemory(budget / worker.memory))
            if not tuned.lanes:
                raise TooLargeError(
                    f"One run needs {size(worker.memory)}, and the memory budget is {size(budget)}. "
                    "Make the run smaller, raise `memory`, or use a larger device."
                )

    def _complete(self, assignment: Assignment, tuned: Tuner, line: Line) -> Tuner:
        left, failures = assignment.runs, Failures()
        worker: Worker | None = None  # There is a new one for each choice of the tuner's.
        timings: list[float] = []
        while len(left):
            if worker is None:
                tuned, worker = self._fitted(assignment, tuned, line)
                self._remember(assignment, tuned, line)
            try:
                if tuned.measuring and assignment.until:
                    tuned, worker = _timed_on_steps(tuned, worker, left), None
                    continue
                is_paused = len(left) == len(assignment.runs) and assignment.share.paused
                chunk = left.take(slice(min(worker.batch.width, assignment.share.paused if is_paused else len(left))))
                began = time.perf_counter()
                self._complete_or_split(worker, tuned, chunk, line, failures)
                left = left.take(slice(len(chunk), None))
                timings.append(time.perf_counter() - began)
                # A function is timed on chunks that are kept, and on several if they are short.
                if not tuned.measuring or sum(timings) > tuner.TRIAL_SECONDS or not len(left):
                    timed = Timed(min(timings) / worker.batch.width, worker.memory, worker.compile_seconds, len(left))
                    before, tuned, timings = tuned, tuner.update(tuned, timed), []
                    if (before.lanes, before.measuring) != (tuned.lanes, tuned.measuring):
                        worker = None
            except _RUNTIME_ERRORS as error:
                assert worker is not None
                tuned, worker, timings = _narrowed(tuned, worker, error), None, []
        self._remember(assignment, tuned, line)
        for cause, identities in failures.items():
            line.emit(events.Failed(assignment.title, np.concatenate(identities), cause))
        return tuned

    def _complete_or_split(self, worker: Worker, tuned: Tuner, chunk: Chunk, line: Line, failures: Failures) -> None:
        """An error at run time stops a whole chunk, so ever smaller parts of it are tried until it is one run's."""
        assignment = worker.assignment
        pace = tuned.rates.get(tuned.lanes, math.inf) * worker.batch.width / max(1, tuned.problem.steps)
        try:
            worker.complete(chunk, pace)
            return
        except _RUNTIME_ERRORS as error:
            if not _raised_by_a_run(error, assignment):
                raise
            if worker.batch.width == 1:
                failures.setdefault(one_line(error), []).append(chunk.identities)
                line.emit(events.Advanced(1, assignment.work))
                return
        devices = tuned.devices if tuned.lanes > _SPLIT else 1
        split = Tuner(tuned.problem, max(1, tuned.lanes // _SPLIT), devices, measuring=False)
        narrower = self._worker(assignment, split, line)
        for first in range(0, len(chunk), narrower.batch.width):
            part = chunk.take(slice(first, first + narrower.batch.width))
            self._complete_or_split(narrower, split, part, line, failures)

    def _remember(self, assignment: Assignment, tuned: Tuner, line: Line) -> None:
        if not (self._chunk_size or tuned.measuring):
            line.emit(events.Tuned(assignment.program.name, assignment.share.resumed_key, tuned.lanes))
            if tuned.found_fastest:
                line.emit(events.Tuned(assignment.program.name, assignment.share.fastest_key, tuned.lanes))


def _batch(assignment: Assignment, tuned: Tuner) -> Batch:
    return Batch(tuned.lanes, assignment.machine.devices[: tuned.devices], assignment.machine.platform)


@contextlib.contextmanager
def _configured(assignment: Assignment) -> Iterator[None]:
    with configured(assignment.program.settings, assignment.machine.devices[0]):
        yield


def _timed_on_steps(tuned: Tuner, worker: Worker, left: Chunk) -> Tuner:
    try:
        pace = worker.seconds_per_step(left.take(slice(worker.batch.width)))
    except _RUNTIME_ERRORS as error:
        if not _raised_by_a_run(error, worker.assignment):
            raise
        return dataclasses.replace(tuned, measuring=False)  # That run is found when its chunk is computed.
    seconds = pace * tuned.problem.steps / worker.batch.width
    return tuner.update(tuned, Timed(seconds, worker.memory, worker.compile_seconds, len(left)))


def _is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    said = "resource_exhausted" in text or "out of memory" in text
    return isinstance(error, MemoryError) or (said and not isinstance(error, SweepError))


def _raised_by_a_run(error: Exception, assignment: Assignment) -> bool:
    """Only a call out of JAX can raise. Any other error is the device's, and would come again with every part."""
    return assignment.program.can_raise and not (_is_out_of_memory(error) or isinstance(error, SweepError))


def _narrowed(tuned: Tuner, worker: Worker, error: Exception) -> Tuner:
    needs, budget = size(worker.memory), size(worker.assignment.machine.budget)
    reason = f"One run needs {needs}, and the device ran out of memory under a budget of {budget}."
    tuned = _after_running_out(tuned, error, reason)
    before, now = worker.batch.width, tuned.lanes * tuned.devices
    warnings.warn(f"Out of memory with {before} runs at once; going on with {now}.", SweepWarning, stacklevel=2)
    return tuned


def _after_running_out(tuned: Tuner, error: Exception, if_alone: str) -> Tuner:
    if not _is_out_of_memory(error):
        raise error
    tuned = tuner.update(tuned, OutOfMemory())
    if not tuned.lanes:
        raise TooLargeError(f"{if_alone} Make the run smaller.") from error
    return tuned
