"""Comparing methods that are each tuned, on seeds that had no part in the tuning.

Taking each method's best mean favours the one with more settings. Leaving out one seed at a time mends that bias, but
its scores are so correlated that a t-test finds a winner between equal methods in up to a third of studies. Here the
seeds are put in order, and each scores the setting that those before it chose. Those scores are uncorrelated. The
result is averaged over all rotations of that order, and a score counts for more if more seeds chose its setting.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsweep.errors import require
from jaxsweep.report import intervals
from jaxsweep.report.intervals import Estimate
from jaxsweep.report.statistics import by_seed, group_numbers
from jaxsweep.values.objective import Objective

_MOST_UNITS = 32  # More seeds are averaged in so many batches, as the work grows with the square of their number.
_NO_WIDTH = 1e-12
_COLUMNS = ["first", "second", "difference", "low", "high", "better", "seeds", "tuned_on", "left_out"]


class Method(NamedTuple):
    """Two tables of settings × seeds: its `scores`, and the `losses` by which a setting is chosen."""

    scores: Any
    losses: Any

    def on(self, seeds: pd.Index) -> "Method":
        return Method(*(table[seeds].to_numpy() for table in self))

    def aligned(self) -> "Method":
        """The first seeds of each setting, whichever they are, and as many as the setting with the fewest has."""
        is_missing = self.scores.isna().to_numpy()
        places = np.argsort(is_missing, axis=1, kind="stable")[:, : (~is_missing).sum(axis=1).min()]
        return Method(*(np.take_along_axis(table.to_numpy(), places, axis=1) for table in self))


def _held_out(method: Method) -> np.ndarray:
    """To rotations × places: the score at each place of the setting that led before it."""
    scores, losses = map(_batched, method)
    count, found = scores.shape[1], []
    for first in range(count):
        leaders = np.roll(losses, -first, axis=1).cumsum(axis=1)[:, :-1].argmin(axis=0)
        found.append(np.roll(scores, -first, axis=1)[leaders, np.arange(1, count)])
    return np.array(found)


def _batched(scores: np.ndarray) -> np.ndarray:
    return np.stack([part.mean(1) for part in np.array_split(scores, min(scores.shape[1], _MOST_UNITS), 1)], 1)


def _mean_and_variance(scored: np.ndarray) -> tuple[float, float]:
    """From `_held_out` scores to their mean and its variance."""
    count = len(scored)
    return float(np.average(scored.mean(axis=0), weights=np.arange(1, count))), scored.var() / (count - 1)


def difference(first: Method, second: Method, tail: float, paired: bool = True) -> Estimate:
    """That of two methods, from arrays. Its interval has no width if the differences do not vary."""
    seeds = min(first.scores.shape[1], second.scores.shape[1])
    if paired and len(first.scores) == len(second.scores) == 1:
        found = intervals.estimate(first.scores[0] - second.scores[0], tail=tail)
    elif seeds < 2:
        return Estimate(np.nan)
    else:
        found = _of_tuned(_held_out(first), _held_out(second), tail, paired)
    if not found.high - found.low <= _NO_WIDTH * abs(found.value):
        return found
    if not all(np.isin(each.scores, (0, 1)).all() for each in (first, second)):
        return Estimate.exact(found.value)
    # Outcomes of 0 and 1 that never varied: so large a share of seeds might still have gone the other way.
    unseen = 1 - tail ** (1 / seeds)
    return Estimate(found.value, found.value - unseen * (1 + found.value), found.value + unseen * (1 - found.value))


def _of_tuned(ours: np.ndarray, theirs: np.ndarray, tail: float, paired: bool) -> Estimate:
    if paired:
        value, variance = _mean_and_variance(ours - theirs)
    else:
        (value, variance), (less, more) = _mean_and_variance(ours), _mean_and_variance(theirs)
        value, variance = value - less, variance + more
    margin = intervals.students_t(min(len(ours), len(theirs)) - 1, tail) * np.sqrt(variance)
    return Estimate(value, value - margin, value + margin)


def _of_pair(first: Method, second: Method, tail: float) -> tuple[Estimate, int]:
    """Paired on the seeds that all settings of both methods have, unless most of them are each one's own."""
    if first.scores.empty or second.scores.empty:
        return Estimate(np.nan), 0
    ours, theirs = (each.scores.dropna(axis=1).columns for each in (first, second))
    shared, fewest = ours.intersection(theirs), min(each.scores.count(axis=1).min() for each in (first, second))
    if 2 * len(shared) > fewest:
        return difference(first.on(shared), second.on(shared), tail), len(shared)
    return difference(first.aligned(), second.aligned(), tail, paired=False), fewest


def _by_setting(table: pd.DataFrame, choices: Sequence[str], over: Sequence[str], metric: str) -> pd.DataFrame:
    """Settings × seeds. A setting that has lost a run has no values."""
    groups, means = by_seed(table, choices, metric, over)
    return means.mean(axis=1).unstack()[lambda found: groups["excluded"][found.index] == 0].reindex(groups.index)


def _comparable(method: Method) -> tuple[Method, bool]:
    """The settings that have seeds both to choose and to score them, and whether the best one is among them."""
    counts, losses = method.scores.count(axis=1), method.losses.mean(axis=1)
    kept = counts >= np.clip(counts.max(), 1, 2)
    return Method(*(table[kept] for table in method)), not losses[~kept].min() < losses[kept].min()


def compare(
    table: pd.DataFrame,
    axis: str,
    choices: Sequence[str],
    over: Sequence[str],
    scored: Objective,
    tuning: Objective,
    tail: float = intervals.TAIL,
) -> pd.DataFrame:
    """A row for each pair of the values of `axis`. The intervals hold together, for all pairs at once."""
    scores = _by_setting(table, choices, over, scored.metric)
    losses = scores if tuning == scored else _by_setting(table, choices, over, tuning.metric).reindex_like(scores)
    scores, losses = scores.where(losses.notna()), (-1 if tuning.maximize else 1) * losses.where(scores.notna())
    method, levels = pd.factorize(table[axis], use_na_sentinel=False)
    require(len(levels) > 1, f"{axis} has one value in these runs, so there is nothing to compare.")
    method_of = pd.Series(method).groupby(group_numbers(table, choices)).first()
    own = [Method(scores[method_of == number], losses[method_of == number]) for number in range(len(levels))]
    kept, has_its_best = zip(*map(_comparable, own), strict=True)
    names = ["None" if pd.isna(level) else level for level in levels]  # An empty `better` means that neither is.
    pairs, rows = list(itertools.combinations(range(len(levels)), 2)), []
    for first, second in pairs:
        found, seeds = _of_pair(kept[first], kept[second], tail / len(pairs))
        is_clear = found.low < found.high and not found.low <= 0 <= found.high
        winner, loser = (first, second) if (found.value > 0) == scored.maximize else (second, first)
        better = names[winner] if is_clear and has_its_best[loser] else None
        left_out = sum(len(own[each].scores) - len(kept[each].scores) for each in (first, second))
        rows.append((names[first], names[second], *found, better, seeds, tuning.metric, left_out))
    return pd.DataFrame(rows, columns=_COLUMNS)
