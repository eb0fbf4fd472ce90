"""Computing the runs of one group, a chunk and a segment at a time."""

import dataclasses
import functools
import io
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsweep.engine import hosts, widths
from jaxsweep.engine.devices import size
from jaxsweep.engine.groups import Group
from jaxsweep.engine.program import Program
from jaxsweep.engine.progress import Progress
from jaxsweep.engine.provenance import provenance
from jaxsweep.engine.trace import Traced
from jaxsweep.engine.writer import Writer
from jaxsweep.errors import SweepError, SweepWarning
from jaxsweep.store.arrays import STATE
from jaxsweep.store.runs import ProgramFolder, stack

# Each call maps its buffers anew, which shorter segments would spend a tenth of a large model's time on.
_SEGMENT_SECONDS, _TRIAL_SECONDS = 1.4, 0.15


class TooLargeError(SweepError):
    """Not even one run fits."""


@dataclasses.dataclass
class Resources:
    """What the groups of one sweep share."""

    store: Path
    devices: list[Any]
    budget: int
    chunk_size: int | None
    shared: Any
    placed: dict[int, Any] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=lambda: defaultdict(float))

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    def shared_for(self, program: Program) -> Any:
        if len(program.devices) not in self.placed:
            self.placed = {len(program.devices): program.replicate(self.shared)}
        return self.placed[len(program.devices)]


@dataclasses.dataclass(frozen=True)
class Job:
    """The runs of a group that are not stored, to be taken from step `since` to step `until`.

    Attributes:
        whole: A digest of the group with its stored runs, which is the same when a sweep is resumed.
    """

    runs: Group
    whole: str
    since: int
    until: int


class Runner:
    """Owns a group's compiled program, and keeps it from one job to the next."""

    def __init__(self, traced: Traced, resources: Resources) -> None:
        self.traced, self._resources = traced, resources
        self.program: Program | None = None
        self._settled = False
        self._seconds_per_step: dict[int, float] = {}
        self._running: tuple[Sequence[str], int, list[jax.Array]] | None = None
        self._hardware = f"{len(resources.devices)} {resources.devices[0].device_kind}"

    def stored_as(self, step: int) -> str:
        """The folder for runs that end at `step`. A pruned run never stands in for a finished one."""
        return self.traced.program if step == self.traced.run.steps else f"{self.traced.program}-{step}"

    def folder(self, step: int) -> ProgramFolder:
        return ProgramFolder(self._resources.store, self.stored_as(step))

    def work(self, job: Job) -> float:
        """The cost of one run of a job, in the units of `Traced.work`."""
        return self.traced.work * ((job.until - job.since) / self.traced.run.steps if job.until else 1)

    def prepare(self, job: Job) -> None:
        """Starts compiling for a job, which may overlap with the job before it."""
        resources, count = self._resources, len(job.runs)
        devices = resources.devices
        if jax.process_count() == 1:
            alone = resources.on_cpu and not all(stage.safe_lanes for stage in self.traced.stages)
            devices = devices[: 1 if alone else min(count, resources.chunk_size or count)]
        widths_of = self.folder(self.traced.run.steps)
        resumed, fastest = hosts.decide(
            lambda: [widths_of.width(self._hardware + job.whole), widths_of.width(self._hardware)]
        )
        self._settled = bool(resources.chunk_size or resumed or fastest)
        if resources.chunk_size:
            lanes = min(max(1, resources.chunk_size // len(devices)), -(-count // len(devices)))
        else:
            wanted = fastest or widths.guess(self.traced, devices[0].platform, resources.budget)
            lanes = resumed or widths.balance(count, len(devices), wanted)
        if not self._worth_keeping(job, lanes, len(devices)):
            self.program = self._build(lanes, devices)

    def _worth_keeping(self, job: Job, lanes: int, devices: int) -> bool:
        """Whether the last job's program costs less in idle lanes than a new one would to compile."""
        if self.program is None or (self.program.lanes, len(self.program.devices)) == (lanes, devices):
            return self.program is not None
        seconds = self._seconds_per_step.get(self.program.lanes, np.inf) * max(1, job.until - job.since)
        idle = -len(job.runs) % self.program.width / self.program.width
        cheaper = self.program.lanes >= lanes and idle * seconds < self.program.build_seconds
        return hosts.decide(lambda: bool(cheaper))

    def _build(self, lanes: int, devices: Sequence[Any], trial: bool = False) -> Program:
        began = time.perf_counter()
        program = Program(self.traced, lanes, devices, trial)
        self._resources.seconds["compile"] += time.perf_counter() - began
        return program

    def needs(self, program: Program) -> int:
        """The bytes that count against the budget. The CPU devices of a host share its memory."""
        began = time.perf_counter()
        local = sum(device.process_index == jax.process_index() for device in program.devices)
        needed = program.memory() * (local if self._resources.on_cpu else 1)
        self._resources.seconds["compile"] += time.perf_counter() - began
        return needed

    def _narrower(self, program: Program, share: float) -> Program | None:
        if program.lanes > 1:
            return self._build(max(1, int(program.lanes * share)), program.devices)
        if self._resources.on_cpu and len(program.devices) > 1 and jax.process_count() == 1:
            return self._build(1, program.devices[: max(1, int(len(program.devices) * share))])
        return None

    def fitted(self) -> Program:
        """The program, narrowed until it fits the budget."""
        budget = self._resources.budget
        assert self.program is not None
        while (needed := self.needs(self.program)) > budget:
            narrower = self._narrower(self.program, budget / needed)
            if narrower is None:
                raise TooLargeError(
                    f"One run needs {size(needed)}, and the memory budget is {size(budget)}. "
                    "Make the run smaller, raise `memory`, or use a larger device."
                )
            self.program = narrower
        return self.program

    def compute(self, job: Job, progress: Progress) -> None:
        self._job, self._progress, self._left = job, progress, job.runs
        pruned_step = job.until if job.until < self.traced.run.steps else None
        self._writer = Writer(self.folder(job.until), self.traced.run.schema, pruned_step)
        self._earlier = self.folder(job.since).read().set_index("run") if job.since and hosts.leads() else None
        try:
            self._compute()
            began = time.perf_counter()
            self._writer.flush()
            self._writer.wait()
            self._resources.seconds["store"] += time.perf_counter() - began
        except BaseException:
            self._writer.rescue(self._running)
            raise
        finally:
            self._running = None

    def _compute(self) -> None:
        while len(self._left):
            program = self.fitted()
            try:
                self._remember(self._job.whole, program)
                if not self._settled:
                    self._settled = True
                    self.program = self._fastest(program)
                    self.program.adopt()
                    program = self.fitted()
                    self._remember(self._job.whole, program)
                while len(self._left):
                    self._next_chunk(program)
            except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
                # Hosts run out of memory one at a time, and cannot agree to go on.
                if not _out_of_memory(error) or jax.process_count() > 1:
                    raise
                self._running, self.program = None, self._narrower(program, 0.5)
                if self.program is None:
                    raise TooLargeError(
                        f"One run needs {size(self.needs(program))}, and the device ran out of memory "
                        f"under a budget of {size(self._resources.budget)}. Make the run smaller."
                    ) from error
                message = f"Out of memory with {program.width} runs at once; going on with {self.program.width}."
                warnings.warn(message, SweepWarning, stacklevel=2)

    def _remember(self, key: str, program: Program) -> None:
        if hosts.leads() and not self._resources.chunk_size:
            self.folder(self.traced.run.steps).remember_width(self._hardware + key, program.lanes)

    def _fastest(self, first: Program) -> Program:
        """Measures neighbouring widths for as long as the group is long enough to repay it."""
        if len(self._left) <= len(first.devices):
            return first
        chosen, rates = first, {first.lanes: self._measure(first)}
        limit = max(first.lanes, first.lanes * self._resources.budget // max(1, self.needs(first)))
        began, cost = time.perf_counter(), first.build_seconds + _TRIAL_SECONDS

        def proposal() -> int | None:
            spent = time.perf_counter() - began
            return widths.next_trial(rates, len(self._left), len(first.devices), limit, spent, cost)

        while len(self._left) and (lanes := hosts.decide(proposal)):
            trial = self._build(lanes, first.devices, trial=True)
            rates[lanes] = self._measure(trial) if self.needs(trial) <= self._resources.budget else np.inf
            if hosts.decide(lambda: widths.best(rates)) == lanes:
                chosen = trial
        # A width that was only the widest that this grid could fill says nothing about a larger grid.
        if max(rates) > chosen.lanes:
            self._remember("", chosen)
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
        arguments = (
            program.spread(self._left.take(slice(program.width)).inputs),
            self._resources.shared_for(program),
        )
        own, carry = program("start", *arguments)
        self._advance(program, arguments, own, carry, 0, 1)  # The first call also pays for its buffers.
        length = 1
        while True:
            seconds = self._advance(program, arguments, own, carry, 0, length)[1]
            if length == steps or hosts.decide(functools.partial(float, seconds)) > _TRIAL_SECONDS / 3:
                break
            length = min(steps, 4 * length)
        self._resources.seconds["compute"] += time.perf_counter() - began
        return seconds / length * steps / program.width

    def _advance(
        self, program: Program, arguments: tuple[Any, Any], own: Any, carry: Any, first: int, last: int
    ) -> tuple[Any, float]:
        began = time.perf_counter()
        carry = program("advance", *arguments, own, carry, program.replicate(np.array([first, last], np.int32)))
        seconds = time.perf_counter() - began
        self._seconds_per_step[program.lanes] = seconds / (last - first)
        return carry, seconds

    def _next_chunk(self, program: Program) -> None:
        job, chunk, began = self._job, self._left.take(slice(program.width)), time.perf_counter()
        arguments = (program.spread(chunk.inputs), self._resources.shared_for(program))
        own, carry, reported = [], [], 0.0
        if job.until:
            own, carry = program("start", *arguments)
            carry, reported = self._train(program, chunk, arguments, own, carry)
        finished = program("finish", *arguments, own, carry)
        outputs = hosts.gather((finished, carry if job.until < self.traced.run.steps else []))
        seconds = time.perf_counter() - began
        if not job.until:
            self._seconds_per_step[program.lanes] = seconds
        self._left, self._running = self._left.take(slice(len(chunk), None)), None
        unpadded = jax.tree.map(lambda leaf: leaf[: len(chunk)], outputs)
        spent = np.full(len(chunk), seconds / len(chunk))
        if self._earlier is not None:
            spent += self._earlier.loc[chunk.identities, "_seconds"].to_numpy()
        self._writer.add(chunk.identities, unpadded, spent, provenance(program, self.traced.precision))
        self._progress.advance(0 if job.until else len(chunk), self.work(job), seconds - reported)
        self._resources.seconds["compute"] += seconds
        self._resources.seconds["store"] += time.perf_counter() - began - seconds

    def _train(
        self, program: Program, chunk: Group, arguments: tuple[Any, Any], own: Any, carry: Any
    ) -> tuple[Any, float]:
        """Advances a chunk in segments. Returns its last carry, and the seconds that progress has heard of."""
        job, identities = self._job, chunk.identities.tolist()
        step, saved = self._saved(identities, carry)
        if saved:
            carry = program.spread(saved)
        runs_per_step, reported = len(chunk) / (job.until - job.since), 0.0
        self._progress.advance((step - job.since) * runs_per_step, self.work(job))

        def next_segment() -> tuple[int, bool]:
            pace = self._seconds_per_step.get(program.lanes, np.inf)
            return min(job.until, step + max(1, round(_SEGMENT_SECONDS / pace))), self._writer.checkpoint_due(carry)

        while step < job.until:
            last, checkpoint = hosts.decide(next_segment)
            if checkpoint and self._running:
                self._writer.checkpoint(*self._running)
            carry, seconds = self._advance(program, arguments, own, carry, step, last)
            self._progress.advance((last - step) * runs_per_step, self.work(job), seconds)
            step, reported, self._running = last, reported + seconds, (identities, last, carry)
        return carry, reported

    def _saved(self, identities: list[str], like: list[jax.Array]) -> tuple[int, list[np.ndarray]]:
        """Where a chunk goes on from: its checkpoint, the end of the job before, or the start."""
        step = self._job.since
        saved: list[np.ndarray] = []
        if hosts.leads():
            if checkpoint := self._writer.folder.checkpoint(identities):
                step, saved = checkpoint
            elif self._earlier is not None:
                arrays = stack(self._earlier.loc[identities], STATE)
                saved = [arrays[STATE, index] for index in range(len(like))]
        if jax.process_count() > 1 and (step := hosts.decide(lambda: step)):
            sent = io.BytesIO(hosts.broadcast(b"".join(leaf.tobytes() for leaf in saved)))
            shapes = [((len(identities), *leaf.shape[1:]), leaf.dtype) for leaf in like]
            saved = [np.frombuffer(sent.read(int(np.prod(s)) * d.itemsize), d).reshape(s) for s, d in shapes]
        return step, saved


def _out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text
