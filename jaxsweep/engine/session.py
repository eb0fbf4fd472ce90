"""One call of a sweep: plans runs, records them, and computes those that the store lacks."""

import collections
import contextlib
import dataclasses
import functools
import sys
import time
import warnings
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsweep.engine import devices as device_choice
from jaxsweep.engine import hosts, inputs, pointers
from jaxsweep.engine.diagnosis import UntraceableError
from jaxsweep.engine.execution import Execution
from jaxsweep.engine.grid import Runs
from jaxsweep.engine.groups import Group, group
from jaxsweep.engine.plan import Plan
from jaxsweep.engine.progress import Progress
from jaxsweep.engine.runner import Job, Resources, Runner, TooLargeError
from jaxsweep.engine.schema import Schema
from jaxsweep.engine.settings import Settings, deciding_fields
from jaxsweep.engine.trace import Traced, trace
from jaxsweep.errors import ConfigError, SweepError, SweepWarning, one_line, require, require_count, require_flag
from jaxsweep.store import files, sweeps
from jaxsweep.store.versions import Evidence
from jaxsweep.values import fingerprints, labels

# JAX's options that change what the same code computes.
_OPTIONS = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable", "jax_default_matmul_precision")


class Session:
    """A search calls `compute` many times; tracing and compiling happen once for each program."""

    def __init__(
        self,
        schema: Schema,
        name: str,
        store: Path,
        data: Any,
        notes: dict[str, Any],
        devices: device_choice.Devices,
        chunk_size: int | None,
        memory: int | str | None,
        progress: bool,
    ) -> None:
        require_count(1 if chunk_size is None else chunk_size, "chunk_size")
        require_flag(progress, "progress")
        require(data is None or schema.takes_data, f"To receive `data`, {schema.name} needs a `data` parameter.")
        device_choice.use_every_core()
        device_choice.cache_compilations()
        self.schema, self.name, self.computed, self._store = schema, name, 0, store
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._shared = inputs.Shared(data)
        self._resources: dict[bool, Resources] = {}  # By whether they are for double precision.
        for float64 in (False, True):
            chosen = device_choice.choose(devices, float64)
            budget = hosts.decide(functools.partial(device_choice.memory_budget, _local(chosen), memory))
            self._resources[float64] = Resources(store, chosen, budget, chunk_size, self._shared.arrays, self.seconds)
        self._notes, self._visible = notes, progress and hosts.leads()
        self._runners: dict[Hashable, Runner | Exception] = {}
        options = [jax.config.values[option] for option in _OPTIONS]
        self._code = {"": files.digest(repr((schema.code(), self._shared.digest, options)).encode())}
        self._programs: dict[str, str] = {}
        self._traced: dict[Hashable, tuple[Group, Traced]] = {}
        self._searched: set[bytes] = set()  # A run that a search continues counts as computed once.
        # JAX remembers traces by function, and would miss a change to a global that an inner function reads.
        jax.clear_caches()

    @contextlib.contextmanager
    def _configured(self, settings: Settings) -> Iterator[None]:
        # Constants made while tracing must not land on a device that the user left out.
        with (
            jax.enable_x64(settings.float64 or jax.enable_x64.value),
            jax.default_device(_local(self._resources[settings.float64].devices)),
        ):
            yield

    def runners(self) -> list[Runner]:
        return [runner for runner in self._runners.values() if isinstance(runner, Runner)]

    def about(self) -> dict[str, Any]:
        settings = [runner.traced.settings for runner in self.runners()]
        return {
            "task": self.schema.path,
            "fields": list(self.schema.fields),
            **Evidence(self._programs, self._code).about(),
            "maximized": sorted({s.keep_best for s in settings if s.keep_best and s.maximize}),
            "notes": self._notes,
        }

    def _groups(self, runs: Runs) -> Iterator[Group]:
        for found in group(runs):
            known = found.signature in self._runners
            if not known and (deciding := deciding_fields(self.schema, found)):
                for part in group(runs.take(found.rows), deciding):
                    title = ", ".join(filter(None, [found.title, part.title]))
                    yield dataclasses.replace(part, rows=found.rows[part.rows], title=title)
            else:
                yield found

    def _prepare(self, found: Group) -> None:
        """Traces a group that is new. Input that it cannot take stops the sweep, and its own fault only itself."""
        try:
            settings = Settings.of(self.schema, found.example)
        except Exception as error:
            self._runners[found.signature] = error
            return
        with self._configured(settings):
            inputs.require_fit(found)
            if found.signature in self._runners:
                return
            if not any(runner.traced.settings.float64 == settings.float64 for runner in self.runners()):
                self._shared.require_fit()
            for name, label in found.static.items():
                if not labels.is_plain(found.example[name]):
                    self._code.setdefault(f"{name}={label}", fingerprints.fingerprint(found.example[name]).digest)
            resources = self._resources[settings.float64]
            platform = resources.devices[0].platform
            try:
                traced = trace(self.schema, found, settings, self._shared, platform)
            except UntraceableError:
                raise
            except Exception as error:
                self._runners[found.signature] = error
                return
        self._runners[found.signature] = Runner(traced, resources)
        # A callback's code is not in the digest.
        program = traced.digest + self._code[""] if traced.opaque else traced.digest
        key = files.digest(f"{platform} {found.description}".encode())
        self._programs[key] = files.digest(f"{found.description}{program}".encode())

    def trace(self, runs: Runs, searching: bool = False) -> list[tuple[Group, Runner | Exception]]:
        """Groups the runs and traces each new program. Raises if nothing can run, and no search goes on."""
        began = time.perf_counter()
        groups, known = list(self._groups(runs)), set(self._runners)
        for found in groups:
            self._prepare(found)
        pairs = [(found, self._runners[found.signature]) for found in groups]
        if not self.runners() and not searching:
            raise next(error for _, error in pairs if isinstance(error, Exception))
        for found, outcome in pairs:
            if isinstance(outcome, Exception) and found.signature not in known:
                self._announce(found, outcome)
        self._traced |= {found.signature: (found, run.traced) for found, run in pairs if isinstance(run, Runner)}
        if not searching:
            self.point_out_idle_axes(runs)
        identities = b"".join(found.identities.tobytes() for found in groups)
        hosts.require_same(files.digest(str(self.about()["programs"]).encode() + identities))
        self.seconds["plan"] += time.perf_counter() - began
        return pairs

    def point_out_idle_axes(self, runs: Runs) -> None:
        for message in pointers.idle_axes(runs, list(self._traced.values())):
            warnings.warn(message, SweepWarning, stacklevel=2)

    def _announce(self, found: Group, error: Exception) -> None:
        where = f" with {found.title}" if found.title else ""
        print(
            f"{self.name}: {len(found):,} run(s){where} failed. {one_line(error)}",
            file=sys.stderr,
            flush=True,
        )

    def _job(self, found: Group, runner: Runner, since: float, until: float) -> Job:
        steps = runner.traced.settings.steps
        first, last = (int(np.ceil(share * steps)) for share in (since, until))
        missing = hosts.decide(lambda: runner.folder(last).missing(found.identities).tolist())
        return Job(found.take(np.array(missing, int)), files.digest(found.identities.tobytes()), first, last)

    def preview(self, runs: Runs) -> pd.DataFrame:
        """A row for each program: its runs, how many are stored, and the chunks that it would start with."""
        rows = []
        for found, runner in self.trace(runs):
            row: dict[str, Any] = {"program": found.title or self.name, "runs": len(found), "stored": 0}
            row |= {"chunk_width": 0, "memory": 0, "exception": ""}
            if isinstance(runner, Exception):
                row["exception"] = one_line(runner)
            elif len((job := self._job(found, runner, 0, 1)).runs):
                row["stored"] = len(found) - len(job.runs)
                try:
                    with self._configured(runner.traced.settings):
                        runner.prepare(job)
                        program = runner.fitted()
                    row |= {"chunk_width": program.width, "memory": runner.needs(program)}
                except TooLargeError as error:
                    row["exception"] = one_line(error)
                runner.program = None
            else:
                row["stored"] = len(found)
            rows.append(row)
        return pd.DataFrame(rows)

    def compute(self, runs: Runs, since: float = 0, until: float = 1, searching: bool = False) -> pd.DataFrame:
        """Takes runs from one share of their steps to another, and returns their plan.

        While `searching`, compiled programs stay in memory for the next call.
        """
        pairs = self.trace(runs, searching)
        began = time.perf_counter()
        plan, jobs = Plan(runs, until), []
        for found, runner in pairs:
            if isinstance(runner, Exception):
                plan.add(found, exception=one_line(runner))
                continue
            job = self._job(found, runner, since, until)
            plan.add(found, _base=runner.traced.program, _program=runner.stored_as(job.until))
            if len(job.runs):
                jobs.append((runner, job))
        rows = self._record(plan)
        self.seconds["plan"] += time.perf_counter() - began

        errors = self._run(jobs, searching)
        for failed, error in errors:
            plan.fail(failed, one_line(error))
        if errors:
            rows = self._record(plan)
            if not searching and (rows["exception"] != "").all() and isinstance(errors[0][1], TooLargeError):
                raise errors[0][1]
        return rows

    def _record(self, plan: Plan) -> pd.DataFrame:
        rows = plan.rows()
        hosts.decide(lambda: sweeps.record(self._store, self.name, rows, self.about()))
        return rows

    def _run(self, jobs: list[tuple[Runner, Job]], searching: bool) -> list[tuple[Group, Exception]]:
        work = sum(len(job.runs) * runner.work(job) for runner, job in jobs)
        progress = Progress(self.name, sum(len(job.runs) for _, job in jobs), work, self._visible)
        errors: dict[int, Exception] = {}
        failures: list[tuple[Group, Exception]] = []

        @contextlib.contextmanager
        def isolated(index: int) -> Iterator[None]:
            """A fault in one group costs only that group; one in the store or another host stops the sweep."""
            try:
                with self._configured(jobs[index][0].traced.settings):
                    yield
            except Exception as error:
                if isinstance(error, SweepError) and not isinstance(error, TooLargeError | ConfigError):
                    raise
                errors[index] = error.with_traceback(None)
                if len(jobs) > 1 or not isinstance(error, TooLargeError):
                    self._announce(jobs[index][1].runs, error)

        with contextlib.closing(progress):
            for index, (runner, job) in enumerate(jobs):
                for ahead in range(index + bool(index), min(index + 2, len(jobs))):
                    with isolated(ahead):
                        jobs[ahead][0].prepare(jobs[ahead][1])
                if index not in errors:
                    with isolated(index):
                        execution = Execution(runner, job, progress)
                        execution.run()
                        failures += execution.failures
                        self.computed -= len(execution.failures)
                        if execution.failures:
                            failed = job.runs.take(slice(len(execution.failures)))
                            self._announce(failed, execution.failures[0][1])
                        continued = job.runs.identities.tolist() if searching else []
                        self.computed += len(job.runs) - len(self._searched.intersection(continued))
                        self._searched.update(continued)
                if not searching:
                    runner.program = None
                    if index % 8 == 7:  # JAX's own caches would otherwise grow with every group.
                        jax.clear_caches()
        return [(jobs[index][1].runs, error) for index, error in errors.items()] + failures


def _local(devices: list[Any]) -> Any:
    return next(device for device in devices if device.process_index == jax.process_index())
