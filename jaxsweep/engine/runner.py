"""A group's compiled program, at a width that fits."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsweep.engine import hosts, widths
from jaxsweep.engine.devices import size
from jaxsweep.engine.groups import Group
from jaxsweep.engine.program import Program
from jaxsweep.engine.trace import Traced
from jaxsweep.errors import SweepError
from jaxsweep.store.runs import ProgramFolder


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
    seconds: dict[str, float]
    placed: dict[int, Any] = dataclasses.field(default_factory=dict)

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
        self.traced, self.resources = traced, resources
        self.program: Program | None = None
        self.settled = False
        self.seconds_per_step: dict[int, float] = {}
        self._hardware = f"{len(resources.devices)} {resources.devices[0].device_kind}"

    def stored_as(self, step: int) -> str:
        """The folder for runs that end at `step`. A pruned run never stands in for a finished one."""
        return self.traced.program if step == self.traced.settings.steps else f"{self.traced.program}-{step}"

    def folder(self, step: int) -> ProgramFolder:
        return ProgramFolder(self.resources.store, self.stored_as(step))

    def work(self, job: Job) -> float:
        """The cost of one run of a job, as the bytes of all the arrays that it makes."""
        return self.traced.cost.total * (job.until - job.since if job.until else 1)

    def prepare(self, job: Job) -> None:
        """Starts compiling for a job, which may overlap with the job before it."""
        resources, count = self.resources, len(job.runs)
        devices = resources.devices
        if jax.process_count() == 1:
            alone = resources.on_cpu and not all(stage.safe_lanes for stage in self.traced.stages)
            devices = devices[: 1 if alone else min(count, resources.chunk_size or count)]
        widths_of = self.folder(self.traced.settings.steps)
        resumed, fastest = hosts.decide(
            lambda: [widths_of.width(self._hardware + job.whole), widths_of.width(self._hardware)]
        )
        self.settled = bool(resources.chunk_size or resumed or fastest)
        if resources.chunk_size:
            lanes = min(max(1, resources.chunk_size // len(devices)), -(-count // len(devices)))
        else:
            wanted = fastest or widths.guess(self.traced, devices[0].platform, resources.budget)
            lanes = resumed or widths.balance(count, len(devices), wanted)
        if not self._worth_keeping(job, lanes, len(devices)):
            self.program = self.build(lanes, devices)

    def _worth_keeping(self, job: Job, lanes: int, devices: int) -> bool:
        """Whether the last job's program costs less in idle lanes than a new one would to compile."""
        if self.program is None or (self.program.lanes, len(self.program.devices)) == (lanes, devices):
            return self.program is not None
        seconds = self.seconds_per_step.get(self.program.lanes, np.inf) * max(1, job.until - job.since)
        idle = -len(job.runs) % self.program.width / self.program.width
        cheaper = self.program.lanes >= lanes and idle * seconds < self.program.build_seconds
        return hosts.decide(lambda: bool(cheaper))

    def build(self, lanes: int, devices: Sequence[Any], trial: bool = False) -> Program:
        began = time.perf_counter()
        program = Program(self.traced, lanes, devices, trial)
        self.resources.seconds["compile"] += time.perf_counter() - began
        return program

    def needs(self, program: Program) -> int:
        """The bytes that count against the budget. The CPU devices of a host share its memory."""
        began = time.perf_counter()
        local = sum(device.process_index == jax.process_index() for device in program.devices)
        needed = program.memory() * (local if self.resources.on_cpu else 1)
        self.resources.seconds["compile"] += time.perf_counter() - began
        return needed

    def narrower(self, program: Program, share: float) -> Program | None:
        if program.lanes > 1:
            return self.build(max(1, int(program.lanes * share)), program.devices)
        if self.resources.on_cpu and len(program.devices) > 1 and jax.process_count() == 1:
            return self.build(1, program.devices[: max(1, int(len(program.devices) * share))])
        return None

    def fitted(self) -> Program:
        """The program, narrowed until it fits the budget."""
        budget = self.resources.budget
        assert self.program is not None
        while (needed := self.needs(self.program)) > budget:
            narrower = self.narrower(self.program, budget / needed)
            if narrower is None:
                raise TooLargeError(
                    f"One run needs {size(needed)}, and the memory budget is {size(budget)}. "
                    "Make the run smaller, raise `memory`, or use a larger device."
                )
            self.program = narrower
        return self.program

    def remember(self, key: str, program: Program) -> None:
        if hosts.leads() and not self.resources.chunk_size:
            self.folder(self.traced.settings.steps).remember_width(self._hardware + key, program.lanes)
