"""Computing one host's assignments: the loop between the tuner, the executables and a worker."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsweep import background
from jaxsweep.compile import curves
from jaxsweep.compile.catalog import configured
from jaxsweep.compile.executables import Batch, Executable, Executables
from jaxsweep.compile.jaxprs import Cost
from jaxsweep.errors import SweepError, SweepWarning, one_line
from jaxsweep.schedule import calls, events, limits, tuner
from jaxsweep.schedule.arrangement import arranged
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.events import Line
from jaxsweep.schedule.limits import size
from jaxsweep.schedule.tuner import OutOfMemory, Timed, Tuner
from jaxsweep.schedule.worker import Worker

_SPLIT = 8  # A chunk in which a run has raised is tried again in so many parts.
_RUNTIME_ERRORS = (jax.errors.JaxRuntimeError, MemoryError, ValueError)
# A leg adds this share to the steps so far, which bounds what a stopped run wastes, and takes at least so long.
_LEG_GROWTH, _LEAST_LEG_SECONDS = 0.5, 0.5


class TooLargeError(SweepError):
    """Not even one run fits."""


@dataclasses.dataclass
class Unfinished:
    """The identities of the runs that go on after a leg, and of those that raised, by their error."""

    going_on: list[np.ndarray] = dataclasses.field(default_factory=list)
    failures: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)


class Prepared(NamedTuple):
    """An assignment with its runs in order, and what the tuner needs to know of it."""

    assignment: Assignment
    uniform: frozenset[str]
    problem: tuner.Problem

    def batch(self, tuned: Tuner) -> Batch:
        machine = self.assignment.machine
        in_turn = tuned.lanes <= self.problem.lanes_in_turn
        uniform = frozenset() if in_turn else self.uniform
        plain = self.assignment.program.places_itself
        return Batch(tuned.lanes, machine.devices[: tuned.devices], uniform, in_turn, machine.platform, plain)

    def next_chunk(self, left: Chunk, batch: Batch) -> Chunk:
        if self.problem.block is not None:
            return left.first_by_seed(batch.lanes, len(batch.devices))
        return left.first(batch.lanes, len(batch.devices), dealt=self.problem.divergence.parts_ways)

    def leg(self, runs: Chunk, since: int, stride: int) -> "Prepared":
        """The next leg for some of its runs. Without patience no run leaves early, and one leg is the whole span."""
        assignment, problem = self.assignment, self.problem
        if not assignment.program.settings.patience:
            return self
        step_seconds = tuner.guessed_seconds(problem.cost, len(runs), problem.platform) / problem.devices
        length = math.ceil(max(_LEG_GROWTH * since, _LEAST_LEG_SECONDS / step_seconds))
        leg = assignment.span._replace(since=since, stride=stride, until=min(assignment.span.until, since + length))
        problem = dataclasses.replace(problem, runs=len(runs), steps=max(1, leg.until - since))
        if since > assignment.span.since:
            problem = dataclasses.replace(problem, resumed=None)
        return Prepared(dataclasses.replace(assignment, runs=runs, leg=leg), self.uniform, problem)


class Scheduler:
    """It keeps a sweep's executables, the shared data on the devices, and how each program's tuning ended."""

    def __init__(self, shared: Any, chunk_size: int | None, watched: bool) -> None:
        self._watched = watched
        self._shared, self._chunk_size, self._executables = shared, chunk_size, Executables()
        self._placed: dict[Any, Any] = {}
        self._tuners: dict[str, Tuner] = {}

    def share(self, shared: Any) -> None:
        """Other data of the same shapes, for the next rounds."""
        self._shared = shared
        self._placed.clear()

    def run(self, assignments: Sequence[Assignment], line: Line, keep: bool, tolerant: bool) -> None:
        """With `keep`, executables stay for the next round. If `tolerant`, a program's fault fails only its runs."""
        if assignments:
            calls.require_free_devices()
        ahead: dict[int, Prepared] = {}
        for number, current in enumerate(assignments):
            began, following = time.perf_counter(), assignments[number + 1 : number + 2]
            # Each core compiles one of the next programs. A fault comes again when it is that program's turn.
            for later in range(number, min(len(assignments), number + 1 + max(2, limits.cores()))):
                if later == number or assignments[later].program is not assignments[later - 1].program:
                    with contextlib.suppress(Exception):
                        ahead[later] = ahead.get(later) or self.prepared(assignments[later], line)
                        self._request(ahead[later], self._first_tuner(ahead[later]))
            line.emit(events.Compiled(time.perf_counter() - began, first=True))
            batch = None
            try:
                prepared = ahead.pop(number, None) or self.prepared(current, line)
                with _configured(current), _blas_threads(current):
                    last = self._in_legs(prepared, line)
                if keep or any(each.program is current.program for each in following):
                    self._tuners[current.program.key], batch = last, prepared.batch(last)
            except Exception as error:
                too_large = isinstance(error, TooLargeError)
                if not (too_large or (tolerant and not isinstance(error, SweepError))):
                    raise
                line.emit(events.Failed(current.title, current.runs.identities, one_line(error), too_large))
            self._executables.keep(current.program, batch)
            if batch is None:
                self._tuners.pop(current.program.key, None)

    def preview(self, assignment: Assignment, line: Line) -> tuple[int, int]:
        """The width that an assignment would start with, and the bytes that this takes."""
        prepared = self.prepared(assignment, line)
        with _configured(assignment):
            _, worker = self._fitted(prepared, self._first_tuner(prepared), line)
        self._executables.keep(assignment.program, None)
        return worker.batch.width, worker.memory

    def prepared(self, assignment: Assignment, line: Line) -> Prepared:
        program, machine, span = assignment.program, assignment.machine, assignment.span
        with _configured(assignment):
            runs, uniform, block, divergence = arranged(assignment)
        resumed, effort, fastest = (line.recall(assignment.members[0].name, key) for key in _keys(assignment))
        problem = tuner.Problem(
            runs=len(runs),
            steps=max(1, span.until - span.since) if span.steps else 0,
            cost=program.cost,
            platform=machine.platform,
            devices=1 if program.places_itself else len(machine.devices),
            budget=machine.budget,
            safe_lanes=program.safe_lanes if machine.platform.lapack_can_hang else tuner.MAX_LANES,
            chunk_size=1 if program.solitary else self._chunk_size,
            resumed=resumed,
            fastest=fastest,
            block=block,
            divergence=divergence,
            whole_work=assignment.whole_runs * max(1, span.steps),
            resumed_effort=effort and effort - 1,
        )
        return Prepared(dataclasses.replace(assignment, runs=runs), uniform, problem).leg(runs, span.since, span.stride)

    def _first_tuner(self, prepared: Prepared) -> Tuner:
        return tuner.init(prepared.problem, self._tuners.get(prepared.assignment.program.key))

    def _request(self, prepared: Prepared, tuned: Tuner) -> dict[str, Future[Executable]]:
        """Starts compiling. Steps that are only timed need no `finish`."""
        assignment, program, found = prepared.assignment, prepared.assignment.program, {}
        with _configured(assignment):
            for stage in program.stages[:-1] if tuned.on_trial and assignment.span.steps else program.stages:
                effort = tuned.settings
                if stage is not program.hot:
                    effort = tuner.effort_for_once(
                        prepared.problem, Cost.of(stage.traced.jaxpr.jaxpr), assignment.whole_runs
                    )
                found[stage.name] = self._executables.request(program, prepared.batch(tuned), stage, effort)
        return found

    def _worker(self, prepared: Prepared, tuned: Tuner, line: Line) -> Worker:
        began, batch, assignment = time.perf_counter(), prepared.batch(tuned), prepared.assignment
        executables = {name: background.wait(future) for name, future in self._request(prepared, tuned).items()}
        line.emit(events.Compiled(time.perf_counter() - began, first=False))
        key = batch.devices, batch.plain, assignment.program.settings.float64
        if key not in self._placed:
            self._placed.clear()
            self._placed[key] = batch.replicate(self._shared)
        return Worker(assignment, batch, executables, self._placed[key], line, tuned.settings.name, self._watched)

    def _fitted(self, prepared: Prepared, tuned: Tuner, line: Line) -> tuple[Tuner, Worker]:
        """Narrows a batch until it fits the budget. A TPU's compiler says so itself if it cannot."""
        budget = prepared.problem.budget
        while True:
            try:
                worker = self._worker(prepared, tuned, line)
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

    def _in_legs(self, prepared: Prepared, line: Line) -> Tuner:
        """After each leg, the runs that go on are packed into full chunks again."""
        tuned = self._first_tuner(prepared)
        while True:
            assignment, unfinished = prepared.assignment, Unfinished()
            tuned = self._complete(prepared, tuned, line, unfinished)
            for cause, identities in unfinished.failures.items():
                line.emit(events.Failed(assignment.title, np.concatenate(identities), cause))
            if not any(map(len, unfinished.going_on)):
                return tuned
            runs = assignment.runs.take(np.isin(assignment.runs.identities, np.concatenate(unfinished.going_on)))
            prepared = prepared.leg(runs, assignment.leg.until, curves.stride(assignment.span.steps))
            tuned = tuner.init(prepared.problem, tuned)

    def _complete(self, prepared: Prepared, tuned: Tuner, line: Line, unfinished: Unfinished) -> Tuner:
        assignment, left = prepared.assignment, prepared.assignment.runs
        worker: Worker | None = None  # There is a new one for each choice of the tuner's.
        timings: list[float] = []
        while len(left):
            if worker is None:
                tuned, worker = self._fitted(prepared, tuned, line)
                self._remember(assignment, tuned, line)
            try:
                chunk = prepared.next_chunk(left, worker.batch)
                if tuned.measuring and assignment.span.steps:
                    tuned, worker = _timed_on_steps(tuned, worker, chunk, len(left)), None
                    continue
                began = time.perf_counter()
                self._complete_or_split(prepared, worker, tuned, chunk, unfinished)
                left = left.take(slice(len(chunk), None))
                timings.append(time.perf_counter() - began)
                # A function is timed on chunks that are kept, and on several if they are short.
                if not tuned.measuring or sum(timings) > tuner.TRIAL_SECONDS or not len(left):
                    timed = Timed(min(timings) / worker.batch.width, worker.memory, worker.compile_seconds, len(left))
                    before, tuned, timings = tuned, tuner.update(tuned, timed), []
                    if (before.lanes, before.effort, before.measuring) != (tuned.lanes, tuned.effort, tuned.measuring):
                        worker = None
            except _RUNTIME_ERRORS as error:
                assert worker is not None
                tuned, worker, timings = _narrowed(tuned, worker, error), None, []
        self._remember(assignment, tuned, line)
        return tuned

    def _complete_or_split(
        self, prepared: Prepared, worker: Worker, tuned: Tuner, chunk: Chunk, unfinished: Unfinished
    ) -> None:
        """An error at run time stops a whole chunk, so ever smaller parts of it are tried until it is one run's."""
        assignment, line = worker.assignment, worker.line
        pace = tuned.rates.get(tuned.lanes, math.inf) * worker.batch.width / max(1, tuned.problem.steps)
        try:
            unfinished.going_on.append(worker.complete(chunk, pace))
            return
        except _RUNTIME_ERRORS as error:
            if not _raised_by_a_run(error, assignment):
                raise
            if worker.batch.width == 1:
                unfinished.failures.setdefault(one_line(error), []).append(chunk.identities)
                line.emit(events.Advanced(1, assignment.work))
                return
        devices = tuned.devices if tuned.lanes > _SPLIT else 1
        split = Tuner(tuned.problem, max(1, tuned.lanes // _SPLIT), devices, measuring=False, effort=tuned.effort)
        narrower = self._worker(prepared, split, line)
        while len(chunk):
            part = prepared.next_chunk(chunk, narrower.batch)
            self._complete_or_split(prepared, narrower, split, part, unfinished)
            chunk = chunk.take(slice(len(part), None))

    def _remember(self, assignment: Assignment, tuned: Tuner, line: Line) -> None:
        is_later_leg = assignment.leg.since > assignment.span.since
        if not (self._chunk_size or tuned.measuring or is_later_leg):
            values = tuned.lanes, tuned.effort + 1, tuned.lanes if tuned.found_fastest else None
            for key, value in zip(_keys(assignment), values, strict=True):
                if value is not None:
                    line.emit(events.Tuned(assignment.members[0].name, key, value))


def _keys(assignment: Assignment) -> tuple[str, str, str]:
    """Under which to remember the lanes and the effort for exactly these runs, and the fastest lanes for any."""
    hardware = assignment.machine.hardware
    return hardware + assignment.whole, f"effort {hardware}{assignment.whole}", hardware


def _blas_threads(assignment: Assignment) -> contextlib.AbstractContextManager[Any]:
    """Each CPU device has a core of its own, so the threads that LAPACK would start only fight the other devices."""
    machine = assignment.machine
    if not (machine.platform.lapack_can_hang and assignment.program.uses_lapack and assignment.program.safe_lanes):
        return contextlib.nullcontext()
    import threadpoolctl

    return threadpoolctl.threadpool_limits(max(1, limits.cores() // min(len(machine.devices), len(assignment.runs))))


@contextlib.contextmanager
def _configured(assignment: Assignment) -> Iterator[None]:
    with configured(assignment.program.settings, assignment.machine.devices[0]):
        yield


def _timed_on_steps(tuned: Tuner, worker: Worker, chunk: Chunk, left: int) -> Tuner:
    try:
        pace = worker.seconds_per_step(chunk)
    except _RUNTIME_ERRORS as error:
        if not _raised_by_a_run(error, worker.assignment):
            raise
        return dataclasses.replace(tuned, measuring=False)  # That run is found when its chunk is computed.
    seconds = pace * tuned.problem.steps / worker.batch.width
    return tuner.update(tuned, Timed(seconds, worker.memory, worker.compile_seconds, left))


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
