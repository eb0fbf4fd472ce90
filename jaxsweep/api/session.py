"""One call of a sweep, which joins the stages. It has one round, or as many as a search asks for."""

import contextlib
import dataclasses
import io
import math
import sys
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.api import planning
from jaxsweep.api.manifest import Manifest
from jaxsweep.api.planning import Planner, Wanted
from jaxsweep.compile import curves
from jaxsweep.compile.catalog import Catalog, Outcome
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.program import Direct, Member
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import ConfigError, SweepError, SweepWarning, one_line, require, require_count, require_flag
from jaxsweep.listen.progress import Failures, Progress
from jaxsweep.listen.saving import Saving
from jaxsweep.listen.tally import Tally
from jaxsweep.listen.tracking.listener import Tracking
from jaxsweep.read.results import Results
from jaxsweep.report import repeats
from jaxsweep.schedule import direct, events, machine
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.hosts import Hosts
from jaxsweep.schedule.scheduler import Scheduler, TooLargeError
from jaxsweep.store import sweeps
from jaxsweep.store.versions import Evidence
from jaxsweep.values.aims import Aims
from jaxsweep.values.digests import digest
from jaxsweep.values.objective import Objective

_PREVIEWED = ["program", "runs", "stored", "chunk_width", "memory", "not_batched", "exception"]
_CONSTANTS_SHARE = 0.25  # Of the host's memory budget, for the constants of merged programs.
Outcomes = Sequence[tuple[Group, Outcome]]


@dataclasses.dataclass(frozen=True)
class Options:
    """How to compute a sweep, as `sweep` documents it."""

    devices: machine.Devices = None
    chunk_size: int | None = None
    memory: int | str | None = None
    progress: bool = False
    lasting: bool = True  # Whether the store outlives the results.
    aims: Aims = dataclasses.field(default_factory=Aims)
    track: Any = None

    def __post_init__(self) -> None:
        require_count(1 if self.chunk_size is None else self.chunk_size, "chunk_size")
        require_flag(self.progress, "progress")


class Session:
    def __init__(
        self, schema: Schema, name: str, store: Path, data: Any, notes: dict[str, Any], options: Options, hosts: Hosts
    ) -> None:
        require(data is None or schema.takes_data, f"To receive `data`, {schema.name} needs a `data` parameter.")
        machine.cache_compilations()
        self.schema, self.name, self._store, self._notes, self._hosts = schema, name, store, notes, hosts
        # By whether they are for double precision, which a TPU leaves to its host.
        self._machines = {each: machine.Machine.of(options.devices, options.memory, each) for each in (False, True)}
        self._shared = shared = Shared(data)
        self._planner = Planner(lambda settings: self._machines[settings.float64], options.lasting)
        self._trajectories: set[str] = set()
        self._values: dict[str, dict[str, Any]] = {}
        self._reasons: set[str] = set()
        memory, nonce = int(_CONSTANTS_SHARE * self._machines[False].host_budget), hosts.share(lambda: uuid.uuid4().hex)
        self.catalog = Catalog(schema, shared, lambda each: self._machines[each.float64].devices[0], memory, nonce)
        self._scheduler = Scheduler(shared.arrays, options.chunk_size, watched=options.track is not None)
        self.tally, self._saving = Tally(), Saving(store)
        self._listeners: list[events.Listener] = [self._saving, self.tally, Failures(name)]
        if options.progress:
            self._listeners.append(Progress(name))
        self.tracking = Tracking(options.track if hosts.leads else None, name, store)
        self._listeners.append(self.tracking)
        self._said = options.aims
        earlier = hosts.share(lambda: sweeps.aims(store, name).about()) if options.lasting else {}
        self.aims = options.aims.after(Aims.read(earlier))
        self.searched: dict[str, str] = {}  # The metric that a search goes by, and which way.

    @property
    def over(self) -> list[str]:
        return [name for name in self.aims.over or () if name in self.schema.fields]

    def about(self) -> dict[str, Any]:
        settings = self.catalog.settings()
        return {
            "task": self.schema.path,
            "fields": list(self.schema.fields),
            **Evidence(self.catalog.digests, self.catalog.code).about(),
            "maximized": sorted({each.keep_best for each in settings if each.keep_best and each.maximize}),
            "minimized": sorted({each.keep_best for each in settings if each.keep_best and not each.maximize}),
            "defaults": self.schema.plain_defaults(),
            "trajectories": sorted(self._trajectories),
            "notes": self._notes,
            "searched": self.searched,
            "parts": self.catalog.parts,
            **self.aims.about(),
        }

    def trace(self, runs: Runs, searching: bool = False) -> list[tuple[Group, Outcome]]:
        """Groups the runs and traces each new program. Raises if nothing can run, and no search goes on."""
        with self._timing("plan"):
            outcomes = self.catalog.look_up(runs)
        if not searching:
            if not self.catalog.settings():
                raise next(outcome for _, outcome in outcomes if isinstance(outcome, Exception))
            self.point_out_idle_axes(runs)
        return outcomes

    def point_out_idle_axes(self, runs: Runs) -> None:
        for message in self.catalog.idle_axes(runs):
            warnings.warn(message, SweepWarning, stacklevel=2)

    def preview(self, runs: Runs) -> pd.DataFrame:
        """A row for each program: its runs, how many are stored, and the chunks that it would start with."""
        outcomes = self.trace(runs)
        wanted = {each.member: each for each in self._wanted(outcomes, until=1)}
        everything = [events.Missing.of(np.arange(len(each.group))) for each in wanted.values()]
        plan = self._planner.assignments(list(wanted.values()), everything, searching=False)
        rows = [self._previewed(each.title, [wanted[member] for member in each.members]) for each in plan]
        for group, outcome in outcomes:
            row = {"program": group.title, "runs": len(group), "stored": 0}
            if isinstance(outcome, Exception):
                rows.append(row | {"exception": one_line(outcome)})
            elif isinstance(outcome, Direct):
                rows.append(row | {"chunk_width": 1, "not_batched": outcome.reason})
        table = pd.DataFrame(
            [{"chunk_width": 0, "memory": 0, "not_batched": "", "exception": ""} | row for row in rows]
        )
        return table.replace({"program": {"": self.name}})[_PREVIEWED]

    def _previewed(self, title: str, wanted: Sequence[Wanted]) -> dict[str, Any]:
        missing, runs = list(map(self._missing, wanted)), sum(len(each.group) for each in wanted)
        row: dict[str, Any] = {"program": title, "runs": runs, "stored": runs - sum(len(m.rows) for m in missing)}
        row["not_batched"] = wanted[0].member.program.solitary
        line = events.Line(lambda event: None, self._saving.restore)
        try:
            for first in self._planner.assignments(wanted, missing, searching=False)[:1]:
                row["chunk_width"], row["memory"] = self._scheduler.preview(first, line)
        except TooLargeError as error:
            row["exception"] = one_line(error)
        return row

    def compute(self, runs: Runs, until: float = 1, searching: bool = False) -> Results:
        """One round: takes the runs that the store lacks to a share of their steps, from as far as they have come.

        While `searching`, executables stay in memory for the next round.
        """
        outcomes, manifest = self.trace(runs, searching), Manifest(runs, until)
        wanted = self._wanted(outcomes, until)
        self._said.require_names(list(self.schema.fields), self.catalog.metrics())
        self._point_out_obstacles(len(runs))
        if self.aims.reference:
            repeats.require_scores(pd.DataFrame(runs.columns()), self.over, self.aims.reference)
            for metric in self.aims.reference:
                Objective.of(self.about(), metric)
        for name, values in runs.behind_labels().items():
            self._values.setdefault(name, {}).update(values)
        self._trajectories.update(each.member.trajectory for each in wanted if each.member.steps)
        for group, member, last, identities in wanted:
            manifest.add(group, identities, _base=member.name, _program=member.name_at(last))
        called = []
        for group, outcome in outcomes:
            if isinstance(outcome, Exception):
                manifest.add(group, group.named_identities(), exception=one_line(outcome))
            elif isinstance(outcome, Direct):
                last, where = math.ceil(until * outcome.steps), self._machines[outcome.settings.float64]
                manifest.add(
                    group, named := group.named_identities(), _base=outcome.name, _program=outcome.name_at(last)
                )
                called += [direct.DirectRun(group, *each, outcome, last, where) for each in enumerate(named)]
        called = sorted(called, key=lambda run: run.row)

        with self._timing("plan"):
            opening = self._hosts.share(lambda: self._open(manifest, outcomes, wanted))
            assignments = self._assignments(opening, outcomes, wanted, len(called), searching)
        try:
            with self._hosts.serving(self._emit, self._saving.restore) as stand_ins:
                self._scheduler.run(assignments, events.Line(*stand_ins), searching, tolerant=self._hosts.count == 1)
                direct.compute(called[self._hosts.rank :: self._hosts.count], runs, self._shared, stand_ins[0])
        finally:
            self._emit(events.Ended())
        return self._results(manifest, searching)

    def _wanted(self, outcomes: Outcomes, until: float) -> list[Wanted]:
        return self._planner.wanted([(group, each) for group, each in outcomes if isinstance(each, Member)], until)

    def _point_out_obstacles(self, runs: int) -> None:
        """One line for each thing that keeps runs from being batched, or cores from being used."""
        lines = [
            f"{each.reason}, so such runs are called one at a time, and never reused" for each in self.catalog.direct()
        ]
        lines += [
            f"{each.solitary}, so such runs go one at a time" for each in self.catalog.programs() if each.solitary
        ]
        for line in lines:
            if self._hosts.leads and line not in self._reasons:
                self._reasons.add(line)
                print(f"{self.name}: {line}.", file=sys.stderr, flush=True)
        if runs > 1 and self.catalog.programs():
            machine.point_out_idle_cores()

    def _emit(self, event: events.Event) -> None:
        with self._timing("store"):
            for listener in self._listeners:
                try:
                    listener(event)
                except SweepError:
                    raise
                except Exception as error:  # It must not pass for a fault of the runs.
                    raise SweepError(f"A listener of the sweep failed. {one_line(error)}") from error

    @contextlib.contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.tally.seconds[phase] += time.perf_counter() - began

    def _open(self, manifest: Manifest, outcomes: Outcomes, wanted: Sequence[Wanted]) -> events.Opening:
        """On the leader: records the round, and finds what the store lacks."""
        sweeps.open_store(self._store, create=True)
        rows = manifest.rows()
        sweeps.record(self._store, self.name, rows, self.about())
        self.tracking.expect(rows, list(self.schema.fields))

        return events.Opening(_summary(outcomes, wanted), list(map(self._missing, wanted)))

    def _missing(self, wanted: Wanted) -> events.Missing:
        _, member, until, identities = wanted
        rows = self._saving.folders[member.name_at(until)].missing(identities)
        if not (member.steps and len(rows)):
            return events.Missing.of(rows)
        runs, stride = wanted.trajectories(rows), curves.stride(member.steps)
        return events.Missing(rows, self._saving.states(member.trajectory).latest(runs, until, stride))

    def _assignments(
        self, opening: events.Opening, outcomes: Outcomes, wanted: Sequence[Wanted], called: int, searching: bool
    ) -> list[Assignment]:
        """This host's. On the leader, it also tells the listeners what is ahead."""
        faults = [(group, one_line(outcome)) for group, outcome in outcomes if isinstance(outcome, Exception)]
        if not self._hosts.leads and opening.summary != _summary(outcomes, wanted):
            raise ConfigError(f"The hosts have different code, data or grids. {faults[0][1] if faults else ''}")
        whole, count = self._planner.assignments(wanted, opening.missing, searching), self._hosts.count
        if self._hosts.leads:
            runs, work = sum(len(each.runs) for each in whole), sum(len(each.runs) * each.work for each in whole)
            runs, work = runs + called, work + called * direct.WORK
            self._emit(events.Queued(runs, work, sum(min(count, len(each.runs)) for each in whole), count))
            for group, cause in faults:
                self._emit(events.Failed(group.title, group.named_identities(), cause))
        return planning.share(whole, self._hosts.rank, count)

    def _results(self, manifest: Manifest, searching: bool) -> Results:
        """The round's runs beside their results. Only the leader need see the store."""

        def close() -> tuple[Any, int]:
            failures = self.tally.failures
            for failure in failures:
                manifest.fail(failure.identities, failure.cause)
            rows = manifest.rows()
            if failures:
                sweeps.record(self._store, self.name, rows, self.about())
                if failures[0].too_large and not searching and (rows["exception"] != "").all():
                    raise TooLargeError(failures[0].cause)
            joined = sweeps.join(self._saving.folders, rows)
            return joined if self._hosts.count == 1 else joined.to_parquet(), self.tally.computed

        rows, self.tally.computed = self._hosts.share(close)
        rows = rows if self._hosts.count == 1 else pd.read_parquet(io.BytesIO(rows))
        results = Results(self.name, rows, self.about(), _values=self._values)
        if self.tracking.is_on:
            self.tracking.catch_up(results._rows, results.metrics, results._series)
        return results


def _summary(outcomes: Outcomes, wanted: Sequence[Wanted]) -> str:
    """Equal on hosts that have the same runs and the same programs for them."""
    parts = [(each.member.name, digest(each.identities.tobytes())) for each in wanted]
    return digest(repr((parts, [len(group) for group, _ in outcomes])))
