"""Aggregates over seeds. Configurations share a seed's draws, so the seed is the unit that is resampled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Statistic = Callable[..., Any]
_RESAMPLES, _LEAST_RESAMPLES, _DRAWS = 2000, 400, 20_000_000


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


def interquartile_mean(values: np.ndarray, axis: int) -> np.ndarray:
    from scipy import stats

    return stats.trim_mean(values, 0.25, axis=axis)


STATISTICS: dict[str, Statistic] = {"mean": np.mean, "median": np.median, "iqm": interquartile_mean}


def _bootstrap(samples: Sequence[np.ndarray], statistic: Statistic) -> tuple[Any, Any, Any]:
    """The statistic and its percentile interval along the last axis of paired samples."""
    from scipy import stats  # It takes most of a second to import.

    value = statistic(*samples, axis=-1)
    if samples[0].shape[-1] < 2:
        return value, value * np.nan, value * np.nan
    size = samples[0].size
    resampled = stats.bootstrap(
        samples,
        statistic,
        n_resamples=int(np.clip(_DRAWS // size, _LEAST_RESAMPLES, _RESAMPLES)),
        batch=max(1, 2_000_000 // size),
        vectorized=True,
        paired=True,
        axis=-1,
        method="percentile",
        rng=0,
    )
    return value, *resampled.confidence_interval


def estimate(*samples: Any, statistic: Statistic = np.mean) -> Estimate:
    """A statistic of independent units, with a bootstrap interval. Several samples are paired."""
    columns = np.array(samples, float)
    columns = columns[:, np.isfinite(columns).all(axis=0)]
    return Estimate(*map(float, _bootstrap(list(columns), statistic))) if columns.size else Estimate(np.nan)


def proportion(flags: Any) -> Estimate:
    """The share of independent trials that are true, with Wilson's interval."""
    from scipy import stats

    if not len(flags):
        return Estimate(np.nan)
    test = stats.binomtest(int(np.sum(flags)), len(flags))
    return Estimate(test.statistic, *test.proportion_ci(method="wilson"))


def group_numbers(table: pd.DataFrame, by: Sequence[str]) -> np.ndarray:
    """Numbers the rows' combinations of `by` in order of appearance. A missing value is a value too."""
    if not by:
        return np.zeros(len(table), int)
    return table.groupby(list(by), sort=False, dropna=False).ngroup().to_numpy()


def beside(fields: pd.DataFrame, computed: pd.DataFrame) -> pd.DataFrame:
    """Joins computed columns to a user's fields. A field that has the name of one is renamed."""
    return fields.rename(columns={name: f"{name} (field)" for name in computed}).join(computed)


def _by_seed(table: pd.DataFrame, by: Sequence[str], metric: str) -> tuple[pd.DataFrame, pd.Series]:
    """A row for each group with its counts, and the metric's mean in each group and seed."""
    group = group_numbers(table, by)
    values = table[metric].to_numpy(float, na_value=np.nan)
    usable = (table["status"] == "ok").to_numpy() & np.isfinite(values)
    means = pd.Series(values[usable]).groupby([group[usable], table["seed"].to_numpy()[usable]]).mean()
    groups = table[list(by)].iloc[np.unique(group, return_index=True)[1]].reset_index(drop=True)
    counted = {"seeds": means.index.get_level_values(0), "runs": group[usable], "excluded": group[~usable]}
    counts = {name: np.bincount(np.asarray(x, int), minlength=len(groups)) for name, x in counted.items()}
    return beside(groups, pd.DataFrame(counts)), means


def summarize(
    table: pd.DataFrame, by: Sequence[str], metric: str, statistics: Sequence[str] = tuple(STATISTICS)
) -> pd.DataFrame:
    """A row for each combination of `by`. Runs that share a combination and a seed are averaged first."""
    groups, means = _by_seed(table, by, metric)
    names = [f"{name}{end}" for name in statistics for end in ("", "_low", "_high")]
    found = np.full((len(groups), len(names)), np.nan)
    seeds = groups["seeds"].to_numpy()
    for count in np.unique(seeds[seeds > 0]):
        samples = means.to_numpy()[np.repeat(seeds, seeds) == count].reshape(-1, count)
        columns = [end for name in statistics for end in _bootstrap([samples], STATISTICS[name])]
        found[seeds == count] = np.stack(columns, axis=1)
    return beside(groups, pd.DataFrame(found, columns=names))


def rank(table: pd.DataFrame, by: Sequence[str], metric: str, maximize: bool = False) -> pd.DataFrame:
    """Configurations from best to worst. The index holds their `group_numbers`.

    The score is the mean over seeds, made worse by one standard error, which exactly cancels the gain
    from one lucky seed. A configuration with a single seed is charged the largest standard deviation of the
    others. One with an excluded run is not `eligible`, and comes last.
    """
    groups, means = _by_seed(table, by, metric)
    spread = means.groupby(level=0).agg(["mean", "sem", "std"]).reindex(groups.index)
    sign, eligible = -1 if maximize else 1, groups["excluded"] == 0
    unknown_error = np.nan_to_num(spread.pop("std")[eligible].max())
    spread["score"] = spread["mean"] + sign * spread["sem"].fillna(unknown_error)
    spread["eligible"] = eligible
    order = np.lexsort((sign * spread["score"], ~spread["eligible"]))
    return beside(groups, spread).iloc[order]
