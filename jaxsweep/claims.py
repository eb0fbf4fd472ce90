"""What a study states its claims with: `Claim`, the accepted ranges, and estimates that have 95% intervals."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxsweep.report.claims import Claim, Verdict, above, below, near
from jaxsweep.report.intervals import Estimate, estimate, largest, mean, median, proportion, ratio

__all__ = [
    "Claim",
    "Estimate",
    "Verdict",
    "above",
    "below",
    "estimate",
    "exactly",
    "largest",
    "mean",
    "median",
    "near",
    "over",
    "proportion",
    "ratio",
]
Measure = Callable[[pd.DataFrame], Estimate]


def exactly(value: Callable[[pd.DataFrame], Any]) -> Measure:
    """The measure of a value that has no sampling error, such as a closed form."""
    return lambda runs: Estimate.exact(value(runs))


def over(unit: str, value: Callable[[pd.DataFrame], Any]) -> Measure:
    """The measure that takes `value` of the runs of each `unit`, such as each seed, and then their mean."""
    return lambda runs: estimate([value(part) for _, part in runs.groupby(unit)])
