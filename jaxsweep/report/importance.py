"""Which axes matter to a metric.

An axis is judged by all that changes when it alone does, so one that acts only together with another counts too. The
metric is replaced by its rank within each stratum. A few runs that blow up then hide nothing, and a small gain among
the best configurations is seen. An axis also matters if its values differ once each is tuned, however little that
adds to the variation.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxsweep.report import comparison
from jaxsweep.report.statistics import group_numbers
from jaxsweep.values.objective import Objective

_SIGNIFICANT, _DIGITS, _BINS, _MOST_LEVELS_COMPARED, _ROUNDING = 0.01, 6, 5, 30, 1e-4
# Shares of the variation: below the first an axis never matters, and above the second it is never ruled out.
_NEGLIGIBLE, _LARGE = 0.001, 0.03


class Effect(NamedTuple):
    """`share` is that of the variation in rank, less what the seeds' noise explains. Shares may overlap."""

    share: float
    matters: Literal["yes", "unclear", "no"]


def effects(
    table: pd.DataFrame, choices: Sequence[str], over: Sequence[str], metric: str, maximize: bool
) -> dict[str, Effect]:
    """For each of the `choices`, from the largest effect down. A run that is not ok ranks last."""
    values = table[metric].astype(float).where(table["status"] == "ok")
    mantissa, exponent = np.frexp(-values if maximize else values)
    rounded = pd.Series(np.ldexp(np.round(mantissa, _DIGITS), exponent), table.index)  # Batching changes the rest.
    ranks = rounded.groupby(group_numbers(table, over)).rank(pct=True, na_option="bottom")
    configuration = group_numbers(table, choices)
    scores = ranks.groupby([configuration, table["seed"].to_numpy()]).mean()
    settings = table[list(choices)].iloc[np.unique(configuration, return_index=True)[1]]
    found = {axis: _effect(scores, settings, axis) for axis in choices}
    for axis in choices:
        if found[axis].matters != "yes" and table[axis].nunique(dropna=False) <= _MOST_LEVELS_COMPARED:
            objective = Objective(metric, "max" if maximize else "min", True)
            pairs = comparison.compare(table, axis, choices, over, objective, objective, _SIGNIFICANT / 2)
            best = abs(values.max() if maximize else values.min())
            if ((pairs["low"] * pairs["high"] > 0) & (pairs["difference"].abs() > _ROUNDING * best)).any():
                found[axis] = found[axis]._replace(matters="yes")
    return dict(sorted(found.items(), key=lambda item: -item[1].share))


def _effect(scores: pd.Series, settings: pd.DataFrame, axis: str) -> Effect:
    """`scores` are indexed by configuration and seed, and `settings` has a row for each configuration."""
    configuration, seed = (scores.index.get_level_values(level).to_numpy() for level in (0, 1))
    cell = group_numbers(settings, [other for other in settings if other != axis])
    degrees = len(settings) - (cell.max() + 1)
    within = scores.groupby([cell[configuration], seed])
    if not degrees or 2 * (len(scores) - within.ngroups) < degrees:  # Or its values have different seeds.
        return _among_draws(scores.groupby(configuration).mean().to_numpy(), settings[axis])
    deviations = scores - within.transform("mean")
    effect = deviations.groupby(configuration).transform("mean")
    total = ((scores - scores.groupby(seed).transform("mean")) ** 2).sum()
    noise_degrees = len(scores) - within.ngroups - degrees
    return _judged((effect**2).sum(), degrees, ((deviations - effect) ** 2).sum(), noise_degrees, total)


def _among_draws(means: np.ndarray, values: pd.Series) -> Effect:
    """For an axis that never changes alone, as a random one does not. It cannot be pooled, so is never ruled out."""
    bins = pd.factorize(values, use_na_sentinel=False)[0]
    if pd.api.types.is_numeric_dtype(values) and bins.max() >= _BINS:
        # Settings that share a draw are not independent.
        by_draw = pd.DataFrame({"mean": means, "value": values.to_numpy()}).groupby(bins).mean()
        means, values = by_draw["mean"].to_numpy(), by_draw["value"]
        bins = (values.rank(pct=True, na_option="top").to_numpy() * _BINS * (1 - 1e-9)).astype(int)
    fitted, count = pd.Series(means).groupby(bins).transform("mean"), len(np.unique(bins))
    explained, left = ((fitted - means.mean()) ** 2).sum(), ((means - fitted) ** 2).sum()
    found = _judged(explained, count - 1, left, len(means) - count, explained + left)
    return found._replace(matters="unclear") if found.matters == "no" else found


def _judged(explained: float, degrees: int, left: float, noise_degrees: int, total: float) -> Effect:
    """From the sums of squares of an analysis of variance."""
    from scipy import special  # It takes a while to import.

    if explained <= 1e-12 * total or total <= 1e-20:
        return Effect(0.0, "no")
    if noise_degrees < 1:  # With one seed, any difference may be the axis's.
        return Effect(explained / total, "yes" if explained > _LARGE * total else "unclear")
    noise = left / noise_degrees
    share = max(0.0, explained - degrees * noise) / total
    chance = special.fdtrc(degrees, noise_degrees, explained / degrees / noise) if noise else 0
    if chance < _SIGNIFICANT:
        return Effect(share, "yes" if share > _NEGLIGIBLE else "no")
    return Effect(share, "unclear" if share > _LARGE else "no")
