"""An experiment: a task with its grid at each scale, as a YAML file describes it."""

import dataclasses
import functools
import importlib.resources
import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import OmegaConf

from jaxsweep import platforms
from jaxsweep.api.interpolation import tie
from jaxsweep.describe.axes import Block, LogUniform, Seeds, Tied, Uniform
from jaxsweep.describe.fields import resolve
from jaxsweep.describe.grid import flatten
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.schedule.machine import use_every_core

if TYPE_CHECKING:
    from jaxsweep.read.results import Results

SCALES = ("paper", "laptop", "smoke")
Overrides = Mapping[str, Any] | Sequence[Mapping[str, Any]]
# Each kind of axis in YAML, with what it takes.
_AXES: dict[str, tuple[Any, str]] = {
    "uniform": (Uniform, "[low, high]"),
    "log_uniform": (LogUniform, "[low, high]"),
    "linspace": (lambda first, last, count: np.linspace(first, last, count), "[first, last, count]"),
    "geomspace": (lambda first, last, count: np.geomspace(first, last, count), "[first, last, count]"),
    "logspace": (lambda first, last, count: np.logspace(first, last, count), "[first exponent, last exponent, count]"),
    "range": (range, "[start, stop] or [start, stop, step], in whole numbers"),
}


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a data loader may return in place of bare arrays.

    Attributes:
        notes: JSON values that are kept with the sweep, as `results.notes["data"]`.
        summary: Text to show before training starts.
    """

    arrays: Any
    notes: Mapping[str, Any]
    summary: str = ""


def _section(given: Any, name: str, keys: Sequence[str] | None = None) -> Mapping[str, Any]:
    require(isinstance(given, Mapping | None), f"{name} must be a mapping of names to values, not {given!r}.")
    for key in given or {}:
        if keys is not None and key not in keys:
            raise unknown(f"key of {name}", key, keys)
    return given or {}


def build(config: Any, name: str) -> Any:
    """The value of a config in which a mapping with a `_target_` stands for a call, as in Hydra."""
    if not (isinstance(config, Mapping) and "_target_" in config):
        return config
    target = resolve(config["_target_"], name)
    arguments = {key: build(value, f"{name}.{key}") for key, value in config.items() if key != "_target_"}
    parameters = inspect.signature(target).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        _section(arguments, name, list(parameters))
        for key, parameter in parameters.items():
            required = parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            require(key in arguments or not required, f"Give a value for {name}.{key}.")
    return target(**arguments)


def _with_axes(value: Any) -> Any:
    """Turns `{log_uniform: [a, b]}` and the like into axes."""
    if not isinstance(value, Mapping):
        return value
    if len(value) == 1 and (kind := next(iter(value))) in _AXES:
        try:
            return _AXES[kind][0](*value[kind])
        except ConfigError:
            raise
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{kind} takes {_AXES[kind][1]}, not {value[kind]!r}.") from error
    return {key: _with_axes(item) for key, item in value.items()}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The keys of an experiment's YAML file. docs/command-line.md describes them."""

    name: str
    task: Any
    title: str = ""
    study: str = ""
    grid: Any = None
    seeds: Seeds = 1
    samples: int | None = None
    blocks: Any = None
    scales: Any = None
    data: Any = None
    over: Any = None
    goal: Any = None
    reference: Any = None

    @classmethod
    def from_config(cls, name: str, config: Mapping[str, Any]) -> "Experiment":
        _section(config, f"experiment {name}", [field.name for field in dataclasses.fields(cls)][1:])
        require(
            "task" in config,
            f"The experiment {name} needs a `task`: the import path of a function or a Task.",
        )
        return cls(name, **config)

    @classmethod
    def named(cls, name: str) -> "Experiment":
        """One of the experiments that come with jaxsweep."""
        folder = importlib.resources.files("jaxsweep") / "conf" / "experiment"
        names = sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())
        if name not in names:
            raise unknown("experiment", name, names)
        config: Any = OmegaConf.to_container(OmegaConf.create((folder / f"{name}.yaml").read_text("utf-8")))
        require("parts" not in config, f"{name} is a list of experiments. Name one: {config.get('parts')}.")
        return cls.from_config(name, config)

    @functools.cached_property
    def built_task(self) -> Any:
        return resolve(self.task, "task") if isinstance(self.task, str) else build(self.task, "task")

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema(self.built_task)

    def _scale(self, scale: str) -> Mapping[str, Any]:
        if scale not in SCALES:
            raise unknown("scale", scale, ["auto", *SCALES])
        scales = _section(self.scales, "scales", SCALES)
        return _section(scales.get(scale), f"scales.{scale}", ["reduced", "grid", "seeds", "samples", "blocks"])

    def flat(self, grid: Any) -> dict[str, Any]:
        entries = flatten(_section(grid, "A grid"), self.schema)
        return {name: tie(entry, name, self.schema, _with_axes) for name, entry in entries.items()}

    def rows(self, grid: Any) -> list[dict[str, Any]]:
        """A grid as flat alternatives: a list has one for each row, and `zip` one for each place in its lists."""
        if isinstance(grid, list):
            require(grid, "A grid that is a list needs at least one row.")
            return [row for each in grid for row in self.rows(each)]
        entries = dict(_section(grid, "A grid"))
        if "zip" not in entries or "zip" in self.schema.fields:
            return [self.flat(entries)]
        zipped, others = self.flat(entries.pop("zip")), self.flat(entries)
        for twice in sorted(zipped.keys() & others.keys()):
            raise ConfigError(f"{twice} stands twice in one grid. Give it once.")
        lengths = {
            name: len(axis) if isinstance(axis, list | range | np.ndarray) else 0 for name, axis in zipped.items()
        }
        require(
            len(set(lengths.values())) == 1 and all(lengths.values()),
            f"zip needs lists of one length, and has {', '.join(f'{n} of {name}' for name, n in lengths.items())}.",
        )
        columns = zip(*zipped.values(), strict=True)
        return [others | {name: [value] for name, value in zip(zipped, row, strict=True)} for row in columns]

    def _with_fixed_ties(self, grid: dict[str, Any]) -> dict[str, Any]:
        """Resolves the entries that follow only fields with one value. Those may be the ends of a random axis."""

        def values_of(name: str) -> list[Any]:
            field = self.schema.fields[name]
            if name not in grid:
                return [field.first()]
            return [] if isinstance(grid[name], Tied | Uniform) else field.axis(grid[name])

        for name, entry in grid.items():
            if isinstance(entry, Tied):
                sources = {source: values_of(source) for source in entry.sources}
                if all(len(values) == 1 for values in sources.values()):
                    fixed = entry.entry({source: values[0] for source, values in sources.items()})
                    return self._with_fixed_ties(grid | {name: fixed})
        return grid

    def blocks_at(
        self, scale: str, overrides: Overrides = (), seeds: Seeds | None = None, samples: int | None = None
    ) -> list[Block]:
        """The grid. A block's values beat the common ones, a scale's beat those, and overrides beat all."""
        scaled, blocks = self._scale(scale), _section(self.blocks, "blocks") or {"": None}
        scaled_blocks = _section(scaled.get("blocks"), f"scales.{scale}.blocks", list(blocks))
        pins = [overrides] if isinstance(overrides, Mapping) else overrides or [{}]
        found = []
        for name in blocks:
            own = [
                _section(part.get(name), f"block {name}", ["grid", "seeds", "samples"])
                for part in (blocks, scaled_blocks)
            ]
            layers = [vars(self), own[0], scaled, own[1], {"seeds": seeds, "samples": samples}]
            counts = {key: layer[key] for layer in layers for key in ("seeds", "samples") if layer.get(key) is not None}
            counts = {key: _with_axes(count) for key, count in counts.items()}
            for rows in itertools.product(*(self.rows(layer.get("grid")) for layer in layers), map(self.flat, pins)):
                grid = {field: axis for row in rows for field, axis in row.items()}
                found.append(Block(self._with_fixed_ties(grid), str(name), **counts))
        return found

    def notes(self, scale: str) -> dict[str, Any]:
        """What a report needs to know of the experiment."""
        reduced = self._scale(scale).get("reduced")
        if reduced:
            note = f"{scale.capitalize()} scale: {reduced} For full size, add scale=paper."
        elif self._scale("laptop"):
            note = f"{scale.capitalize()} scale: nothing is reduced. For minutes on a CPU, add scale=laptop."
        else:
            note = f"{scale.capitalize()} scale: nothing is reduced."
        notes = {"title": str(self.title), "study": self.study, "scale_note": note}
        return notes | {"experiment": self.name, "scale": scale if self.scales else None}

    def data_config(self, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
        require(self.data or not overrides, f"The experiment {self.name} loads no data, so it takes no `data.*`.")
        config = {"_target_": self.data} if isinstance(self.data, str) else _section(self.data, "data")
        require(not config or "_target_" in config, "data needs a `_target_`: the import path of its loader.")
        return {**config, **(overrides or {})}

    def load_data(self, overrides: Mapping[str, Any] | None = None) -> Dataset:
        loaded = build(self.data_config(overrides) or None, "data")
        return loaded if isinstance(loaded, Dataset) else Dataset(loaded, {})

    def run(
        self,
        overrides: Overrides = (),
        *,
        scale: str = "auto",
        seeds: Seeds | None = None,
        samples: int | None = None,
        data: Mapping[str, Any] | Dataset | None = None,
        notes: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "Results":
        """Runs it as the command line does. `data` is the loader's arguments; `options` go to `sweep`."""
        scale, own = choose_scale(scale), dataclasses.replace(self)  # Its schema takes in the overrides' names.
        blocks = own.blocks_at(scale, overrides, seeds, samples)
        dataset = data if isinstance(data, Dataset) else self.load_data(data)
        return own.sweep(blocks, scale, dataset, notes or {}, **options)

    def sweep(self, grid: Any, scale: str, dataset: Dataset, notes: Mapping[str, Any], **options: Any) -> "Results":
        """The last step of `run`, for a caller that has made the grid and loaded the data."""
        from jaxsweep.api.sweep import sweep  # With pandas, which a mistyped field need not wait for.

        notes = self.notes(scale) | {"data": dict(dataset.notes)} | dict(notes)
        said = {key: value for key, value in options.items() if value is not None}
        options = {"over": self.over, "goal": self.goal, "reference": self.reference} | said
        return sweep(self.schema, grid, name=self.name, data=dataset.arrays, notes=notes, **options)


def choose_scale(scale: str) -> str:
    """`auto` is `paper` on a GPU or TPU, and `laptop` elsewhere."""
    use_every_core()
    return platforms.current().scale if scale == "auto" else scale
