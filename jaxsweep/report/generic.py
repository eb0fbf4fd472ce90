"""The figures and tables that any sweep gets, with no plotting code from its author."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from jaxsweep.report import style
from jaxsweep.report.findings import Figure, Findings, Table
from jaxsweep.report.intervals import estimate
from jaxsweep.report.statistics import comparable, group_numbers, of_survivors, rank
from jaxsweep.report.tables import cell, settings

MAX_METRICS, MAX_AXES = 12, 6
_MAX_LEVELS, _MAX_POINTS, _RANKED = 30, 5000, 5
_SURVIVORS = (
    " A mean is withheld where it would gain from leaving out runs that are not ok. "
    "A setting that has such runs at every point is left out of all of them."
)


def findings(table: pd.DataFrame, axes: Sequence[str], metrics: Sequence[str]) -> Findings:
    ok = table[table["status"] == "ok"]
    metrics = [metric for metric in metrics if np.isfinite(ok[metric].astype(float)).any()]
    found = Findings()
    if flat := [metric for metric in metrics if len(ok) > 1 and ok[metric].nunique() == 1]:
        found.remarks.append(f"The same in every run: {', '.join(f'{m} ({cell(ok[m].max())})' for m in flat)}.")
        metrics = [metric for metric in metrics if metric not in flat] or metrics[:1]
    for kind, names, limit in (("metrics", metrics, MAX_METRICS), ("axes", axes, MAX_AXES)):
        if names[limit:]:
            found.remarks.append(f"Only {limit} {kind} are drawn. Left out: {', '.join(names[limit:])}.")
    for metric in metrics[:MAX_METRICS]:
        runs = _usable(table, metric)
        if not axes:
            spread = estimate(runs[metric]).text()
            left_out = f" It leaves out {len(table) - len(ok):,} that did not end ok." if len(ok) < len(table) else ""
            found.headline.append(f"The mean of {metric} over {len(runs):,} seed(s) is {spread}.{left_out}")
            found.exhibits.append(_over_seeds(runs, metric))
            continue
        found.exhibits.append(_against_axes(table, axes, axes[:MAX_AXES], metric))
        gridded = [axis for axis in axes[:MAX_AXES] if 1 < runs[axis].nunique() <= 10 * _MAX_LEVELS]
        if len(gridded) > 1:
            found.exhibits.append(_heat_maps(table, axes, gridded, metric))
        ends = {end: rank(table, axes, metric, end == "highest") for end in ("lowest", "highest")}
        shown = min(_RANKED, (ends["lowest"]["eligible"].sum() + 1) // 2)
        ends = {end: ranked.head(shown) for end, ranked in ends.items()}
        if len(ends["lowest"]):
            found.headline.append(_extremes(ends, len(axes), metric))
            found.exhibits.append(_best(ends, metric))
    found.headline = found.headline[:4]
    return found


def against(table: pd.DataFrame, axes: Sequence[str], drawn: Sequence[str], metrics: Sequence[str]) -> list[Figure]:
    """Each metric against some of a sweep's axes."""
    return [_against_axes(table, axes, drawn[:MAX_AXES], name) for name in metrics if len(_usable(table, name))]


def _usable(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    return table[(table["status"] == "ok") & np.isfinite(table[metric].astype(float))]


def _extremes(ends: Mapping[str, pd.DataFrame], axes: int, metric: str) -> str:
    def describe(end: str) -> str:
        row = ends[end].astype(object).iloc[0]
        return f"at {settings(row.iloc[:axes])} (mean {cell(row['mean'])})"

    if describe("lowest") == describe("highest"):
        return f"Among the runs that ended ok, {metric} ranks first both ways {describe('lowest')}."
    return f"{metric} is lowest {describe('lowest')} and highest {describe('highest')}."


def _best(ends: Mapping[str, pd.DataFrame], metric: str) -> Table:
    frame = pd.concat(ends, names=["ranked as"]).reset_index(level=0)
    frame = frame.drop(columns=["runs", "excluded", "eligible"]).rename(columns={"sem": "standard error"})
    caption = (
        f"The configurations with the lowest and the highest {metric}. The score is the mean over seeds, "
        "made worse by one standard error. Configurations with an excluded run are not ranked."
    )
    return Table(f"best_{metric}", caption, frame)


def _over_seeds(runs: pd.DataFrame, metric: str) -> Figure:
    figure, (axes,) = style.panels()
    values = runs[metric].astype(float)
    if len(runs) <= _MAX_LEVELS:
        axes.plot(range(len(runs)), values, "o")
        style.name_ticks(axes, "x", list(runs["seed"]))
        axes.set(xlabel="seed", ylabel=style.plain(metric))
    else:
        axes.hist(values, bins=40)
        axes.set(xlabel=style.plain(metric), ylabel="seeds")
    return Figure(f"{metric}_by_seed", f"{metric} across seeds.", figure)


def _against_axes(runs: pd.DataFrame, axes: Sequence[str], shown: Sequence[str], metric: str) -> Figure:
    few = [axis for axis in axes if runs[axis].nunique(dropna=False) <= len(style.COLOURS)]
    split = len(axes) == 2 and bool(few)
    figure, drawn = style.panels(len(shown), size=(3.6, 3.5 if split else 2.9))
    pooled = False
    for panel, axis in zip(drawn, shown, strict=True):
        numeric = pd.api.types.is_numeric_dtype(runs[axis]) and runs[axis].dtype != bool
        numeric = numeric and bool(np.isfinite(runs[axis]).all())
        codes, levels = pd.factorize(runs[axis], use_na_sentinel=False)
        placed = runs.assign(_x=runs[axis] if numeric else codes)
        hue = next((other for other in few if other != axis), None) if split else None
        many = len(levels) > _MAX_LEVELS
        pooled |= len(axes) > 1 and hue is None and not many
        if not (hue or many) and len(alike := comparable(placed, [axis], axes)):
            placed = alike
        parts = placed.groupby(hue, dropna=False) if hue else [(None, placed)]
        for series, (level, part) in enumerate(parts):
            label = f" {style.plain(level, 14)}" if hue else None
            if many:
                points = _usable(part, metric)
                points = points.sample(min(len(points), _MAX_POINTS), random_state=0)
                panel.plot(points["_x"], points[metric], ".", ms=3, alpha=0.5, label=label, rasterized=True)
            else:
                style.over_seeds(panel, part, "_x", metric, series, label, join=numeric, pooled=axes)
        if not numeric:
            style.name_ticks(panel, "x", list(levels))
            panel.set_xlim(-0.5, len(levels) - 0.5)
        elif style.spans_decades(levels):
            style.log_scale(panel, "x")
        else:
            panel.locator_params("x", nbins=4)
        if style.spans_decades(_usable(runs, metric)[metric]):
            style.log_scale(panel)
        panel.set(xlabel=style.plain(axis), ylabel=style.plain(metric))
        if hue:
            panel.legend(title=style.plain(hue), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    caption = (
        f"{metric} against each axis: means with 95% intervals over seeds, or each seed's point "
        f"where there are fewer than {style.FEW_SEEDS}."
    )
    if any(runs[axis].nunique() > _MAX_LEVELS for axis in shown):
        caption += f" An axis with over {_MAX_LEVELS} values shows single runs, {_MAX_POINTS:,} at most."
    if pooled:
        caption += f" Where no legend splits them, means are taken over the rest of {', '.join(axes)}."
    if (runs["status"] != "ok").any():
        caption += f" A cross at the top marks a point with no mean.{_SURVIVORS if pooled else ''}"
    return Figure(f"{metric}_by_axis", caption, figure)


def _heat_maps(table: pd.DataFrame, axes: Sequence[str], shown: Sequence[str], metric: str) -> Figure:
    pairs = list(itertools.combinations(shown, 2))[:MAX_AXES]
    figure, drawn = style.panels(len(pairs), size=(4.0, 3.1))
    for panel, pair in zip(drawn, pairs, strict=True):
        runs = comparable(table, pair, axes)
        runs = runs if len(runs) else table
        keys = [
            runs[axis].astype(object).fillna("None").astype(str) if runs[axis].hasnans else runs[axis] for axis in pair
        ]
        values = runs[metric].astype(float)
        counted = (runs["status"] == "ok") & np.isfinite(values)
        counted &= ~of_survivors(runs, pair, axes)[group_numbers(runs, pair)]
        means = values.where(counted).groupby(keys).mean().unstack(0)
        image = style.heat_map(panel, means, norm=LogNorm() if style.spans_decades(means) else None)
        figure.colorbar(image, ax=panel, label=style.plain(metric))
    caption = f"The mean of {metric} for pairs of axes, over seeds and any other axes. Grey cells have no mean."
    if len(axes) > 2 and (table["status"] != "ok").any():
        caption += _SURVIVORS
    return Figure(f"{metric}_heat_maps", caption, figure)


def learning_curves(runs: pd.DataFrame, axes: Sequence[str], curves: Sequence[Mapping[str, Any]]) -> Figure:
    """`curves` has the step and the metrics of each row of `runs`. An axis with few values colours them."""
    names = list(dict.fromkeys(name for curve in curves for name in curve if name != "step"))[:MAX_AXES]
    few = [axis for axis in axes if runs[axis].nunique(dropna=False) <= len(style.COLOURS)]
    by = axes if group_numbers(runs, axes).max() < len(style.COLOURS) else few[:1]
    group = group_numbers(runs, by)
    figure, drawn = style.panels(len(names), size=(3.6, 3.4))
    for panel, name in zip(drawn, names, strict=True):
        for number in range(group.max() + 1):
            rows = np.flatnonzero(group == number).tolist()
            label = settings({axis: runs[axis].iloc[rows[0]] for axis in by})
            lines = [pd.Series(curves[row][name], curves[row]["step"]) for row in rows if name in curves[row]]
            if lines:
                values = pd.concat(lines, axis=1).sort_index().interpolate("index", limit_area="inside")
                low, median, high = values.quantile([0.25, 0.5, 0.75], axis=1).to_numpy()
                colour, marker = style.COLOURS[number], "o" if len(values) < 3 else ""
                panel.plot(
                    values.index,
                    median,
                    color=colour,
                    marker=marker,
                    label=style.plain(label, 60) if by else None,
                )
                if len(lines) < style.FEW_SEEDS:
                    panel.plot(values.index, values, color=colour, linewidth=0.5, alpha=0.5)
                else:
                    panel.fill_between(values.index, low, high, color=colour, alpha=0.2, linewidth=0)
        if style.spans_decades(panel.yaxis.get_data_interval()):
            style.log_scale(panel)
        panel.set(xlabel="step", ylabel=style.plain(name))
    style.legend(figure, columns=len(drawn[:3]) if len(by) > 1 else 2)
    others = [axis for axis in axes if axis not in by]
    caption = f"Learning curves of {len(runs):,} run(s): medians with quartiles, or each run if there are few."
    if others:
        caption += f" Pooled over {', '.join(others)}."
    return Figure("learning_curves", caption, figure)
