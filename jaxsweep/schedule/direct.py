"""Computing the runs that cannot be traced, one at a time and in the order of the grid."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxsweep.compile import calling, owning
from jaxsweep.compile.catalog import configured
from jaxsweep.compile.health import Written
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.outputs import Outputs
from jaxsweep.compile.program import Direct
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group
from jaxsweep.errors import one_line
from jaxsweep.schedule import events
from jaxsweep.schedule.machine import Machine
from jaxsweep.schedule.provenance import of_direct_run

WORK = 1e9  # Nothing is known of such a run. This many bytes take a CPU some tenths of a second.


class DirectRun(NamedTuple):
    group: Group
    place: int
    identity: bytes
    direct: Direct
    until: int
    machine: Machine

    @property
    def row(self) -> int:
        return self.group.rows[self.place]


def compute(wanted: Sequence[DirectRun], runs: Runs, shared: Shared, emit: events.Listener) -> None:
    if wanted:
        owning.mend_caches()
    for run in wanted:
        began, identities = time.perf_counter(), np.array([run.identity])
        event: events.Event
        try:
            with configured(run.direct.settings, run.machine.devices[0]):
                event = _finished(run, identities, runs, shared)
        except Exception as error:
            event = events.Failed(run.group.title, identities, one_line(error))
        emit(events.Advanced(1, WORK, time.perf_counter() - began))
        emit(event)


def _finished(run: DirectRun, identities: np.ndarray, runs: Runs, shared: Shared) -> events.Finished:
    began, settings = time.perf_counter(), run.direct.settings
    finished = calling.called(runs.schema, runs.values(run.row), runs.seeds[run.row], shared, run.until)
    results, _, curves = finished
    outputs = Outputs.of(runs.schema, settings, results, [Written()] * len(jax.tree.leaves(results)), bool(curves))
    stacked = jax.tree.map(lambda leaf: np.asarray(leaf)[None], finished)
    columns, diverged, arrays = outputs.tabulate(1, stacked, settings.steps, run.until)
    columns["_seconds"] = np.array([time.perf_counter() - began])
    folder, pruned, about = run.direct.name_at(run.until), run.until < settings.steps, of_direct_run(run.machine)
    return events.Finished(folder, identities, columns, diverged, pruned, arrays, about, run.machine.host_budget)
