"""Runs that repeat a configuration on several folds, data sets or environments. Each of those is a stratum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError
from jaxsweep.report import intervals
from jaxsweep.values import labels
from jaxsweep.values.aims import RANGE

_UNLIKE_SPREADS, _BLOWN_UP = 2, 10
_LEAST_RUNS = 10  # With fewer, the interval of the interquartile mean is withheld.
_THINNER = 0.4  # Clipping to the middle of a few runs hides some of their spread, so the tails are made thinner.


def median(scores: np.ndarray) -> intervals.Ends:
    """That of the strata's means, for scores whose last axes are seeds and strata, as Agarwal et al. (2021) have it.

    The median lies between those of the strata's low and high ends, unless half of their intervals miss on one side.
    By Markov's inequality that is at most twice as likely as a miss of one, however the strata depend on each other.
    """
    by_stratum = intervals.mean(np.swapaxes(scores, -1, -2), intervals.TAIL / min(2, scores.shape[-1]))
    value, low, high = np.median(by_stratum, axis=-1)
    return value, low, high


def interquartile_mean(scores: np.ndarray) -> intervals.Ends:
    """That of all runs. Each seed is a unit, whose pull on it is the mean of its runs, clipped to the middle half."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1), axis=-1)
    count = ordered.shape[-1]
    middle = ordered[..., count // 4 : count - count // 4]
    pulls = scores.clip(middle[..., :1, None], middle[..., -1:, None]).mean(-1) * count / middle.shape[-1]
    centre, low, high = intervals.mean(pulls, _THINNER * intervals.TAIL)
    value = middle.mean(-1)
    centre = centre if count >= _LEAST_RUNS else centre * np.nan
    return value, value + low - centre, value + high - centre


AGGREGATES = {"median": median, "iqm": interquartile_mean}


def _ends(table: pd.DataFrame, over: Sequence[str], metric: str, maximize: bool) -> tuple[pd.Series, pd.Series]:
    """For each run, the worst and the best in its stratum. A run that is worse by orders of magnitude is left out."""
    strata, sign = [table[axis] for axis in over] or np.zeros(len(table)), -1 if maximize else 1
    losses = sign * table[metric].astype(float)
    losses = losses.where(table["status"].isin(["ok", "pruned"]) & np.isfinite(losses))
    best, usual = (losses.groupby(strata, dropna=False).transform(end) for end in ("min", "median"))
    scale = np.maximum(best.abs(), usual.abs())
    kept = losses.where((losses <= usual + _BLOWN_UP * scale) | (scale == 0))
    return sign * kept.groupby(strata, dropna=False).transform("max"), sign * best


def normalized(table: pd.DataFrame, over: Sequence[str], metric: str, reference: Any, maximize: bool) -> pd.Series:
    """The metric on a scale from 0 at the poor score to 1 at the good one. A `range` goes by each stratum's runs."""
    if reference == RANGE:
        poor, good = _ends(table, over, metric, maximize)
        return ((table[metric] - poor) / (good - poor)).mask(table[metric] == good, 1.0).clip(lower=0)
    ends = pd.DataFrame(reference, ["poor", "good"]).T.loc[_keys(table, over, metric, reference)].set_axis(table.index)
    return (table[metric] - ends["poor"]) / (ends["good"] - ends["poor"])


def _keys(table: pd.DataFrame, over: Sequence[str], metric: str, reference: Any) -> pd.Series:
    """Each run's key in the reference, which must have all values of one axis."""
    columns = [table[axis].map(labels.text) for axis in over]
    for column in columns:
        if column.isin(list(reference)).all():
            return column
    lacking = [f"{each.name}={level}" for each in columns for level in each.unique() if level not in reference]
    raise ConfigError(f"The reference of {metric} has no scores for {', '.join(lacking[:8]) or 'an axis of `over`'}.")


def require_scores(table: pd.DataFrame, over: Sequence[str], references: Any) -> None:
    for metric, reference in references.items():
        if reference != RANGE:
            _keys(table, over, metric, reference)


def environments(table: pd.DataFrame, over: Sequence[str], metric: str, maximize: bool) -> list[str]:
    """The axes of `over` on whose values the metric has unlike scales. Folds are numbered, and may differ in level."""
    found = []
    for axis in over:
        poor, good = _ends(table, [axis], metric, maximize)
        ends = pd.DataFrame({"min": np.minimum(poor, good), "max": np.maximum(poor, good)}).dropna()
        spreads = ends["max"] - ends["min"]
        if pd.api.types.is_numeric_dtype(table[axis]):
            is_unlike = spreads.max() > _UNLIKE_SPREADS**3 * spreads.min() > 0
        else:
            is_unlike = spreads.max() > _UNLIKE_SPREADS * spreads.min() or ends["min"].max() > ends["max"].min()
        if is_unlike:
            found.append(axis)
    return found
