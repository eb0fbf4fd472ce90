"""One look for every figure: the Okabe–Ito colours, each with its own marker."""

import contextlib
import io
import itertools
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
FEW_SEEDS, _NAMED_SERIES, _LETTERS_PER_INCH = 5, 12, 17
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


def distinct(levels: Sequence[Any], width: int = 40) -> list[str]:
    """Short labels that still tell the levels apart.

    >>> distinct(["a_long_common_beginning_1", "a_long_common_beginning_2"], 12), distinct([1 / 3, 0.33334])
    (['…ginning_1', '…ginning_2'], ['0.3333', '0.33334'])
    """
    texts = [plain(level, 1000) for level in levels]
    if len(set(texts)) < len(texts):
        texts = [str(level).replace("$", r"\$") for level in levels]
    short = [plain(text.replace(r"\$", "$"), width) for text in texts]
    if len(set(short)) < len(short):
        alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
        shared = max(0, len(list(alike)) - 2 * width // 3)
        short = [plain(("…" if shared else "") + text[shared:].replace(r"\$", "$"), width) for text in texts]
    return [
        f"{text} ({short[: place + 1].count(text)})" if short.count(text) > 1 else text
        for place, text in enumerate(short)
    ]


def combinations(levels: pd.DataFrame) -> list[str]:
    """A label such as `lr=0.1, batch=8` for each row."""
    columns = []
    for name, column in levels.items():
        codes, values = pd.factorize(column, use_na_sentinel=False)
        texts = distinct([None if pd.isna(value) else value for value in values], 24)
        columns.append([f"{plain(name, 24)}={texts[code]}" for code in codes])
    return [", ".join(row) for row in zip(*columns, strict=True)]


class Series(NamedTuple):
    """The look of one line among several."""

    colour: Any
    marker: str
    label: str | None
    place: int

    @classmethod
    def of(cls, place: int, count: int, label: str | None) -> "Series":
        """More than there are colours get shades, in order."""
        colour = COLOURS[place] if count <= len(COLOURS) else mpl.colormaps["viridis"](0.9 * place / (count - 1))
        is_named = place % math.ceil(count / _NAMED_SERIES) == 0
        return cls(colour, MARKERS[place % len(MARKERS)], label if is_named else None, place % len(COLOURS))


class Inline(Figure):
    """A figure that a notebook shows, with or without pyplot."""

    def _repr_png_(self) -> bytes:
        with applied():
            self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def panels(count: int = 1, columns: int = 3, size: tuple[float, float] = (3.3, 2.8), **shared: Any) -> Any:
    """A figure and a flat list of `count` axes, each about `size` inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Inline(figsize=(max(4.6, size[0] * columns), size[1] * rows), layout="constrained")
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
        columns = max(1, min(columns, int(_LETTERS_PER_INCH * figure.get_figwidth() / (max(map(len, entries)) + 6))))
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
    low = max(low, axis.get_minpos())  # An interval may reach below zero.
    if 0 < low <= high < (200 if which == "y" else 20) * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 8 * low else ticker.MaxNLocator(5))
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_formatter(ticker.NullFormatter())


def suit_scale(axes: Axes, levels: Any) -> None:
    """Gives the x-axis the scale on which the levels lie more evenly. A zero may stand beside a logarithmic range."""
    levels = np.unique(np.asarray(levels, float))
    positive = levels[levels > 0]

    def unevenness(places: np.ndarray) -> float:
        return np.abs((places - places[0]) / np.ptp(places) - np.linspace(0, 1, len(places))).max()

    is_wide = len(positive) > 1 and levels[0] >= 0 and positive[-1] >= 4 * positive[0]
    if is_wide and (
        spans_decades(positive) if len(positive) == 2 else unevenness(np.log(positive)) < unevenness(positive)
    ):
        if levels[0] > 0:
            log_scale(axes, "x")
        else:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.6)
            axes.set_xlim(left=-0.3 * positive[0])
        if len(levels) <= _NAMED_SERIES:
            shown = levels[:: math.ceil(len(levels) / 6)]
            axes.set_xticks(shown, [f"{level:.3g}" for level in shown])
            axes.set_xticks([], minor=True)
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=bool((levels % 1 == 0).all())))


def over_seeds(
    axes: Axes,
    runs: pd.DataFrame,
    x: str,
    y: str,
    series: int | Series = 0,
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
    look = series if isinstance(series, Series) else Series.of(series % len(COLOURS), 1, label)
    colour, label, many = look.colour, look.label, (summary["seeds"] >= FEW_SEEDS).to_numpy()
    line = {"marker": look.marker, "linestyle": "-" if join else "none"}
    axes.plot(place[order], summary["mean"].to_numpy()[order], color=colour, label=label, **line)  # type: ignore[arg-type]
    axes.vlines(place[many], summary["mean_low"][many], summary["mean_high"][many], color=colour, linewidth=1.2)
    withheld = (summary["mean"].isna() & (summary["excluded"] > 0)).to_numpy()
    if pooled:
        height = np.full(withheld.sum(), 0.97 - 0.04 * look.place)
        axes.plot(place[withheld], height, "x", color=colour, transform=axes.get_xaxis_transform())
    few = runs[runs[x].isin(place[~many & ~withheld]) & (runs["status"] == "ok")]
    points = few[y].astype(float).groupby([few[x], few["seed"]]).mean()
    axes.scatter(points.index.get_level_values(0), points, s=9, color=colour, alpha=0.45, linewidths=0)


def name_ticks(axes: Axes, which: str, levels: Sequence[Any]) -> None:
    """Labels the positions 0, 1, … with `levels`, or with as many of them as fit."""
    shown = range(0, len(levels), math.ceil(len(levels) / 12))
    labels = distinct([None if pd.isna(levels[index]) else levels[index] for index in shown], 18)
    tilted = which == "x" and len(labels) * (max(map(len, labels)) + 1) > 36
    turn = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if tilted else {}
    getattr(axes, f"set_{which}ticks")(shown, labels, **turn)


def heat_map(axes: Axes, values: pd.DataFrame, form: str = ".3g", **colours: Any) -> Any:
    """A pivot table as cells, with their values if they fit. Cells with no value are grey."""
    grid = values.to_numpy(float)
    palette = mpl.colormaps[colours.pop("cmap", SEQUENTIAL)].with_extremes(bad=colours.pop("bad", "#dddddd"))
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
