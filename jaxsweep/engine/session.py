"""One call of a sweep: plans runs, records them, and computes those that the store lacks."""

import contextlib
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
from jaxsweep.engine import hosts
from jaxsweep.engine.execution import Execution
from jaxsweep.engine.grid import Runs
from jaxsweep.engine.groups import Group, group
from jaxsweep.engine.plan import Plan
from jaxsweep.engine.progress import Progress
from jaxsweep.engine.runner import Job, Resources, Runner, TooLargeError
from jaxsweep.engine.schema import Schema
from jaxsweep.engine.trace import UntraceableError, data_digest, trace
from jaxsweep.errors import ConfigError, SweepError, SweepWarning, one_line, require
from jaxsweep.store import files, sweeps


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
        require(
            chunk_size is None or (isinstance(chunk_size, int) and chunk_size > 0),
            f"chunk_size must be a whole number of at least 1, not {chunk_size!r}.",
        )
        require(data is None or schema.takes_data, f"To receive `data`, {schema.name} needs a `data` parameter.")
        device_choice.use_every_core()
        device_choice.cache_compilations()
        chosen = device_choice.choose(devices, schema.float64)
        local = next(device for device in chosen if device.process_index == jax.process_index())
        budget = hosts.decide(lambda: device_choice.memory_budget(local, memory))
        self.schema, self.name, self.computed, self._local = schema, name, 0, local
        with self._configured():
            self.resources = Resources(store, chosen, budget, chunk_size, _host_arrays(data))
        self._notes, self._visible = notes, progress and hosts.leads()
        self._context = f"{local.platform} {data_digest(self.resources.shared)}"
        self._runners: dict[Hashable, Runner | Exception] = {}
        # With its group, so that a change of code that gives one group another's program is still a change.
        self._programs: set[str] = set()
        self._key_pointed_out = False
        self._searched: set[bytes] = set()  # A run that a search continues counts as computed once.
        # JAX remembers traces by function, and would miss a change to a global that an inner function reads.
        jax.clear_caches()

    @contextlib.contextmanager
    def _configured(self) -> Iterator[None]:
        # Constants made while tracing must not land on a device that the user left out.
        with (
            jax.enable_x64(self.schema.float64 or jax.enable_x64.value),
            jax.default_device(self._local),
        ):
            yield

    def runners(self) -> list[Runner]:
        return [runner for runner in self._runners.values() if isinstance(runner, Runner)]

    def about(self) -> dict[str, Any]:
        return {
            "task": self.schema.path,
            "fields": list(self.schema.fields),
            "programs": sorted(self._programs),
            "notes": self._notes,
        }

    def trace(self, runs: Runs, searching: bool = False) -> list[tuple[Group, Runner | Exception]]:
        """Groups the runs and traces each new program. Raises if nothing can run, and no search goes on."""
        began = time.perf_counter()
        groups, known = group(runs), set(self._runners)
        for found in groups:
            if found.signature not in known:
                try:
                    with self._configured():
                        traced = trace(self.schema, found, self.resources.shared, self._context)
                    self._runners[found.signature] = Runner(traced, self.resources)
                    self._programs.add(files.digest(f"{found.description}{traced.program}".encode()))
                except UntraceableError:
                    raise
                except Exception as error:
                    self._runners[found.signature] = error
        pairs = [(found, self._runners[found.signature]) for found in groups]
        if not self.runners() and not searching:
            raise next(error for _, error in pairs if isinstance(error, Exception))
        for found, outcome in pairs:
            if isinstance(outcome, Exception) and found.signature not in known:
                self._announce(found, outcome)
        keyless = self.runners() and not any(runner.traced.uses_key for runner in self.runners())
        if keyless and not self._key_pointed_out and len(np.unique(runs.seeds)) > 1:
            self._key_pointed_out = True
            message = f"{self.schema.name} never uses its key, so all its seeds give the same result."
            warnings.warn(message, SweepWarning, stacklevel=2)
        identities = b"".join(found.identities.tobytes() for found in groups)
        hosts.require_same(files.digest(str(self.about()["programs"]).encode() + identities))
        self.resources.seconds["plan"] += time.perf_counter() - began
        return pairs

    def _announce(self, found: Group, error: Exception) -> None:
        where = f" with {found.title}" if found.title else ""
        print(
            f"{self.name}: {len(found):,} run(s){where} failed. {one_line(error)}",
            file=sys.stderr,
            flush=True,
        )

    def _job(self, found: Group, runner: Runner, since: float, until: float) -> Job:
        steps = runner.traced.run.steps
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
                    with self._configured():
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
        self.resources.seconds["plan"] += time.perf_counter() - began

        errors = self._run(jobs, searching)
        for job, error in errors:
            plan.fail(job.runs, one_line(error))
        if errors:
            rows = self._record(plan)
            if not searching and (rows["exception"] != "").all() and isinstance(errors[0][1], TooLargeError):
                raise errors[0][1]
        return rows

    def _record(self, plan: Plan) -> pd.DataFrame:
        rows = plan.rows()
        hosts.decide(lambda: sweeps.record(self.resources.store, self.name, rows, self.about()))
        return rows

    def _run(self, jobs: list[tuple[Runner, Job]], searching: bool) -> list[tuple[Job, Exception]]:
        work = sum(len(job.runs) * runner.work(job) for runner, job in jobs)
        progress = Progress(self.name, sum(len(job.runs) for _, job in jobs), work, self._visible)
        errors: dict[int, Exception] = {}

        @contextlib.contextmanager
        def isolated(index: int) -> Iterator[None]:
            """A fault in one group costs only that group; one in the store or another host stops the sweep."""
            try:
                yield
            except Exception as error:
                if isinstance(error, SweepError) and not isinstance(error, TooLargeError | ConfigError):
                    raise
                errors[index] = error.with_traceback(None)
                if len(jobs) > 1 or not isinstance(error, TooLargeError):
                    self._announce(jobs[index][1].runs, error)

        with contextlib.closing(progress), self._configured():
            for index, (runner, job) in enumerate(jobs):
                for ahead in range(index + bool(index), min(index + 2, len(jobs))):
                    with isolated(ahead):
                        jobs[ahead][0].prepare(jobs[ahead][1])
                if index not in errors:
                    with isolated(index):
                        Execution(runner, job, progress).run()
                        continued = job.runs.identities.tolist() if searching else []
                        self.computed += len(job.runs) - len(self._searched.intersection(continued))
                        self._searched.update(continued)
                if not searching:
                    runner.program = None
                    if index % 8 == 7:  # JAX's own caches would otherwise grow with every group.
                        jax.clear_caches()
        return [(jobs[index][1], error) for index, error in errors.items()]


def _host_arrays(data: Any) -> Any:
    def convert(path: Any, leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        where = f"data{jax.tree_util.keystr(path)}"
        require(array.dtype.kind in "biufcV", f"{where} must be an array of numbers, not of {array.dtype}.")
        if array.dtype.kind in "iu":
            narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
            require(np.array_equal(narrowed, array), f"{where} has integers beyond 32 bits, which JAX would wrap.")
        return array

    return jax.tree.map_with_path(convert, data)
