"""From jobs to the sweeps that they fuse into. Every mistake that can be found before any work is found here."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxsweep.api.experiment import Dataset, Experiment, build
from jaxsweep.api.interpolation import field_at
from jaxsweep.cli.compose import Job
from jaxsweep.cli.references import SETTINGS
from jaxsweep.describe.axes import Block, Uniform
from jaxsweep.describe.fields import resolve
from jaxsweep.describe.grid import Runs, checked, expand
from jaxsweep.describe.schema import data_key
from jaxsweep.errors import require, unknown
from jaxsweep.values import configs


@dataclasses.dataclass
class Planned:
    """One experiment under one set of settings, with the field overrides of each of its jobs.

    Attributes:
        ignored: Overrides that only the command's other experiments have a field for.
        followed: For each field that something other than a field names, where it does so.
        datasets: If its jobs differ in their data, the loader's config for each, by the key that a run picks it by.
    """

    experiment: Experiment
    settings: dict[str, Any]
    overrides: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    ignored: set[str] = dataclasses.field(default_factory=set)
    followed: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    datasets: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def load_data(self) -> Dataset:
        if not self.datasets:
            return self.experiment.load_data(self.settings["data"])
        loaded = {key: dataclasses.replace(self.experiment, data=own).load_data() for key, own in self.datasets.items()}
        summary = "\n".join(f"{key}: {each.summary}" for key, each in loaded.items() if each.summary)
        notes = {key: dict(each.notes) for key, each in loaded.items() if each.notes}
        return Dataset({key: each.arrays for key, each in loaded.items()}, notes, summary)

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
        blocks, schema = self.blocks(scale), self.experiment.schema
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
                planned[key].experiment.rows(
                    config.get("grid")
                )  # Its grid may give the configs that overrides lead into.
            sweep, schema = planned[key], planned[key].experiment.schema
            own = {
                field: value for field, value in job.fields.items() if field in schema.fields or schema.holder(field)
            }
            sweep.overrides.append(own)
            sweep.ignored |= job.fields.keys() - own.keys()

    sweeps = _with_data_as_axes(list(planned.values()))
    known = dict.fromkeys(field for sweep in sweeps for field in [*sweep.experiment.schema.fields, *sweep.overrides[0]])
    for name in sorted({name for sweep in sweeps for name in sweep.ignored} - known.keys()):
        raise unknown("field", name, [*known, *SETTINGS])
    for name in known.keys() & set(given):
        require(
            name.split(".")[0] not in SETTINGS or name.startswith("data."),
            f"{name} is both a setting and a field of this task. For the field, write fields.{name}=VALUE.",
        )
    return sweeps


def _with_data_as_axes(sweeps: Sequence[Planned]) -> list[Planned]:
    """Sweeps that differ only in their data become one, with a column for each argument of the loader that varies.

    A study's report is about one data set, so there each keeps its own, with those values in its title.
    """
    alike: dict[str, list[Planned]] = {}
    for sweep in sweeps:
        written = {field.name: getattr(sweep.experiment, field.name) for field in dataclasses.fields(Experiment)}
        rest = [written | {"data": None}, sweep.settings | {"data": None}]
        alike.setdefault(json.dumps(rest, sort_keys=True, default=str), []).append(sweep)
    return [each for group in alike.values() for each in (_joined(group) if len(group) > 1 else group)]


def _joined(sweeps: Sequence[Planned]) -> list[Planned]:
    loaders = [sweep.experiment.data_config(sweep.settings["data"]) for sweep in sweeps]
    leaves = [
        {name: part for name, part in configs.parts(each, "data.") if not isinstance(part, dict)} for each in loaders
    ]
    names = dict.fromkeys(name for each in leaves for name in each)
    varying = [name for name in names if any(each.get(name) != leaves[0].get(name) for each in leaves)]
    columns = [{name: each.get(name) for name in varying} for each in leaves]
    first = sweeps[0]
    follows_a_field = any(first.followed.values())  # Then that field tells the sweeps apart, and each needs one value.
    if first.experiment.study or follows_a_field or first.experiment.schema.fields.keys() & varying:
        for sweep, own in zip(sweeps, columns, strict=True):
            values = ", ".join(f"{name}={value}" for name, value in own.items())
            title = f"{sweep.experiment.title or sweep.experiment.name}, {values}"
            sweep.experiment = dataclasses.replace(sweep.experiment, title=title)
        return list(sweeps)
    first.experiment.schema.choose_data_by(varying)
    overrides = [
        pin | {name: [value] for name, value in own.items()}
        for sweep, own in zip(sweeps, columns, strict=True)
        for pin in sweep.overrides
    ]
    datasets = {data_key(list(own.values())): loader for own, loader in zip(columns, loaders, strict=True)}
    return [dataclasses.replace(first, overrides=overrides, datasets=datasets)]
