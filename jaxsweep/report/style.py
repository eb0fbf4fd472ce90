"""One look for every figure: the Okabe–Ito colours, each with its own marker."""

import contextlib
import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from jaxsweep.report.statistics import summarize
from jaxsweep.report.tables import cell

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX"
GREY = "#555555"
SEQUENTIAL, DIVERGING = "cividis", "PuOr"
FEW_SEEDS = 5
_SETTINGS: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "figure.dpi": 160,
    "figure.titlesize": 10,
}


@contextlib.contextmanager
def applied() -> Iterator[None]:
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def plain(value: Any, width: int = 40) -> str:
    """A user's value or name as a label: shortened, and never read as mathematics."""
    text = cell(value) if value is not None else "None"
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def panels(count: int = 1, columns: int = 3, size: tuple[float, float] = (3.3, 2.8), **shared: Any) -> Any:
    """A figure and a flat list of `count` axes, each about `size` inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(4.6, size[0] * columns), size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def legend(figure: Figure, columns: int = 4, title: str | None = None) -> None:
    """One legend under the figure, where it covers nothing."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, title=title)


def subtitle(figure: Figure, text: str) -> None:
    figure.suptitle(textwrap.fill(plain(text, 200), int(11 * figure.get_figwidth())))


def spans_decades(values: Any) -> bool:
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    return bool(len(values) and values.min() > 0 and values.max() >= 50 * values.min())


def log_scale(axes: Axes, which: str = "y") -> None:
    """A logarithmic axis with plain numbers at its ticks, also when it spans less than a decade."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_data_interval()
    if 0 < low <= high < (200 if which == "y" else 20) * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 8 * low else ticker.MaxNLocator(5))
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_formatter(ticker.NullFormatter())


def over_seeds(
    axes: Axes,
    runs: pd.DataFrame,
    x: str,
    y: str,
    series: int = 0,
    label: str | None = None,
    join: bool = True,
    pooled: Sequence[str] = (),
) -> None:
    """The mean of `y` at each `x`: with its interval from five seeds up, else with each seed's point.

    A cross at the top stands for a mean that is withheld, because it would pool the survivors along `pooled`.
    """
    summary = summarize(runs, [x], y, ["mean"], pooled)
    place = summary.iloc[:, 0].to_numpy(float)
    order = np.argsort(place)
    colour, many = COLOURS[series % len(COLOURS)], (summary["seeds"] >= FEW_SEEDS).to_numpy()
    line = {"marker": MARKERS[series % len(MARKERS)], "linestyle": "-" if join else "none"}
    axes.plot(place[order], summary["mean"].to_numpy()[order], color=colour, label=label, **line)  # type: ignore[arg-type]
    axes.vlines(place[many], summary["mean_low"][many], summary["mean_high"][many], color=colour, linewidth=1.2)
    withheld = (summary["mean"].isna() & (summary["excluded"] > 0)).to_numpy()
    if pooled:
        height = np.full(withheld.sum(), 0.97 - 0.04 * series)
        axes.plot(place[withheld], height, "x", color=colour, transform=axes.get_xaxis_transform())
    few = runs[runs[x].isin(place[~many & ~withheld]) & (runs["status"] == "ok")]
    points = few[y].astype(float).groupby([few[x], few["seed"]]).mean()
    axes.scatter(points.index.get_level_values(0), points, s=9, color=colour, alpha=0.45, linewidths=0)


def name_ticks(axes: Axes, which: str, levels: Sequence[Any]) -> None:
    """Labels the positions 0, 1, … with `levels`, or with as many of them as fit."""
    shown = range(0, len(levels), math.ceil(len(levels) / 12))
    labels = [plain(levels[index], 18) for index in shown]
    tilted = which == "x" and len(labels) * (max(map(len, labels)) + 1) > 36
    turn = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if tilted else {}
    getattr(axes, f"set_{which}ticks")(shown, labels, **turn)


def heat_map(axes: Axes, values: pd.DataFrame, form: str = ".3g", **colours: Any) -> Any:
    """A pivot table as cells, with their values if they fit. Cells with no value are grey."""
    grid = values.to_numpy(float)
    palette = mpl.colormaps[colours.pop("cmap", SEQUENTIAL)].with_extremes(bad="#dddddd")
    image = axes.imshow(grid, origin="lower", aspect="auto", cmap=palette, interpolation="nearest", **colours)
    name_ticks(axes, "x", list(values.columns))
    name_ticks(axes, "y", list(values.index))
    axes.set(xlabel=plain(values.columns.name), ylabel=plain(values.index.name))
    texts = {place: f"{value:{form}}" for place, value in np.ndenumerate(grid) if np.isfinite(value)}
    if len(grid) <= 10 and grid.shape[1] * max(map(len, texts.values()), default=0) <= 30:
        for (row, column), text in texts.items():
            light = np.dot(palette(image.norm(grid[row, column]))[:3], (0.3, 0.6, 0.1)) > 0.5
            colour = "black" if light else "white"
            axes.text(column, row, text, ha="center", va="center", size=7, color=colour, in_layout=False)
    return image


def outline(axes: Axes, inside: np.ndarray) -> None:
    """A contour of a heat map that follows the edges of its cells, and so crosses none of their values."""
    row, column = np.nonzero(inside[:, 1:] != inside[:, :-1])
    axes.vlines(column + 0.5, row - 0.5, row + 0.5, color="black")
    row, column = np.nonzero(inside[1:] != inside[:-1])
    axes.hlines(row + 0.5, column - 0.5, column + 0.5, color="black")


def render(figure: Figure) -> dict[str, bytes]:
    """The figure as PNG and PDF. The same figure always gives the same bytes."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # Hydra would show its every step.
    FigureCanvasAgg(figure)
    # Laying out once, for both formats, takes a third of the time.
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)
    rendered = {}
    for kind, metadata in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items():
        figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
        rendered[kind] = buffer.getvalue()
    return rendered
