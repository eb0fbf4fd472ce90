"""The figures of any sweep. They pool only what does not matter, and hold every other axis at its best value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from jaxsweep.report import style
from jaxsweep.report.findings import Figure
from jaxsweep.report.question import Question, is_quantity
from jaxsweep.report.statistics import comparable, group_numbers, summarize
from jaxsweep.report.tables import listed

MAX_PANELS = 6
_FEW_LEVELS, _MAX_LEVELS, _MAX_POINTS = 8, 30, 5000
Curves = Sequence[Mapping[str, np.ndarray]]


def _series(runs: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[np.ndarray, style.Series]]:
    """The rows of each combination of `by`, and its look. The same table always gives the same looks."""
    if not by:
        yield np.ones(len(runs), bool), style.Series.of(0, 1, None)
        return
    group = group_numbers(runs, by)
    levels = runs[list(by)].assign(_group=group).drop_duplicates("_group")
    levels = levels.sort_values(list(by)) if all(is_quantity(runs[axis]) for axis in by) else levels
    for place, (number, label) in enumerate(zip(levels["_group"], style.combinations(levels[list(by)]), strict=True)):
        yield group == number, style.Series.of(place, len(levels), label)


def _strata(runs: pd.DataFrame, axes: Sequence[str]) -> list[tuple[np.ndarray, str]]:
    return [(rows, look.label or "") for rows, look in _series(runs, axes)][: 2 * MAX_PANELS]


def _against(panel: Axes, runs: pd.DataFrame, x: str, y: str, hue: str | None, pooled: Sequence[str]) -> None:
    quantity = is_quantity(runs[x])
    codes, levels = pd.factorize(runs[x], use_na_sentinel=False)
    placed = runs.assign(_x=runs[x] if quantity else codes)
    others = [axis for axis in pooled if axis != x and runs[axis].nunique() == len(levels) > _FEW_LEVELS]
    is_drawn = any(np.array_equal(codes, pd.factorize(runs[axis])[0]) for axis in others)  # Together with another axis.
    for rows, look in _series(placed, [hue] if hue else []):
        pruned = placed[rows & (placed["status"] == "pruned")].groupby("_x")[y].mean()
        if len(pruned):
            panel.plot(pruned.index, pruned, look.marker, color=look.colour, fillstyle="none", alpha=0.5)
            rows = rows & ~placed["_x"].isin(pruned.index)
        if len(levels) > _MAX_LEVELS:
            points = placed[rows & (placed["status"] == "ok")].groupby("_x")[y].mean()
            points = points.sample(min(len(points), _MAX_POINTS), random_state=0)
            panel.plot(points.index, points, ".", ms=4, color=look.colour, label=look.label, rasterized=True)
        else:
            style.over_seeds(panel, placed[rows], "_x", y, look, join=quantity and not is_drawn, pooled=pooled)
    if quantity:
        style.suit_scale(panel, levels)
    else:
        style.name_ticks(panel, "x", list(levels))
        panel.set_xlim(-0.5, len(levels) - 0.5)
    if style.spans_decades(runs.loc[runs["status"] == "ok", y]):
        style.log_scale(panel)
    panel.set(xlabel=style.plain(x), ylabel=style.plain(y))


def _how_drawn(runs: pd.DataFrame, shown: Sequence[str]) -> str:
    text = f" Points are means, with 95% intervals from {style.FEW_SEEDS} seeds up, and otherwise with each seed."
    if any(runs[axis].nunique() > _MAX_LEVELS for axis in shown):
        text += f" An axis with over {_MAX_LEVELS} values has means alone."
    if (runs["status"] == "pruned").any():
        text += " A hollow point is the value at which a search pruned it."
    if not runs["status"].isin(["ok", "pruned"]).all():
        text += " A cross at the top marks a point that has no mean, because some of its runs are not ok."
    return text


def _held(question: Question, shown: Sequence[str]) -> str:
    """What became of the axes that a figure does not show."""
    tuned = [axis for axis in question.deciding if axis not in shown and question.can_tune]
    pooled = [
        axis for axis in (*question.choices, *question.over) if axis not in (*shown, *tuned, *question.environments)
    ]
    text = f" At each point, {listed(tuned)} is set to give {_aim(question)}." if tuned else ""
    return text + (f" Pooled over {listed(pooled)}." if pooled else "")


def _aim(question: Question) -> str:
    return f"the {'highest' if question.tuner.objective.maximize else 'lowest'} {question.tuner.metric}"


def sensitivity(question: Question, xs: Sequence[str], hue: str | None) -> Figure:
    """The metric against some axes. Each environment gets a panel of its own for the first, in its own units."""
    shown_apart = [axis for axis in question.environments if axis not in (xs[0], hue)]
    strata = _strata(question.table, shown_apart) if shown_apart else []
    figure, panels = style.panels(len(xs) + len(strata), size=(3.5, 3.1))
    for panel, x in zip(panels, xs, strict=False):
        own_hue = hue if hue != x else None
        runs = question.tuned([axis for axis in (x, own_hue) if axis])
        _against(panel, runs, x, question.metric, own_hue, [*question.choices, *question.over])
        if x == xs[0]:
            for own, (rows, title) in zip(panels[len(xs) :], strata, strict=True):
                part = runs[runs.index.isin(question.table.index[rows])]
                _against(own, part, x, question.raw, own_hue, [*question.choices, *question.over])
                own.set_title(title)
    style.legend(figure)
    held = _held(question, [*xs[:1], *filter(None, [hue])]) if len(xs) == 1 else _held_in_each(question, xs, hue)
    caption = f"{question.metric} against {listed(xs)}.{held}{_how_drawn(question.table, xs)}"
    return Figure(f"{question.metric}_by_axis", caption, figure)


def _held_in_each(question: Question, xs: Sequence[str], hue: str | None) -> str:
    if not question.can_tune:
        return " Each panel is pooled over the other axes."
    everything = [*question.deciding, *xs, *filter(None, [hue])]
    return f" At each point, the other axes are set to give {_aim(question)}.{_held(question, everything)}"


def trade_off(question: Question, x: str, hue: str | None, sizes: Sequence[str]) -> Figure:
    """The metric against the metric `x`, with a point for each combination of the axes `sizes` and `hue`."""
    shown = list(dict.fromkeys([*filter(None, [hue]), *sizes]))
    runs, (figure, (panel,)) = question.tuned(shown), style.panels(size=(4.2, 3.3))
    for rows, look in _series(runs, [hue] if hue else []):
        across, up = (summarize(runs[rows], shown, name, ["mean"], question.choices) for name in (x, question.metric))
        order, joined = np.argsort(across["mean"].to_numpy()), "-" if len(sizes) == 1 else "none"
        line = {"color": look.colour, "marker": look.marker, "linestyle": joined, "label": look.label}
        panel.plot(across["mean"].to_numpy()[order], up["mean"].to_numpy()[order], **line)
        panel.vlines(across["mean"], up["mean_low"], up["mean_high"], color=look.colour, linewidth=1.2)
    for name, set_scale in ((x, panel.set_xscale), (question.metric, panel.set_yscale)):
        if style.spans_decades(runs.loc[runs["status"] == "ok", name]):
            set_scale("log")
    panel.set(xlabel=style.plain(x), ylabel=style.plain(question.metric))
    style.legend(figure)
    return Figure(f"{question.metric}_by_{x}", f"{question.metric} against {x}.{_held(question, shown)}", figure)


def pooled(table: pd.DataFrame, axes: Sequence[str], xs: Sequence[str], metric: str) -> Figure:
    """The metric's mean over all other axes, for a study whose axes are conditions and not choices."""
    figure, panels = style.panels(len(xs), size=(3.6, 2.9))
    for panel, x in zip(panels, xs, strict=True):
        alike = comparable(table, [x], axes)
        _against(panel, alike if len(alike) else table, x, metric, None, axes)
    caption = f"{metric} against {listed(xs)}, pooled over the rest of {listed(axes)}.{_how_drawn(table, xs)}"
    return Figure(f"{metric}_by_axis", caption, figure)


def heat_map(question: Question, x: str, y: str, hue: str | None) -> Figure:
    shown = [axis for axis in (x, y, hue) if axis]
    runs = question.tuned(shown)
    cells = summarize(runs, shown, question.metric, ["mean"], [*question.choices, *question.over], question.over)
    means, cells = cells["mean"], cells.iloc[:, : len(shown)].set_axis(shown, axis=1)
    parts = list(_series(cells, shown[2:]))[:MAX_PANELS]
    figure, panels = style.panels(len(parts), size=(3.8, 3.1))
    ends = {"vmin": means.min(), "vmax": means.max()}
    colours = {"norm": LogNorm(**ends)} if style.spans_decades(means) else ends
    for panel, (rows, look) in zip(panels, parts, strict=True):
        keys = [
            cells[axis].map(style.plain, "ignore").fillna("None") if cells[axis].hasnans else cells[axis]
            for axis in (x, y)
        ]
        image = style.heat_map(
            panel, means[rows].groupby([key[rows] for key in keys]).mean().unstack(0), bad="white", **colours
        )
        panel.set_title(look.label or "")
    figure.colorbar(image, ax=panels, label=style.plain(question.metric))
    caption = f"The mean of {question.metric} by {x} and {y}.{_held(question, shown)} Blank cells have no mean."
    return Figure(f"{question.metric}_heat_maps", caption, figure)


def shares(question: Question) -> Figure:
    figure, (panel,) = style.panels(size=(4.6, 1.2 + 0.3 * len(question.effects)))
    colours = [style.COLOURS[0] if each.matters == "yes" else "#aaaaaa" for each in question.effects.values()]
    panel.barh(range(len(colours)), [100 * each.share for each in question.effects.values()], color=colours)
    panel.set_yticks(range(len(colours)), style.distinct(list(question.effects), 30))
    panel.set(xlabel=f"% of the variation in the rank of {style.plain(question.metric)}")
    panel.invert_yaxis()
    return Figure(f"{question.metric}_importance", "Each axis's share of the variation.", figure)


def over_seeds(runs: pd.DataFrame, metric: str) -> Figure:
    figure, (panel,) = style.panels()
    means = runs[metric].astype(float).groupby(runs["seed"]).mean()
    if len(means) <= _MAX_LEVELS:
        panel.plot(range(len(means)), means, "o")
        style.name_ticks(panel, "x", list(means.index))
        panel.set(xlabel="seed", ylabel=style.plain(metric))
    else:
        panel.hist(means, bins=40)
        panel.set(xlabel=style.plain(metric), ylabel="seeds")
    return Figure(f"{metric}_by_seed", f"{metric} across seeds.", figure)


def learning_curves(runs: pd.DataFrame, curves: Curves, by: Sequence[str], apart: Sequence[str], which: str) -> Figure:
    """`curves` has the step and the metrics of each run. The axes `by` colour them, and those `apart` get panels."""
    names = list(dict.fromkeys(name for curve in curves for name in curve if name != "step"))[:MAX_PANELS]
    shown = [(name, stratum) for name in names for stratum in _strata(runs, apart)][: 2 * MAX_PANELS]
    figure, panels = style.panels(len(shown), size=(3.5, 3.1))
    for panel, (name, (within, title)) in zip(panels, shown, strict=True):
        for rows, look in _series(runs, by):
            own = [curves[row] for row in np.flatnonzero(rows & within).tolist() if name in curves[row]]
            if own:
                _band(panel, [pd.Series(curve[name], curve["step"]).dropna() for curve in own], look)
        if style.spans_decades(panel.yaxis.get_data_interval()):
            style.log_scale(panel)
        panel.set(xlabel="step", ylabel=style.plain(name), title=title)
    style.legend(figure, columns=min(len(panels), 3) if len(by) > 1 else 2 * min(len(panels), 3))
    caption = (
        f"Learning curves of {which}: medians of {len(runs):,} run(s) with quartiles, or each run if there are few."
    )
    return Figure("learning_curves", caption, figure)


def _band(panel: Axes, lines: Sequence[pd.Series], look: style.Series) -> None:
    values: Any = pd.concat([line[~line.index.duplicated()] for line in lines], axis=1).sort_index()
    values = values.interpolate("index", limit_area="inside")
    low, median, high = values.quantile([0.25, 0.5, 0.75], axis=1).to_numpy()
    panel.plot(values.index, median, color=look.colour, marker="o" if len(values) < 3 else "", label=look.label)
    if len(lines) < style.FEW_SEEDS:
        panel.plot(values.index, values, color=look.colour, linewidth=0.5, alpha=0.5)
    else:
        panel.fill_between(values.index, low, high, color=look.colour, alpha=0.2, linewidth=0)
