"""The programs of a packaged experiment as the engine would lay them out on an accelerator, without having one."""

import dataclasses
import tempfile
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsweep import Experiment, platforms
from jaxsweep.api.planning import Planner
from jaxsweep.compile import executables
from jaxsweep.compile.catalog import Catalog, configured
from jaxsweep.compile.inputs import Shared
from jaxsweep.describe.grid import expand
from jaxsweep.schedule import events, layout
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.machine import Machine

PAPERS = ("linear_theory", "high_dimensional", "duffing_gru", "linear_gaussian", "coverage", "representation")
EXPERIMENTS = (*PAPERS, "distractor", "logged_data")


class Laid(NamedTuple):
    """A program with its runs, and their layout."""

    assignment: Assignment
    layout: executables.Layout

    def traced(self, devices: Any) -> dict[str, Any]:
        """Its stages by name, for those devices."""
        program = self.assignment.program
        batch = dataclasses.replace(self.layout, devices=tuple(devices[: len(self.layout.devices)]))
        with configured(program.settings, jax.devices("cpu")[0]):
            return {stage.name: executables.traced(program, stage, batch) for stage in program.stages}


def _data(experiment):
    if experiment.data is None:
        return None
    x, a, noise = np.random.default_rng(0).normal(size=(3, 2000, 2))
    with tempfile.NamedTemporaryFile(suffix=".npz") as log:
        np.savez(log.name, x=x, a=a, next_x=0.8 * x + 0.2 * a + 0.5 * noise)
        return experiment.load_data({"path": log.name}).arrays


def programs(name, scale, platform, count, budget, done=None):
    """`done` collects the runs that are laid out, so that one which two experiments share counts once."""
    experiment, cpu, done = Experiment.named(name), jax.devices("cpu")[0], set() if done is None else done
    machine, shared = Machine(platform, (cpu,) * count, budget, budget), Shared(_data(experiment))
    with platforms.assumed(platform):
        runs = expand(experiment.schema, experiment.blocks_at(scale))
        members = Catalog(experiment.schema, shared, lambda settings: cpu, 2**30, "").look_up(runs)
        for _, member in members:
            if isinstance(member, Exception):
                raise member
        planner, missing, laid = Planner(lambda settings: machine, lasting=True), [], []
        for each in (wanted := planner.wanted(members, until=1)):
            own = [(each.member.name, identity) for identity in each.identities]
            missing.append(events.Missing.of(np.flatnonzero([run not in done for run in own])))
            done.update(own)
        for assignment in planner.assignments(wanted, missing, searching=False):
            with configured(assignment.program.settings, cpu):
                laid.append(Laid(assignment, layout.chosen(assignment, None)))
    return laid
