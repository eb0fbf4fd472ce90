"""One call of a sweep, which joins the stages. It has one round, or as many as a search asks for."""

import contextlib
import dataclasses
import io
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsweep.api.manifest import Manifest
from jaxsweep.compile.catalog import Catalog, Outcome
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.program import Program
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import ConfigError, SweepError, SweepWarning, one_line, require, require_count, require_flag
from jaxsweep.listen.progress import Failures, Progress
from jaxsweep.listen.saving import Saving
from jaxsweep.listen.tally import Tally
from jaxsweep.read.results import Results
from jaxsweep.schedule import events, machine
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.hosts import Hosts
from jaxsweep.schedule.scheduler import Line, Scheduler, TooLargeError
from jaxsweep.store import sweeps
from jaxsweep.store.runs import Folders
from jaxsweep.store.versions import Evidence
from jaxsweep.values.digests import digest


@dataclasses.dataclass(frozen=True)
class Options:
    """How to compute a sweep, as `sweep` documents it."""

    devices: machine.Devices = None
    chunk_size: int | None = None
    memory: int | str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        require_count(1 if self.chunk_size is None else self.chunk_size, "chunk_size")
        require_flag(self.progress, "progress")


class Span(NamedTuple):
    """A group's program, and the steps between which a round takes its runs."""

    group: Group
    program: Program
    since: int
    until: int


class Session:
    def __init__(
        self, schema: Schema, name: str, store: Path, data: Any, notes: dict[str, Any], options: Options, hosts: Hosts
    ) -> None:
        require(data is None or schema.takes_data, f"To receive `data`, {schema.name} needs a `data` parameter.")
        machine.cache_compilations()
        self.schema, self.name, self._store, self._notes, self._hosts = schema, name, store, notes, hosts
        # By whether they are for double precision, which a TPU leaves to its host.
        self._machines = {each: machine.Machine.of(options.devices, options.memory, each) for each in (False, True)}
        shared, self._folders = Shared(data), Folders(store)
        self.catalog = Catalog(schema, shared, lambda settings: self._machines[settings.float64].devices[0])
        self._scheduler = Scheduler(shared.arrays, options.chunk_size)
        self.tally, self._saving = Tally(), Saving(self._folders)
        self._listeners: list[events.Listener] = [self._saving, self.tally, Failures(name)]
        if options.progress:
            self._listeners.append(Progress(name))

    def about(self) -> dict[str, Any]:
        settings = [program.settings for program in self.catalog.programs()]
        return {
            "task": self.schema.path,
            "fields": list(self.schema.fields),
            **Evidence(self.catalog.digests, self.catalog.code).about(),
            "maximized": sorted({each.keep_best for each in settings if each.keep_best and each.maximize}),
            "notes": self._notes,
        }

    def trace(self, runs: Runs, searching: bool = False) -> list[tuple[Group, Outcome]]:
        """Groups the runs and traces each new program. Raises if nothing can run, and no search goes on."""
        with self._timing("plan"):
            outcomes = self.catalog.look_up(runs)
        if not searching:
            if not self.catalog.programs():
                raise next(outcome for _, outcome in outcomes if isinstance(outcome, Exception))
            self.point_out_idle_axes(runs)
        return outcomes

    def point_out_idle_axes(self, runs: Runs) -> None:
        for message in self.catalog.idle_axes(runs):
            warnings.warn(message, SweepWarning, stacklevel=2)

    def preview(self, runs: Runs) -> pd.DataFrame:
        """A row for each program: its runs, how many are stored, and the chunks that it would start with."""
        rows = []
        for group, outcome in self.trace(runs):
            row: dict[str, Any] = {"program": group.title or self.name, "runs": len(group), "stored": 0}
            row |= {"chunk_width": 0, "memory": 0, "exception": ""}
            if isinstance(outcome, Exception):
                row["exception"] = one_line(outcome)
            else:
                span = Span(group, outcome, 0, outcome.settings.steps)
                share = self._look_up(span, np.arange(len(group)))
                row["stored"] = len(group) - len(share.rows)
                try:
                    if len(share.rows):
                        assignment = self._assignment(span, share)
                        row["chunk_width"], row["memory"] = self._scheduler.preview(assignment)
                except TooLargeError as error:
                    row["exception"] = one_line(error)
            rows.append(row)
        return pd.DataFrame(rows)

    def compute(self, runs: Runs, since: float = 0, until: float = 1, searching: bool = False) -> Results:
        """One round: takes the runs that the store lacks from one share of their steps to another.

        While `searching`, executables stay in memory for the next round.
        """
        outcomes, manifest, spans = self.trace(runs, searching), Manifest(runs, until), []
        for group, outcome in outcomes:
            if isinstance(outcome, Exception):
                manifest.add(group, exception=one_line(outcome))
            else:
                first, last = (math.ceil(share * outcome.settings.steps) for share in (since, until))
                spans.append(Span(group, outcome, first, last))
                manifest.add(group, _base=outcome.name, _program=outcome.name_at(last))

        with self._timing("plan"):
            opening = self._hosts.share(lambda: self._open(manifest, outcomes, spans))
        assignments = self._assignments(opening, outcomes, spans)
        try:
            with self._hosts.serving(self._emit, self._saving.restore) as (emit, restore):
                self._scheduler.run(assignments, Line(emit, restore), searching, tolerant=self._hosts.count == 1)
        finally:
            self._emit(events.Ended())
        return self._results(manifest, searching)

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

    def _open(
        self, manifest: Manifest, outcomes: Sequence[tuple[Group, Outcome]], spans: Sequence[Span]
    ) -> events.Opening:
        """On the leader: records the round, and finds what each host has to do."""
        sweeps.open_store(self._store, create=True)
        sweeps.record(self._store, self.name, manifest.rows(), self.about())
        count, shares, runs, work = self._hosts.count, [], 0, 0.0
        for number, span in enumerate(spans):
            # Stored runs count too, so that a resumed host finds its own checkpoints. Small groups take turns.
            parts = np.array_split(np.arange(len(span.group)), count)
            shares.append([self._look_up(span, parts[(rank - number) % count]) for rank in range(count)])
            missing = sum(len(share.rows) for share in shares[-1])
            runs, work = runs + missing, work + missing * span.program.work(span.until - span.since)
        programs = len([share for by_host in shares for share in by_host if len(share.rows)])
        self._emit(events.Queued(runs, work, programs, count))
        for group, outcome in outcomes:
            if isinstance(outcome, Exception):
                self._emit(events.Failed(group.title, group.identities, one_line(outcome)))
        return events.Opening(_summary(outcomes), [span.program.name for span in spans], shares)

    def _look_up(self, span: Span, rows: np.ndarray) -> events.Share:
        identities, hardware = span.group.identities, self._machines[span.program.settings.float64].hardware
        folder, widths = self._folders[span.program.name_at(span.until)], self._folders[span.program.name]
        key = hardware + digest(identities[rows].tobytes())
        missing, paused = rows[folder.missing(identities[rows])], np.zeros(0, int)
        for runs in folder.paused():
            found = missing[np.isin(identities[missing], runs)]
            paused = found if len(found) == len(runs) else paused
        missing = np.concatenate([paused, missing[~np.isin(missing, paused)]])
        return events.Share(missing, len(paused), key, hardware, widths.width(key), widths.width(hardware))

    def _assignments(
        self, opening: events.Opening, outcomes: Sequence[tuple[Group, Outcome]], spans: Sequence[Span]
    ) -> list[Assignment]:
        summary, names, shares = opening
        if not self._hosts.leads and summary != _summary(outcomes):
            faults = [one_line(outcome) for _, outcome in outcomes if isinstance(outcome, Exception)]
            raise ConfigError(" ".join(["The hosts have different code, data or grids.", *faults[:1]]))
        found = []
        for span, name, by_host in zip(spans, names, shares, strict=True):
            if len((share := by_host[self._hosts.rank]).rows):
                # A program that is never reused has another name on each host, and the leader's counts.
                named = span._replace(program=dataclasses.replace(span.program, name=name))
                found.append(self._assignment(named, share))
        return found

    def _assignment(self, span: Span, share: events.Share) -> Assignment:
        group, program = span.group.take(share.rows), span.program
        runs = Chunk(group.identities, group.inputs, seconds=np.zeros(len(group)))
        where = self._machines[program.settings.float64]
        return Assignment(group.title, program, where, runs, span.since, span.until, share)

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
            joined = sweeps.join(self._folders, rows)
            return joined if self._hosts.count == 1 else joined.to_parquet(), self.tally.computed

        rows, self.tally.computed = self._hosts.share(close)
        return Results(self.name, rows if self._hosts.count == 1 else pd.read_parquet(io.BytesIO(rows)), self.about())


def _summary(outcomes: Sequence[tuple[Group, Outcome]]) -> str:
    """Equal on hosts that have the same runs and the same programs for them."""
    parts = [(digest(group.identities.tobytes()), getattr(outcome, "digest", None)) for group, outcome in outcomes]
    return digest(repr(parts))
