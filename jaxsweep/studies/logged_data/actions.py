"""A log's actions as controls: each one a continuous amount, or a choice among a few."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from jaxsweep.errors import require, require_flag
from jaxsweep.studies.logged_data.reading.log import Log

MOST_VALUES = 20  # A column with no more distinct values is a choice.
_MOST_CHOICES, _FIRST_ROWS = 200, 2000


class Control(NamedTuple):
    """For a choice, `values` holds each step's place in `choices`."""

    name: str
    values: np.ndarray
    choices: Sequence[str] = ()

    @property
    def width(self) -> int:
        return len(self.choices) - 1 if self.choices else 1

    @property
    def variance(self) -> float:
        return float(self.values.var(dtype=float)) if np.ptp(self.values) else 0.0

    def counts(self) -> dict[str, int]:
        return dict(zip(self.choices, np.bincount(self.values, minlength=len(self.choices)).tolist(), strict=True))

    def encoded(self, rows: Any) -> np.ndarray:
        """A choice has an indicator for each value but the first, which the others imply."""
        values = self.values[rows, None]
        return values == np.arange(1, len(self.choices)) if self.choices else values

    def reference(self) -> np.ndarray:
        """The covariance under full exploration: an amount's own variance, or that of a uniform choice."""
        if self.choices:
            return np.eye(self.width) / len(self.choices) - 1 / len(self.choices) ** 2
        return np.array([[self.variance or 1.0]])


def _distinct(values: np.ndarray, most: int) -> np.ndarray | None:
    if len(np.unique(values[:_FIRST_ROWS])) > most:
        return None
    found = np.unique(values)
    return found if len(found) <= most else None


def _one_hot(a: np.ndarray) -> int:
    """How many of the first columns have two values each, and the higher in exactly one of them at every step."""
    count = np.zeros(len(a), int)
    for width, column in enumerate(a.T, 1):
        found = _distinct(column, 2)
        if found is None:
            break
        count += column > found[0]
        if (count == 1).all():
            return width
    return 0


def _control(name: str, values: np.ndarray, declared: Sequence[Any], discrete: bool | None) -> Control:
    if declared and isinstance(declared[0], str):
        choices, places = declared, values.astype(int)
    elif discrete is False:
        return Control(name, values)
    else:
        found = np.array(declared) if declared else _distinct(values, len(values) if discrete else MOST_VALUES)
        if found is None:
            return Control(name, values)
        choices, places = [f"{value:g}" for value in found], np.searchsorted(found, values)
    require(len(choices) <= _MOST_CHOICES, f"'{name}' has {len(choices):,} choices, and the most is {_MOST_CHOICES}.")
    return Control(name, places, [f"{name}={choice}" for choice in choices] if len(choices) > 1 else ())


def _controls(log: Log, discrete: bool | None) -> Iterator[Control]:
    names, column = log.columns["actions"], 0
    while column < len(names):
        may_be_one_hot = discrete is not False and not log.choices[column]
        if may_be_one_hot and (width := _one_hot(log.a[:, column:])):
            group, choices = log.a[:, column : column + width], names[column : column + width]
            yield Control(f"{choices[0]} to {choices[-1]}", (group > group.min(0)).argmax(1), choices)
            column += width
        else:
            yield _control(names[column], log.a[:, column], log.choices[column], discrete)
            column += 1


@dataclasses.dataclass(frozen=True)
class Actions:
    controls: list[Control]

    @classmethod
    def of(cls, log: Log, discrete: bool | None = None) -> "Actions":
        if discrete is not None:
            require_flag(discrete, "The setting 'discrete'")
        return cls(list(_controls(log, discrete)))

    def encoded(self, rows: Any = slice(None), dtype: Any = float) -> np.ndarray:
        return np.concatenate([control.encoded(rows) for control in self.controls], axis=1, dtype=dtype)

    @functools.cached_property
    def whitening(self) -> np.ndarray:
        """The matrix that gives fully explored, encoded actions the covariance I. It mixes no two controls."""
        roots = (np.linalg.cholesky(control.reference()) for control in self.controls)
        return scipy.linalg.block_diag(*(np.linalg.inv(root).T for root in roots))

    def split(self, entries: np.ndarray) -> Iterator[tuple[Control, np.ndarray]]:
        """Each control with its part of an encoded vector."""
        ends = np.cumsum([control.width for control in self.controls])
        return zip(self.controls, np.split(entries, ends[:-1]), strict=True)
