"""From jobs to the sweeps that they fuse into. Every mistake that can be found before any work is found here."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxsweep.api.experiment import Experiment, build
from jaxsweep.api.interpolation import field_at
from jaxsweep.cli.compose import Job
from jaxsweep.cli.references import SETTINGS
from jaxsweep.describe.axes import Block, Uniform
from jaxsweep.describe.fields import resolve
from jaxsweep.describe.grid import Runs, checked, expand
from jaxsweep.errors import require, unknown


@dataclasses.dataclass
class Planned:
    """One experiment under one set of settings, with the field overrides of each of its jobs.

    Attributes:
        ignored: Overrides that only the command's other experiments have a field for.
        followed: For each field that something other than a field names, where it does so.
    """

    experiment: Experiment
    settings: dict[str, Any]
    overrides: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    ignored: set[str] = dataclasses.field(default_factory=set)
    followed: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def blocks(self, scale: str) -> list[Block]:
        return self.experiment.blocks_at(scale, self.overrides, self.settings["seeds"], self.settings["samples"])

    def search(self) -> Any:
        search = self.settings["search"]
        require(not search or "_target_" in search, "Choose a search first: search=halving or search=optuna.")
        drawn_twice = search and "Optuna" in search["_target_"] and self.settings["samples"]
        require(not drawn_twice, "Optuna draws its own points: set search.trials, not samples.")
        return build(search, "search") if search else None

    def study(self) -> Any:
        return resolve(self.experiment.study, "study") if self.experiment.study else None

    def draws_its_own_points(self) -> bool:
        """Such a search is checked, and previewed, on one."""
        return hasattr(self.search(), "trials")

    def runs(self, scale: str) -> Runs:
        """Expands the grid, which checks every value."""
        schema, blocks = self.experiment.schema, self.blocks(scale)
        runs = expand(schema, blocks, samples=1 if self.draws_its_own_points() else None)
        for path, places in self.followed.items():
            name = field_at(path, schema)
            drawn = any(isinstance(block.grid.get(name or ""), Uniform) for block in blocks)
            for place in [place for place in places if not place.endswith(("title", "reduced"))]:
                require(
                    name is None or (len(runs.levels[name]) == 1 and not drawn),
                    f"{place} follows {name}, which has several values in this sweep. "
                    f"Give them as a multirun, -m {name}=a,b, and each gets a sweep of its own.",
                )
        return runs if self.search() else checked(runs)


def plan(jobs: Sequence[Job], read: Callable[[str], Mapping[str, Any]], given: Sequence[str]) -> list[Planned]:
    """`read` gives the config of an experiment by name, and `given` lists the keys on the command line."""
    planned: dict[str, Planned] = {}
    parts: dict[str, Mapping[str, Any]] = {}
    for job in jobs:
        configs = {job.name or "experiment": job.experiment}
        if "parts" in job.experiment:
            parts |= {name: read(name) for name in job.experiment["parts"] if name not in parts}
            configs = {name: dict(parts[name]) for name in job.experiment["parts"]}
        for name, config in configs.items():
            settings = job.settings
            if "_target_" in (settings["data"] or {}):  # An experiment's file that is in the global package.
                config, settings = config | {"data": settings["data"]}, settings | {"data": None}
            key = json.dumps([name, config, settings], sort_keys=True, default=str)
            if key not in planned:
                planned[key] = Planned(Experiment.from_config(name, config), settings, followed=job.followed)
            sweep, fields = planned[key], planned[key].experiment.schema.fields
            sweep.overrides.append({field: value for field, value in job.fields.items() if field in fields})
            sweep.ignored |= job.fields.keys() - fields.keys()

    sweeps = list(planned.values())
    known = dict.fromkeys(field for sweep in sweeps for field in sweep.experiment.schema.fields)
    for name in sorted({name for sweep in sweeps for name in sweep.ignored} - known.keys()):
        raise unknown("field", name, [*known, *SETTINGS])
    for name in known.keys() & set(given):
        require(
            name.split(".")[0] not in SETTINGS,
            f"{name} is both a setting and a field of this task. For the field, write fields.{name}=VALUE.",
        )
    return sweeps
