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


def difference(first: np.ndarray, second: np.ndarray, maximize: bool, tail: float) -> Estimate:
    """That of two methods, each given as settings × the same seeds."""
    if len(first) == len(second) == 1:
        return intervals.estimate(first[0] - second[0], tail=tail)
    count = min(first.shape[1], _MOST_UNITS)
    if count < 2:
        return Estimate(np.nan)
    first, second = (np.stack([part.mean(1) for part in np.array_split(each, count, 1)], 1) for each in (first, second))
    scored = _held_out(first, maximize) - _held_out(second, maximize)
    value = float(np.average(scored.mean(axis=0), weights=np.arange(1, count)))
    margin = intervals.students_t(count - 1, tail) * np.sqrt(scored.var() / (count - 1))
    return Estimate(value, value - margin, value + margin)


def _candidates(scores: pd.DataFrame, seeds: pd.Index) -> np.ndarray:
    return scores[seeds].dropna().to_numpy()


def _shared_seeds(first: pd.DataFrame, second: pd.DataFrame) -> pd.Index:
    """Those of every setting of both methods. If there are too few of those, the seeds of their fullest settings."""
    everywhere = first.dropna(axis=1).columns.intersection(second.dropna(axis=1).columns)
    if len(everywhere) > 1 or first.empty or second.empty:
        return everywhere
    fullest = [each.loc[each.count(axis=1).idxmax()].dropna().index for each in (first, second)]
    return fullest[0].intersection(fullest[1])


def compare(
    table: pd.DataFrame, axis: str, choices: Sequence[str], over: Sequence[str], metric: str, maximize: bool
) -> pd.DataFrame:
    """A row for each pair of the values of `axis`. The intervals hold together, for all pairs at once."""
    groups, means = by_seed(table, choices, metric, over)
    scores = means.mean(axis=1).unstack().reindex(groups.index)
    scores = scores[(groups["excluded"] == 0) & (groups["seeds"] > 0)]
    method, levels = pd.factorize(table[axis], use_na_sentinel=False)
    require(len(levels) > 1, f"{axis} has one value in these runs, so there is nothing to compare.")
    method_of = pd.Series(method).groupby(group_numbers(table, choices)).first()[scores.index]
    pairs, rows = list(itertools.combinations(range(len(levels)), 2)), []
    for pair in pairs:
        first, second = (scores[method_of == number].dropna(axis=1, how="all") for number in pair)
        seeds, found = _shared_seeds(first, second), Estimate(np.nan)
        if len(seeds):
            tail = intervals.TAIL / len(pairs)
            found = difference(_candidates(first, seeds), _candidates(second, seeds), maximize, tail)
        higher_first = [levels[number] for number in (pair if found.value > 0 else pair[::-1])]
        is_clear = found.low > 0 or found.high < 0
        better = (higher_first[0] if maximize else higher_first[1]) if is_clear else None
        rows.append((levels[pair[0]], levels[pair[1]], *found, better, len(seeds)))
    return pd.DataFrame(rows, columns=["first", "second", "difference", "low", "high", "better", "seeds"])
