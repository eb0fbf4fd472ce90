"""Estimates with 95% intervals that keep their promise at the few seeds that a sweep has.

A bootstrap does not: with five seeds it covers the truth 84% of the time. Each function here takes independent
units along the last axis, and gives NaN ends where there are too few of them for an interval.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

TAIL = 0.025
Ends = tuple[Any, Any, Any]  # The value, and the low and the high end of its interval.


class Estimate(NamedTuple):
    """A value with its 95% interval, which is NaN where it could not be estimated."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def exact(cls, value: Any) -> "Estimate":
        return cls(float(value), float(value), float(value))

    def text(self, form: str = ".3g") -> str:
        """
        >>> Estimate(0.5, 0.25, 0.75).text(".0%")
        '50% [25%, 75%]'
        """
        if np.isnan(self.value):
            return "–"
        interval = f" [{self.low:{form}}, {self.high:{form}}]" if self.low < self.high else ""
        return f"{self.value:{form}}{interval}"


def students_t(freedom: int, tail: float) -> float:
    from scipy import special  # It takes a while to import.

    return special.stdtrit(freedom, 1 - tail)


def _alone(value: Any) -> Ends:
    return value, value * np.nan, value * np.nan


def mean(units: np.ndarray, tail: float = TAIL) -> Ends:
    """With Student's interval."""
    value, count = units.mean(-1), units.shape[-1]
    if count < 2:
        return _alone(value)
    margin = students_t(count - 1, tail) * units.std(-1, ddof=1) / np.sqrt(count)
    return value, value - margin, value + margin


def median(units: np.ndarray, tail: float = TAIL) -> Ends:
    """With the interval between two of the units, which holds for any distribution. It needs six of them."""
    from scipy import special

    ordered, count = np.sort(units, -1), units.shape[-1]
    outside = int((special.bdtr(np.arange(count), count, 0.5) <= tail).sum())
    value = np.median(ordered, -1)
    return (value, ordered[..., outside - 1], ordered[..., -outside]) if outside else _alone(value)


def interquartile_mean(units: np.ndarray, tail: float = TAIL) -> Ends:
    """With Tukey and McLaughlin's interval. That covers as little as 93.5%, so its tails are made a fifth thinner."""
    ordered, count = np.sort(units, -1), units.shape[-1]
    middle = ordered[..., count // 4 : count - count // 4]
    value, kept = middle.mean(-1), middle.shape[-1]
    if kept == count:
        return mean(units, tail)
    winsorised = ordered.clip(middle[..., :1], middle[..., -1:])
    margin = students_t(kept - 1, 0.8 * tail) * np.sqrt(winsorised.var(-1) * count / (kept * (kept - 1)))
    return value, value - margin, value + margin


def ratio(above: np.ndarray, below: np.ndarray, tail: float = TAIL) -> Ends:
    """That of two paired means, with Fieller's interval. There is none if the lower mean may be zero."""
    top, bottom, count = above.mean(), below.mean(), len(above)
    if count < 2:
        return _alone(top / bottom)
    spread = np.cov(above, below) / count * students_t(count - 1, tail) ** 2
    # The ratios r at which the mean of `above - r * below` may be zero lie between the roots of a r² - 2 b r + c.
    a, b, c = bottom**2 - spread[1, 1], top * bottom - spread[0, 1], top**2 - spread[0, 0]
    if a <= 0:
        return _alone(top / bottom)
    root = np.sqrt(max(0, b**2 - a * c))
    return top / bottom, (b - root) / a, (b + root) / a


def estimate(*samples: Any, statistic: Callable[..., Ends] = mean, tail: float = TAIL) -> Estimate:
    """One of the statistics above, of the units that are finite. Several samples are paired."""
    columns = np.array(samples, float)
    columns = columns[:, np.isfinite(columns).all(axis=0)]
    return Estimate(*map(float, statistic(*columns, tail=tail))) if columns.size else Estimate(np.nan)


def largest(samples: Sequence[Sequence[Any]], statistic: Callable[..., Ends]) -> Estimate:
    """The largest of several estimates. Any one of them may be high by luck, so they share the low end's tail."""
    usual = np.array([estimate(*each, statistic=statistic) for each in samples])
    lows = [estimate(*each, statistic=statistic, tail=TAIL / len(samples)).low for each in samples]
    if np.isnan(lows).any():
        return Estimate(float(usual[:, 0].max()))
    return Estimate(float(usual[:, 0].max()), max(lows), float(usual[:, 2].max()))


def proportion(flags: Any) -> Estimate:
    """The share of independent trials that are true, with Clopper and Pearson's interval."""
    from scipy import stats

    if not len(flags):
        return Estimate(np.nan)
    test = stats.binomtest(int(np.sum(flags)), len(flags))
    return Estimate(test.statistic, *test.proportion_ci(method="exact"))
