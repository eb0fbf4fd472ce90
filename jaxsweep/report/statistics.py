"""Aggregates over seeds. Configurations share a seed's draws, so the seed is the independent unit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsweep.report import intervals, repeats

STATISTICS = {"mean": intervals.mean, "median": intervals.median, "iqm": intervals.interquartile_mean}


def group_numbers(table: pd.DataFrame, by: Sequence[str]) -> np.ndarray:
    """Numbers the rows' combinations of `by` in order of appearance. A missing value is a value too."""
    if not by:
        return np.zeros(len(table), int)
    return table.groupby(list(by), sort=False, dropna=False).ngroup().to_numpy()


def beside(fields: pd.DataFrame, computed: pd.DataFrame) -> pd.DataFrame:
    """Joins computed columns to a user's fields. A field that has the name of one is renamed."""
    return fields.rename(columns={name: f"{name} (field)" for name in computed}).join(computed)


def by_seed(
    table: pd.DataFrame, by: Sequence[str], metric: str, over: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each group with its counts, and the metric's mean in each group and seed, by stratum of `over`.

    A seed that lacks a stratum is left out, as it may lack the hardest.
    """
    group, stratum = group_numbers(table, by), group_numbers(table, over)
    values = table[metric].to_numpy(float, na_value=np.nan)
    usable = (table["status"] == "ok").to_numpy() & np.isfinite(values)
    keys = [key[usable] for key in (group, table["seed"].to_numpy(), stratum)]
    if over:
        means = pd.Series(values[usable]).groupby(keys).mean().unstack()
        means = means.reindex(columns=range(stratum.max(initial=0) + 1)).dropna()
    else:
        means = pd.Series(values[usable]).groupby(keys[:2]).mean().to_frame()
    groups = table[list(by)].iloc[np.unique(group, return_index=True)[1]].reset_index(drop=True)
    counted = {"seeds": means.index.get_level_values(0), "runs": group[usable], "excluded": group[~usable]}
    counts = {name: np.bincount(np.asarray(x, int), minlength=len(groups)) for name, x in counted.items()}
    return beside(groups, pd.DataFrame(counts)), means


def of_survivors(table: pd.DataFrame, by: Sequence[str], axes: Sequence[str]) -> np.ndarray:
    """For each group of `by`, whether it pools configurations and has lost a run, which may have been its worst."""
    groups = pd.DataFrame({"configuration": group_numbers(table, axes), "lost": (table["status"] != "ok").to_numpy()})
    grouped = groups.groupby(group_numbers(table, by))
    return ((grouped["configuration"].nunique() > 1) & grouped["lost"].any()).to_numpy(bool)


def comparable(table: pd.DataFrame, by: Sequence[str], axes: Sequence[str]) -> pd.DataFrame:
    """Without the settings of the other axes at which every group of `by` lost a run. No group gains from that."""
    lost = (table["status"] != "ok").to_numpy()
    others = [axis for axis in axes if axis not in by]
    if not (others and lost.any()):
        return table
    setting, group = group_numbers(table, others), group_numbers(table, by)
    groups_with_loss = pd.Series(group[lost]).groupby(setting[lost]).nunique()
    return table[~np.isin(setting, groups_with_loss.index[groups_with_loss > group.max()])]


def summarize(
    table: pd.DataFrame,
    by: Sequence[str],
    metric: str,
    statistics: Sequence[str] = tuple(STATISTICS),
    axes: Sequence[str] = (),
    over: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each combination of `by`. Runs that share a combination and a seed are averaged first.

    `axes` tell configurations apart. A row that is `of_survivors` has no values. Across the strata of `over`, the
    median and the interquartile mean are those of `repeats`.
    """
    over = [axis for axis in over if axis not in by]
    groups, means = by_seed(table, by, metric, over)
    names = [f"{name}{end}" for name in statistics for end in ("", "_low", "_high")]
    found = np.full((len(groups), len(names)), np.nan)
    seeds = groups["seeds"].to_numpy()
    for count in np.unique(seeds[seeds > 0]):
        scores = means.to_numpy()[np.repeat(seeds, seeds) == count].reshape(-1, count, means.shape[1])
        parts = [
            repeats.AGGREGATES[name](scores)
            if over and name in repeats.AGGREGATES
            else STATISTICS[name](scores.mean(-1))
            for name in statistics
        ]
        found[seeds == count] = np.concatenate(parts).T
    found[of_survivors(table, by, axes)] = np.nan
    return beside(groups, pd.DataFrame(found, columns=names))


def rank(
    table: pd.DataFrame, by: Sequence[str], metric: str, maximize: bool = False, over: Sequence[str] = ()
) -> pd.DataFrame:
    """Configurations from best to worst. The index holds their `group_numbers`.

    The score is the mean over seeds, made worse by one standard error, which exactly cancels the gain
    from one lucky seed. A configuration with a single seed is charged the largest standard deviation of the
    others. One with an excluded run, or without some stratum of `over`, is not `eligible`, and comes last.
    """
    groups, means = by_seed(table, by, metric, over)
    spread = means.mean(axis=1).groupby(level=0).agg(["mean", "sem", "std"]).reindex(groups.index)
    sign, eligible = -1 if maximize else 1, (groups["excluded"] == 0) & (groups["seeds"] > 0)
    unknown_error = np.nan_to_num(spread.pop("std")[eligible].max())
    spread["score"] = spread["mean"] + sign * spread["sem"].fillna(unknown_error)
    spread["eligible"] = eligible
    order = np.lexsort((sign * spread["score"], ~spread["eligible"]))
    return beside(groups, spread).iloc[order]


def first_of_each(ranked: pd.DataFrame, setting: np.ndarray, combination: np.ndarray) -> pd.DataFrame:
    """The first row of `rank` for each combination. Both arrays have a run's `group_numbers`."""
    of_setting = pd.Series(combination).groupby(setting).first()
    return ranked[~of_setting[ranked.index].duplicated()]
