"""Computing the runs of one job, a chunk and a segment at a time."""

import functools
import io
import time
import warnings
from typing import Any

import jax
import numpy as np

from jaxsweep.engine import hosts, widths
from jaxsweep.engine.devices import size
from jaxsweep.engine.groups import Group
from jaxsweep.engine.program import Program
from jaxsweep.engine.progress import Progress
from jaxsweep.engine.provenance import provenance
from jaxsweep.engine.runner import Job, Runner, TooLargeError
from jaxsweep.engine.writer import Writer
from jaxsweep.errors import SweepError, SweepWarning
from jaxsweep.store import files
from jaxsweep.store.arrays import STATE
from jaxsweep.store.runs import stack

_SEGMENT_SECONDS, _TRIAL_SECONDS = 1.0, 0.15
_SPLIT = 8
# A CPU maps a program's buffers anew for each call, so a segment grows with them, to at most six times as long.
_SEGMENT_BYTES, _LONGEST_SEGMENT = 30e6, 6


class Execution:
    def __init__(self, runner: Runner, job: Job, progress: Progress) -> None:
        self._runner, self._traced, self._resources = runner, runner.traced, runner.resources
        self._job, self._progress, self._left = job, progress, job.runs
        pruned_step = job.until if job.until < runner.traced.settings.steps else None
        self._writer = Writer(runner.folder(job.until), runner.traced.layout, pruned_step)
        self._earlier = None
        if job.since and hosts.leads():
            earlier = runner.folder(job.since).read(files.text(job.runs.identities)).set_axis(job.runs.rows)
            self._earlier = earlier.dropna(how="all")  # A lost run must fail, not go on from an empty state.
        self._running: tuple[np.ndarray, int, list[jax.Array]] | None = None
        self._narrower: dict[int, Program] = {}
        self.failures: list[tuple[Group, Exception]] = []

    def run(self) -> None:
        try:
            self._compute()
            began = time.perf_counter()
            self._writer.flush()
            self._writer.wait()
            self._resources.seconds["store"] += time.perf_counter() - began
        except BaseException:
            self._writer.rescue(self._running)
            raise

    def _compute(self) -> None:
        while len(self._left):
            program = self._runner.fitted()
            try:
                self._runner.remember(self._job.whole, program)
                if not self._runner.settled:
                    self._runner.settled = True
                    try:
                        self._runner.program = self._fastest(program)
                    except (jax.errors.JaxRuntimeError, ValueError) as error:
                        if not _of_one_run(error):  # Otherwise, its own chunk finds that run.
                            raise
                    self._runner.fitted().adopt()
                    program = self._runner.fitted()
                    self._runner.remember(self._job.whole, program)
                while len(self._left):
                    self._next_chunk(program)
            except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
                # Hosts run out of memory one at a time, and cannot agree to go on.
                if not _out_of_memory(error) or jax.process_count() > 1:
                    raise
                self._running = None
                self._runner.program = narrower = self._runner.narrower(program, 0.5)
                if narrower is None:
                    raise TooLargeError(
                        f"One run needs {size(self._runner.needs(program))}, and the device ran out of memory "
                        f"under a budget of {size(self._resources.budget)}. Make the run smaller."
                    ) from error
                message = f"Out of memory with {program.width} runs at once; going on with {narrower.width}."
                warnings.warn(message, SweepWarning, stacklevel=2)

    def _fastest(self, first: Program) -> Program:
        """Measures neighbouring widths for as long as the group is long enough to repay it."""
        if len(self._left) <= len(first.devices):
            return first
        chosen, rates = first, {first.lanes: self._measure(first)}
        limit = max(first.lanes, first.lanes * self._resources.budget // max(1, self._runner.needs(first)))
        began, cost = time.perf_counter(), first.build_seconds + _TRIAL_SECONDS

        def proposal() -> int | None:
            spent = time.perf_counter() - began
            return widths.next_trial(rates, len(self._left), len(first.devices), limit, spent, cost)

        while len(self._left) and (lanes := hosts.decide(proposal)):
            trial = self._runner.build(lanes, first.devices, trial=True)
            rates[lanes] = self._measure(trial) if self._runner.needs(trial) <= self._resources.budget else np.inf
            if hosts.decide(lambda: widths.best(rates)) == lanes:
                chosen = trial
        # A width that was only the widest that this grid could fill says nothing about a larger grid.
        if max(rates) > chosen.lanes:
            self._runner.remember("", chosen)
        return chosen

    def _measure(self, program: Program) -> float:
        """Seconds for each run. A task is timed on a few steps; a function on chunks that are kept."""
        steps = self._job.until - self._job.since
        if not steps:
            rates: list[float] = []
            began = time.perf_counter()
            while len(self._left) and hosts.decide(lambda: not rates or time.perf_counter() - began < _TRIAL_SECONDS):
                count, chunk_began = len(self._left), time.perf_counter()
                self._next_chunk(program)
                rates.append((time.perf_counter() - chunk_began) / (count - len(self._left)))
            return min(rates)
        began = time.perf_counter()
        arguments = self._arguments(program, self._left.take(slice(program.width)))
        own, carry = program("start", *arguments)
        length = 1
        while True:
            seconds = self._advance(program, arguments, own, carry, 0, length)[1]
            if length == steps or hosts.decide(functools.partial(float, seconds)) > _TRIAL_SECONDS / 3:
                break
            length = min(steps, 4 * length)
        # A first call also pays for its buffers, and any one call may be disturbed.
        seconds = min(seconds, self._advance(program, arguments, own, carry, 0, length)[1])
        self._resources.seconds["compute"] += time.perf_counter() - began
        return seconds / length * steps / program.width

    def _arguments(self, program: Program, chunk: Group) -> tuple[Any, Any]:
        return program.spread(chunk.inputs), self._resources.shared_for(program)

    def _advance(
        self, program: Program, arguments: tuple[Any, Any], own: Any, carry: Any, first: int, last: int
    ) -> tuple[Any, float]:
        began = time.perf_counter()
        carry = program("advance", *arguments, own, carry, program.replicate(np.array([first, last], np.int32)))
        seconds = time.perf_counter() - began
        self._runner.seconds_per_step[program.lanes] = seconds / (last - first)
        return carry, seconds

    def _next_chunk(self, program: Program) -> None:
        self._compute_or_split(program, self._left.take(slice(program.width)))

    def _compute_or_split(self, program: Program, chunk: Group) -> None:
        """An error at run time stops a whole chunk, so ever smaller parts of it are tried until it is one run's."""
        try:
            return self._compute_chunk(program, chunk)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if not _of_one_run(error):
                raise
            self._running = None
            if program.width == 1:
                self.failures.append((chunk, error.with_traceback(None)))
                self._left = self._left.take(slice(1, None))
                return self._progress.advance(1, self._runner.work(self._job))
        if program.width not in self._narrower:
            devices = program.devices if program.lanes > _SPLIT else program.devices[:1]
            self._narrower[program.width] = self._runner.build(max(1, program.lanes // _SPLIT), devices)
        narrower = self._narrower[program.width]
        for first in range(0, len(chunk), narrower.width):
            self._compute_or_split(narrower, chunk.take(slice(first, first + narrower.width)))
        return None

    def _compute_chunk(self, program: Program, chunk: Group) -> None:
        job, began = self._job, time.perf_counter()
        arguments = self._arguments(program, chunk)
        own, carry, reported = [], [], 0.0
        if job.until:
            own, carry = program("start", *arguments)
            carry, reported = self._train(program, chunk, arguments, own, carry)
        finished = program("finish", *arguments, own, carry)
        outputs = hosts.gather((finished, carry if job.until < self._traced.settings.steps else []))
        seconds = time.perf_counter() - began
        if not job.until:
            self._runner.seconds_per_step[program.lanes] = seconds
        self._left, self._running = self._left.take(slice(len(chunk), None)), None
        unpadded = jax.tree.map(lambda leaf: leaf[: len(chunk)], outputs)
        spent = np.full(len(chunk), seconds / len(chunk))
        if self._earlier is not None:
            spent += self._earlier.loc[chunk.rows, "_seconds"].to_numpy()
        self._writer.add(chunk.identities, unpadded, spent, provenance(program, self._traced.precision))
        self._progress.advance(0 if job.until else len(chunk), self._runner.work(job), seconds - reported)
        self._resources.seconds["compute"] += seconds
        self._resources.seconds["store"] += time.perf_counter() - began - seconds

    def _train(
        self, program: Program, chunk: Group, arguments: tuple[Any, Any], own: Any, carry: Any
    ) -> tuple[Any, float]:
        """Advances a chunk in segments. Returns its last carry, and the seconds that progress has heard of."""
        job = self._job
        step, saved = self._saved(chunk, carry)
        if saved:
            carry = program.spread(saved)
        runs_per_step, reported = len(chunk) / (job.until - job.since), 0.0
        self._progress.advance((step - job.since) * runs_per_step, self._runner.work(job))

        stretch = (
            float(np.clip(program.memory() / _SEGMENT_BYTES, 1, _LONGEST_SEGMENT)) if self._resources.on_cpu else 1
        )

        def next_segment() -> tuple[int, bool]:
            pace = self._runner.seconds_per_step.get(program.lanes, np.inf)
            length = max(1, round(stretch * _SEGMENT_SECONDS / pace))
            return min(job.until, step + length), self._writer.checkpoint_due(carry)

        while step < job.until:
            last, checkpoint = hosts.decide(next_segment)
            if checkpoint and self._running:
                self._writer.checkpoint(*self._running)
            carry, seconds = self._advance(program, arguments, own, carry, step, last)
            self._progress.advance((last - step) * runs_per_step, self._runner.work(job), seconds)
            step, reported, self._running = last, reported + seconds, (chunk.identities, last, carry)
        return carry, reported

    def _saved(self, chunk: Group, like: list[jax.Array]) -> tuple[int, list[np.ndarray]]:
        """Where a chunk goes on from: its checkpoint, the end of the job before, or the start."""
        step = self._job.since
        saved: list[np.ndarray] = []
        if hosts.leads():
            if checkpoint := self._writer.folder.checkpoint(chunk.identities):
                step, saved = checkpoint
            elif self._earlier is not None:
                arrays = stack(self._earlier.loc[chunk.rows], STATE)
                saved = [arrays[STATE, index] for index in range(len(like))]
        if jax.process_count() > 1 and (step := hosts.decide(lambda: step)):
            sent = io.BytesIO(hosts.broadcast(b"".join(leaf.tobytes() for leaf in saved)))
            shapes = [((len(chunk), *leaf.shape[1:]), leaf.dtype) for leaf in like]
            saved = [np.frombuffer(sent.read(int(np.prod(s)) * d.itemsize), d).reshape(s) for s, d in shapes]
        return step, saved


def _out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text


def _of_one_run(error: Exception) -> bool:
    """Whether a run may have raised it. Hosts cannot look for that run, as only one of them sees the error."""
    return not (_out_of_memory(error) or isinstance(error, SweepError) or jax.process_count() > 1)
