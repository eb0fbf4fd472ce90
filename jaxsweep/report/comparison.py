"""Comparing methods that are each tuned, on seeds that had no part in the tuning.

Taking each method's best mean favours the one with more settings. Leaving out one seed at a time mends that bias, but
its scores are so correlated that a t-test finds a winner between equal methods in up to a third of studies. Here the
seeds are put in order, and each scores the setting that those before it chose. Those scores are uncorrelated. The
result is averaged over all rotations of that order, and a score counts for more if more seeds chose its setting.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsweep.errors import require
from jaxsweep.report import intervals
from jaxsweep.report.intervals import Estimate
from jaxsweep.report.statistics import by_seed, group_numbers

_MOST_UNITS = 32  # More seeds are averaged in so many batches, as the work grows with the square of their number.


def _held_out(scores: np.ndarray, maximize: bool) -> np.ndarray:
    """From settings × seeds to rotations × places: the score at each place of the setting that led before it."""
    count = scores.shape[1]
    found = []
    for first in range(count):
        ordered = np.roll(scores, -first, axis=1)
        totals = ordered.cumsum(axis=1)[:, :-1]
        found.append(ordered[(totals.argmax if maximize else totals.argmin)(axis=0), np.arange(1, count)])
    return np.array(found)


def _batched(scores: np.ndarray) -> np.ndarray:
    return np.stack([part.mean(1) for part in np.array_split(scores, min(scores.shape[1], _MOST_UNITS), 1)], 1)


def _mean_and_variance(scored: np.ndarray) -> tuple[float, float]:
    """From `_held_out` scores to their mean and its variance."""
    count = len(scored)
    return float(np.average(scored.mean(axis=0), weights=np.arange(1, count))), scored.var() / (count - 1)


def difference(first: np.ndarray, second: np.ndarray, maximize: bool, tail: float, paired: bool = True) -> Estimate:
    """That of two methods, each given as settings × seeds."""
    if paired and len(first) == len(second) == 1:
        return intervals.estimate(first[0] - second[0], tail=tail)
    if min(first.shape[1], second.shape[1]) < 2:
        return Estimate(np.nan)
    ours, theirs = (_held_out(_batched(each), maximize) for each in (first, second))
    if paired:
        value, variance = _mean_and_variance(ours - theirs)
    else:
        (value, variance), (less, more) = _mean_and_variance(ours), _mean_and_variance(theirs)
        value, variance = value - less, variance + more
    margin = intervals.students_t(min(len(ours), len(theirs)) - 1, tail) * np.sqrt(variance)
    return Estimate(value, value - margin, value + margin)


def _usable_seeds(scores: pd.DataFrame) -> pd.Index:
    """Those of every setting of a method. If there are too few of those, the seeds of its fullest setting."""
    everywhere = scores.dropna(axis=1).columns
    return everywhere if len(everywhere) > 1 else scores.loc[scores.count(axis=1).idxmax()].dropna().index


def _of_pair(first: pd.DataFrame, second: pd.DataFrame, maximize: bool, tail: float) -> tuple[Estimate, int]:
    """Paired on the seeds that both methods have, unless most of them are each one's own."""
    if first.empty or second.empty:
        return Estimate(np.nan), 0
    ours, theirs = _usable_seeds(first), _usable_seeds(second)
    shared = ours.intersection(theirs)
    if paired := 2 * len(shared) > min(len(ours), len(theirs)):
        ours = theirs = shared
    scores = first[ours].dropna().to_numpy(), second[theirs].dropna().to_numpy()
    return difference(*scores, maximize, tail, paired), min(len(ours), len(theirs))


def compare(
    table: pd.DataFrame,
    axis: str,
    choices: Sequence[str],
    over: Sequence[str],
    metric: str,
    maximize: bool,
    tail: float = intervals.TAIL,
) -> pd.DataFrame:
    """A row for each pair of the values of `axis`. The intervals hold together, for all pairs at once."""
    groups, means = by_seed(table, choices, metric, over)
    scores = means.mean(axis=1).unstack().reindex(groups.index)
    scores = scores[(groups["excluded"] == 0) & (groups["seeds"] > 0)]
    method, levels = pd.factorize(table[axis], use_na_sentinel=False)
    require(len(levels) > 1, f"{axis} has one value in these runs, so there is nothing to compare.")
    method_of = pd.Series(method).groupby(group_numbers(table, choices)).first()[scores.index]
    own = [scores[method_of == number].dropna(axis=1, how="all") for number in range(len(levels))]
    names = ["None" if pd.isna(level) else level for level in levels]  # An empty `better` means that neither is.
    pairs, rows = list(itertools.combinations(range(len(levels)), 2)), []
    for first, second in pairs:
        found, seeds = _of_pair(own[first], own[second], maximize, tail / len(pairs))
        better = names[first if (found.value > 0) == maximize else second] if found.low > 0 or found.high < 0 else None
        rows.append((names[first], names[second], *found, better, seeds))
    return pd.DataFrame(rows, columns=["first", "second", "difference", "low", "high", "better", "seeds"])
