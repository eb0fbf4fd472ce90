"""What a grid is written with."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxsweep.errors import require

Seeds = int | Sequence[int]


@dataclasses.dataclass(frozen=True)
class Uniform:
    """A random axis from `low` to `high`. A block's random axes are drawn together, `samples` times.

    An `int` field gets each whole number in that range equally often, both ends included.
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        finite = all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends)
        require(finite and self.low < self.high, f"{self} needs finite numbers with low < high.")

    def at(self, quantiles: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * quantiles

    def whole_ends(self) -> tuple[int, int]:
        first, last = math.ceil(self.low), math.floor(self.high)
        require(first <= last, f"{self} holds no whole number.")
        return first, last

    def whole_at(self, quantiles: np.ndarray) -> np.ndarray:
        """Each whole number gets the part of the range that rounds to it, and the ends get a full part."""
        first, last = self.whole_ends()
        return type(self)(first - 0.5, last + 0.5).at(quantiles).round().clip(first, last)


@dataclasses.dataclass(frozen=True)
class LogUniform(Uniform):
    """A random axis whose logarithm is uniform."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.low > 0, f"{self} needs low > 0.")

    def at(self, quantiles: np.ndarray) -> np.ndarray:
        return self.low * (self.high / self.low) ** quantiles


@dataclasses.dataclass(frozen=True)
class Tied:
    """A grid's entry that follows other fields. `entry` makes it from one run's values of the `sources`."""

    sources: tuple[str, ...]
    entry: Callable[[Mapping[str, Any]], Any]


@dataclasses.dataclass(frozen=True)
class Block:
    """A Cartesian product of axes. `seeds`, `samples` and `sample_seed` default to those of the sweep."""

    grid: Mapping[str, Any]
    name: str = ""
    seeds: Seeds | None = None
    samples: int | None = None
    sample_seed: int | None = None


Grid = Mapping[str, Any] | Block | Sequence[Mapping[str, Any] | Block]
