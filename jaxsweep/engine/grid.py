"""Grids, and their expansion to runs."""

import dataclasses
import math
import numbers
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxsweep.engine.fields import REQUIRED, Field, key_of, label
from jaxsweep.engine.schema import Schema
from jaxsweep.errors import ConfigError, require

MAX_RUNS = 5_000_000
Seeds = int | Sequence[int]


@dataclasses.dataclass(frozen=True)
class Uniform:
    """A random axis on [low, high). A block's random axes are drawn together, `samples` times."""

    low: float
    high: float

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        finite = all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends)
        require(finite and self.low < self.high, f"{self} needs finite numbers with low < high.")

    def at(self, quantiles: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * quantiles


@dataclasses.dataclass(frozen=True)
class LogUniform(Uniform):
    """A random axis whose logarithm is uniform."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.low > 0, f"{self} needs low > 0.")

    def at(self, quantiles: np.ndarray) -> np.ndarray:
        return self.low * (self.high / self.low) ** quantiles


@dataclasses.dataclass(frozen=True)
class Block:
    """A Cartesian product of axes. `seeds`, `samples` and `sample_seed` default to those of the sweep."""

    grid: Mapping[str, Any]
    name: str = ""
    seeds: Seeds | None = None
    samples: int | None = None
    sample_seed: int | None = None


Grid = Mapping[str, Any] | Block | Sequence[Mapping[str, Any] | Block]


@dataclasses.dataclass(frozen=True)
class Runs:
    """Distinct runs. Run `i` has the value `levels[name][codes[name][i]]` for each field."""

    schema: Schema
    levels: dict[str, list[Any]]
    codes: dict[str, np.ndarray]
    seeds: np.ndarray
    blocks: np.ndarray

    def __len__(self) -> int:
        return len(self.seeds)

    def take(self, rows: np.ndarray) -> "Runs":
        codes = {name: code[rows] for name, code in self.codes.items()}
        return Runs(self.schema, self.levels, codes, self.seeds[rows], self.blocks[rows])

    def values(self, row: int) -> dict[str, Any]:
        return {name: levels[self.codes[name][row]] for name, levels in self.levels.items()}

    def configurations(self) -> Iterator[dict[str, Any]]:
        for row in distinct(list(self.codes.values()), len(self))[0]:
            yield self.values(row)

    def labels(self, name: str) -> list[Any]:
        """A label for each level of a field. Distinct levels, such as two lambdas, get distinct labels."""
        if set(map(type, self.levels[name])) == {float}:
            return self.levels[name]
        labels = [label(level) for level in self.levels[name]]
        if len({type(text) for text in labels} - {type(None)}) > 1:
            labels = [text if text is None else str(text) for text in labels]
        seen: dict[Any, int] = {}
        for index, text in enumerate(labels):
            seen[text] = seen.get(text, 0) + 1
            if seen[text] > 1:
                labels[index] = f"{text} #{seen[text]}"
        return labels

    def columns(self) -> dict[str, Any]:
        """The fields, the seed and, if any block is named, the blocks, as columns of a table."""
        columns = {}
        for name, code in self.codes.items():
            labels = self.labels(name)
            numeric = all(issubclass(kind, int | float) for kind in set(map(type, labels)))
            columns[name] = np.array(labels, dtype=None if numeric else object)[code]
        columns["seed"] = self.seeds.astype(np.int64)
        return columns | ({"block": self.blocks} if self.blocks.any() else {})


def distinct(columns: Sequence[np.ndarray], length: int) -> tuple[np.ndarray, np.ndarray]:
    """For columns of codes: the first row of each distinct combination, and each row's combination."""
    combination = np.zeros(length, np.int64)
    for column in columns:
        if column.any():
            _, combination = np.unique(combination * (int(column.max()) + 1) + column, return_inverse=True)
    _, first = np.unique(combination, return_index=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[combination]


def as_blocks(grid: Grid | None) -> list[Block]:
    parts = [grid or {}] if grid is None or isinstance(grid, Mapping | Block) else grid
    valid = isinstance(parts, Sequence) and parts and all(isinstance(p, Mapping | Block) for p in parts)
    require(valid, "A grid is a dict from field names to values, or a non-empty list of such dicts.")
    return [part if isinstance(part, Block) else Block(part) for part in parts]


def flatten(grid: Mapping[str, Any], schema: Schema, prefix: str = "") -> dict[str, Any]:
    """`{"train": {"lr": ...}}` as `{"train.lr": ...}`, with every name checked."""
    flat: dict[str, Any] = {}
    for key, value in grid.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping) and value and name not in schema.fields:
            flat |= flatten(value, schema, f"{name}.")
        else:
            flat[schema.field(name).name] = value
    return flat


def seed_list(seeds: Seeds) -> np.ndarray:
    def whole(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool)

    listed: Any = range(seeds) if whole(seeds) else seeds  # type: ignore[arg-type]
    valid = isinstance(listed, list | tuple | range | np.ndarray) and len(listed[:1])
    require(valid, f"seeds must be a count of at least 1 or a list of seeds, not {seeds!r}.")
    _within_limit(len(listed[: MAX_RUNS + 1]), at_least=True)
    for seed in listed:
        if not (whole(seed) and 0 <= seed < 2**32):
            raise ConfigError(f"A seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return np.array(list(dict.fromkeys(listed)), np.uint32)


def _within_limit(runs: int, at_least: bool = False) -> None:
    require(
        runs <= MAX_RUNS,
        f"The grid has {'at least ' * at_least}{runs:,} runs, and the limit is {MAX_RUNS:,}. "
        "Split it, or sample it with random axes.",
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
            codes.append(self._codes.setdefault(key_of(value), len(self.values)))
            if codes[-1] == len(self.values):
                self.values.append(value)
        return np.array(codes, np.int32)


def _factors(block: Block, levels: dict[str, _Levels], schema: Schema) -> list[dict[str, np.ndarray]]:
    """A block as the factors of a product. Each holds the codes of fields that vary together."""
    grid = flatten(block.grid, schema)
    random = {name: axis for name, axis in grid.items() if isinstance(axis, Uniform)}
    factors = [{name: levels[name].codes(axis)} for name, axis in grid.items() if name not in random]
    for name, level in levels.items():
        if name not in grid:
            require(level.field.default is not REQUIRED, f"{name} has no default. Give it a value in the grid.")
            factors.append({name: level.number([level.field.coerce(level.field.default)])})
    if random:
        samples = block.samples or 0
        require(
            isinstance(samples, int) and samples > 0,
            f"{', '.join(random)}: a random axis needs a positive number of `samples`.",
        )
        _within_limit(samples, at_least=True)
        drawn = {}
        for name, axis in random.items():
            # A stream for each name: more samples, or another axis, leave the earlier draws as they were.
            generator = np.random.default_rng([block.sample_seed or 0, zlib.crc32(name.encode())])
            values, field = axis.at(generator.random(samples)), levels[name].field
            values = values.round() if field.kind == "int" else values
            drawn[name] = levels[name].number([field.coerce(value) for value in values.tolist()])
        factors.insert(0, drawn)
    return factors


def expand(
    schema: Schema, grid: Grid | None, seeds: Seeds = 1, samples: int | None = None, sample_seed: int = 0
) -> Runs:
    """The distinct runs of a grid, in the order of its blocks and axes, with the seed varying fastest."""
    levels = {name: _Levels(field) for name, field in schema.fields.items()}
    blocks, default_seeds = as_blocks(grid), seed_list(seeds)
    products = []
    for block in blocks:
        drawn_with = sample_seed if block.sample_seed is None else block.sample_seed
        block = dataclasses.replace(block, samples=block.samples or samples, sample_seed=drawn_with)
        block_seeds = default_seeds if block.seeds is None else seed_list(block.seeds)
        products.append([*_factors(block, levels, schema), {"seed": block_seeds}])
    shapes = [[len(next(iter(factor.values()))) for factor in factors] for factors in products]
    sizes = [math.prod(shape) for shape in shapes]
    _within_limit(sum(sizes))

    parts: dict[str, list[np.ndarray]] = {name: [] for name in [*levels, "seed"]}
    for factors, shape, size in zip(products, shapes, sizes, strict=True):
        inner = size
        for factor, length in zip(factors, shape, strict=True):
            inner //= length
            index = np.arange(size) // inner % length
            for name, code in factor.items():
                parts[name].append(code[index])
    codes = {name: np.concatenate(part) for name, part in parts.items()}
    first, run = distinct(list(codes.values()), sum(sizes))

    block_names = [block.name for block in blocks]
    names = np.full(len(first), "", object)
    for name in filter(None, dict.fromkeys(block_names)):
        members = np.unique(run[np.repeat([other == name for other in block_names], sizes)])
        names[members] = [f"{earlier}+{name}" if earlier else name for earlier in names[members]]
    codes = {name: code[first] for name, code in codes.items()}
    run_seeds = codes.pop("seed")
    runs = Runs(schema, {name: level.values for name, level in levels.items()}, codes, run_seeds, names)
    schema.check(runs.configurations())
    return runs
