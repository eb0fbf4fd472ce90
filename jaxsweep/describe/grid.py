"""The expansion of a grid to runs."""

import dataclasses
import functools
import graphlib
import math
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxsweep.describe import rows as table_rows
from jaxsweep.describe.axes import Block, Grid, Seeds, Tied, Uniform
from jaxsweep.describe.fields import Field
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import ConfigError, is_whole, require, require_count
from jaxsweep.values import blocks as block_names
from jaxsweep.values import configs, labels, rounding
from jaxsweep.values.libraries import is_data_frame

MAX_RUNS = 5_000_000
Codes = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Runs:
    """Distinct runs. Run `i` has the value `levels[name][codes[name][i]]` for each field.

    It is in the blocks that `block_sets[blocks[i]]` names.
    """

    schema: Schema
    levels: dict[str, list[Any]]
    codes: Codes
    seeds: np.ndarray
    block_sets: list[block_names.Names]
    blocks: np.ndarray

    def __len__(self) -> int:
        return len(self.seeds)

    def take(self, rows: np.ndarray) -> "Runs":
        codes = {name: code[rows] for name, code in self.codes.items()}
        return dataclasses.replace(self, codes=codes, seeds=self.seeds[rows], blocks=self.blocks[rows])

    def values(self, row: int) -> dict[str, Any]:
        return {name: levels[self.codes[name][row]] for name, levels in self.levels.items()}

    def configurations(self) -> tuple[np.ndarray, np.ndarray]:
        """The first run of each configuration, and each run's configuration."""
        return distinct(list(self.codes.values()), len(self))

    @functools.cached_property
    def refusals(self) -> dict[int, str]:
        """The configurations that the task's `check` refuses, each with the reason and its swept values."""
        found = {}
        swept = [name for name, levels in self.levels.items() if len(levels) > 1]
        for configuration, row in enumerate(self.configurations()[0] if self.schema.has_checks else ()):
            values = self.values(row)
            if reason := self.schema.refusal(values):
                unsaid = [f"{name}={labels.label(values[name])}" for name in swept if f"{name}=" not in reason]
                found[configuration] = f"{reason} (with {', '.join(unsaid)})" if unsaid else reason
        return found

    def labels(self, name: str) -> list[Any]:
        return labels.of_levels(self.levels[name])

    def behind_labels(self) -> dict[str, dict[str, Any]]:
        """For each field whose labels are text, the value that each stands for."""
        texts = [name for name, levels in self.levels.items() if set(map(type, levels)) - {int, float}]
        return {name: dict(zip(self.labels(name), self.levels[name], strict=True)) for name in texts}

    def columns(self) -> dict[str, Any]:
        """The fields, the seed and, if any block is named, the blocks, as columns of a table."""
        columns = {}
        for name in self.schema.fields:
            names, code = self.labels(name), self.codes[name]
            numeric = all(issubclass(kind, int | float) for kind in set(map(type, names)))
            columns[name] = np.array(names, dtype=None if numeric else object)[code]
        columns["seed"] = self.seeds.astype(np.int64)
        return columns | block_names.columns(self.block_sets, self.blocks)


def distinct(columns: Sequence[np.ndarray], length: int) -> tuple[np.ndarray, np.ndarray]:
    """For columns of codes: the first row of each distinct combination, and each row's combination."""
    combination = np.zeros(length, np.int64)
    for column in columns:
        if column.any():
            _, combination = np.unique(combination * (int(column.max()) + 1) + column, return_inverse=True)
    _, first = np.unique(combination, return_index=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[combination]


def as_blocks(grid: Grid | None, schema: Schema) -> list[Block]:
    """With flat grids."""
    if is_data_frame(grid):
        grid = table_rows.of_frame(grid, schema)
    parts = [grid or {}] if grid is None or isinstance(grid, Mapping | Block) else grid
    valid = isinstance(parts, Sequence) and parts and all(isinstance(p, Mapping | Block) for p in parts)
    require(valid, "A grid is a dict from field names to values, or a non-empty list of such dicts.")
    blocks = [part if isinstance(part, Block) else Block(table_rows.of_mapping(part, schema)) for part in parts]
    return [dataclasses.replace(block, grid=flatten(block.grid, schema)) for block in blocks]


def _own_parts(schema: Schema) -> dict[str, Tied]:
    """Where a block does not name a part of a config, each run has that of its own config."""

    def tie(name: str, holder: str) -> Tied:
        prefix = f"{holder}."
        return Tied((holder,), lambda values: [configs.part(values[holder], name.removeprefix(prefix), prefix)])

    return {name: tie(name, holder) for name, holder in schema.parts.items()}


def flatten(grid: Mapping[str, Any], schema: Schema, prefix: str = "") -> dict[str, Any]:
    """`{"train": {"lr": ...}}` as `{"train.lr": ...}`, with every name checked."""
    flat: dict[str, Any] = {}
    schema.note_configs({f"{prefix}{key}": value for key, value in grid.items()})
    for key, value in grid.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping) and value and name not in schema.fields:
            entries = flatten(value, schema, f"{name}.")
        else:
            entries = {schema.field(name).name: value}
        for twice in sorted(entries.keys() & flat.keys()):
            raise ConfigError(f"{twice} stands twice in one grid. Give it once.")
        flat |= entries
    return flat


def seed_list(seeds: Seeds) -> np.ndarray:
    listed: Any = range(seeds) if is_whole(seeds) else seeds  # type: ignore[arg-type]
    valid = isinstance(listed, list | tuple | range | np.ndarray) and len(listed[:1])
    require(valid, f"seeds must be a count of at least 1 or a list of seeds, not {seeds!r}.")
    _within_limit(len(listed[: MAX_RUNS + 1]), at_least=True)
    for seed in listed:
        if not (is_whole(seed) and 0 <= seed < 2**32):
            raise ConfigError(f"A seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return np.array(list(dict.fromkeys(listed)), np.uint32)


def _within_limit(runs: int, at_least: bool = False) -> None:
    count = f"at least {runs:,}" if at_least else f"{runs:,}"
    require(
        runs <= MAX_RUNS,
        f"The grid has {count} runs, and the limit is {MAX_RUNS:,}. Split it, or sample it with random axes.",
    )


class _Levels:
    """Numbers the distinct values of one field across all blocks."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.values: list[Any] = []
        self._codes: dict[Hashable, int] = {}

    def codes(self, given: Any) -> np.ndarray:
        if isinstance(given, range) or (isinstance(given, np.ndarray) and given.ndim):
            _within_limit(len(given[: MAX_RUNS + 1]), at_least=True)
        return self.number(self.field.axis(given))

    def number(self, values: list[Any]) -> np.ndarray:
        codes = []
        for value in values:
            codes.append(self._codes.setdefault(labels.key_of(value), len(self.values)))
            if codes[-1] == len(self.values):
                self.values.append(value)
        return np.array(codes, np.int32)

    def settled(self) -> tuple[list[Any], np.ndarray]:
        """The values once all are known, with one spelling for each number, and the new code of each old one."""
        values = np.fromiter(self.values, object, len(self.values))
        kinds = set(map(type, self.values))
        if float not in kinds or self.field.kind == "option":
            return self.values, np.arange(len(values))
        # Without an annotation, whole numbers among floats are floats too.
        numbers = np.array([type(v) is float or (type(v) is int and abs(v) <= 2**53) for v in self.values])
        unified = rounding.unified(values[numbers].astype(float))
        values[numbers] = unified.tolist()
        same = np.arange(len(values)) + len(values)
        same[numbers] = np.unique(unified, return_inverse=True)[1]
        first, codes = distinct([same], len(same))
        return values[first].tolist(), codes


def _drawn(block: Block, random: Mapping[str, Uniform], levels: Mapping[str, _Levels]) -> Codes:
    samples = block.samples or 0
    require(
        is_whole(samples) and samples > 0,
        f"{', '.join(random)}: a random axis needs a positive number of `samples`.",
    )
    _within_limit(samples, at_least=True)
    drawn = {}
    for name, axis in random.items():
        # A stream for each name: more samples, or another axis, leave the earlier draws as they were.
        quantiles = np.random.default_rng([block.sample_seed or 0, zlib.crc32(name.encode())]).random(samples)
        field = levels[name].field
        values = axis.whole_at(quantiles) if field.kind == "int" else axis.at(quantiles)
        drawn[name] = levels[name].number([field.coerce(value) for value in values.tolist()])
    return drawn


def _factors(block: Block, levels: Mapping[str, _Levels]) -> list[Codes]:
    """A block as the factors of a product, without its tied fields. Each factor's fields vary together."""
    random = {name: axis for name, axis in block.grid.items() if isinstance(axis, Uniform)}
    factors = [_drawn(block, random, levels)] if random else []
    for name, axis in block.grid.items():
        if not isinstance(axis, Uniform | Tied):
            factors.append({name: levels[name].codes(axis)})
    for name, level in levels.items():
        if name not in block.grid:
            factors.append({name: level.number([level.field.first()])})
    return factors


def _size(factors: Sequence[Codes]) -> int:
    return math.prod(len(next(iter(factor.values()))) for factor in factors)


def _product(factors: Sequence[Codes]) -> Codes:
    size = inner = _size(factors)
    codes: Codes = {}
    for factor in factors:
        length = _size([factor])
        inner //= length
        index = np.arange(size) // inner % length
        codes |= {name: code[index] for name, code in factor.items()}
    return codes


def _with_ties(codes: Codes, grid: Mapping[str, Any], levels: Mapping[str, _Levels]) -> Codes:
    """Adds the tied fields to a block's runs. One whose entry turns out to be an axis multiplies them."""
    ties = {name: tie for name, tie in grid.items() if isinstance(tie, Tied)}
    try:
        order = list(graphlib.TopologicalSorter({name: tie.sources for name, tie in ties.items()}).static_order())
    except graphlib.CycleError as error:
        raise ConfigError(f"These fields follow each other in a circle: {' → '.join(error.args[1])}.") from error
    for name in filter(ties.__contains__, order):
        tie, length = ties[name], len(codes["seed"])
        first, combination = distinct([codes[source] for source in tie.sources], length)
        axes = []
        for row in first:
            entry = tie.entry({source: levels[source].values[codes[source][row]] for source in tie.sources})
            require(not isinstance(entry, Uniform), f"{name}: the ends of a random axis cannot follow a swept field.")
            axes.append(levels[name].codes(entry))
        sizes = np.array([len(axis) for axis in axes])
        repeats = sizes[combination]
        _within_limit(int(repeats.sum()), at_least=True)
        rows = np.repeat(np.arange(length), repeats)
        place_in_axis = np.arange(len(rows)) - (repeats.cumsum() - repeats)[rows]
        start_of_axis = (sizes.cumsum() - sizes)[combination[rows]]
        codes = {field: code[rows] for field, code in codes.items()}
        codes[name] = np.concatenate(axes)[start_of_axis + place_in_axis]
    return codes


def expand(
    schema: Schema,
    grid: Grid | Runs | None,
    seeds: Seeds = 1,
    samples: int | None = None,
    *,
    among: Mapping[str, Sequence[Any]] | None = None,
) -> Runs:
    """The distinct runs of a grid, in the order of its blocks and axes, with the seed varying fastest.

    `among` lists values that a search may reach, so that a label is the same in each of its batches.
    """
    if isinstance(grid, Runs):
        return grid
    given = as_blocks(grid, schema)
    levels = {name: _Levels(field) for name, field in schema.fields.items()}
    for name, values in (among or {}).items():
        levels[name].number(list(values))
    default_seeds = seed_list(seeds)
    blocks, products = [], []
    for block in given:
        require(isinstance(block.name, str), f"A block's name must be text, not {block.name!r}.")
        require_count(block.sample_seed or 0, "sample_seed", least=0)
        own_samples = samples if block.samples is None else block.samples
        parts_left = {name: tie for name, tie in _own_parts(schema).items() if name not in block.grid}
        blocks.append(dataclasses.replace(block, grid={**block.grid, **parts_left}, samples=own_samples))
        own_seeds = default_seeds if block.seeds is None else seed_list(block.seeds)
        products.append([*_factors(blocks[-1], levels), {"seed": own_seeds}])
    _within_limit(sum(map(_size, products)))
    parts = [_with_ties(_product(factors), block.grid, levels) for factors, block in zip(products, blocks, strict=True)]
    sizes = [len(part["seed"]) for part in parts]
    _within_limit(sum(sizes))

    settled = {name: level.settled() for name, level in levels.items()}
    codes = {name: new[np.concatenate([part[name] for part in parts])] for name, (_, new) in settled.items()}
    run_seeds = np.concatenate([part["seed"] for part in parts])
    first, run = distinct([*codes.values(), run_seeds], len(run_seeds))
    names, name_of_block = np.unique([block.name for block in blocks], return_inverse=True)
    sets = [frozenset({name} - {""}) for name in names.tolist()]
    return Runs(
        schema,
        {name: values for name, (values, _) in settled.items()},
        {name: code[first] for name, code in codes.items()},
        run_seeds[first],
        *block_names.united(sets, np.repeat(name_of_block, sizes), run),
    )


def checked(runs: Runs) -> Runs:
    """Refuses the runs unless the task's `check` accepts all of them."""
    for reason in runs.refusals.values():
        raise ConfigError(reason)
    return runs
