"""Figure 2, Tables 1 and 2, and which readings of the objective collapse."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.studies.linear_gaussian.claims import CLAIMS, HIGHEST, LOWEST, SYSTEM
from jaxsweep.studies.linear_gaussian.task import COLLAPSED_BELOW

AXES = (*SYSTEM, "objective")
NAMES = {
    "paper": "gradient through the target",
    "stop_gradient": "stop-gradient",
    "unit_variance": "unit-variance control",
}
COLOURS = dict(zip(NAMES, style.COLOURS, strict=False))
TABLE_1: dict[str, tuple[Callable[[pd.Series], float], float]] = {
    "Mean": (pd.Series.mean, 0.490),
    "Median": (pd.Series.median, 0.478),
    "Standard deviation": (pd.Series.std, 0.095),
    "Minimum": (pd.Series.min, 0.082),
    "Maximum": (pd.Series.max, 0.910),
    "Fraction > 0.90": (lambda f: (f > 0.9).mean(), 0.004),
    "Fraction > 0.80": (lambda f: (f > 0.8).mean(), 0.014),
    "Fraction > 0.70": (lambda f: (f > 0.7).mean(), 0.025),
    "Fraction < 0.50": (lambda f: (f < 0.5).mean(), 0.635),
    "Fraction < 0.30": (lambda f: (f < 0.3).mean(), 0.006),
}
TABLE_2 = HIGHEST | LOWEST


def by_objective(results: Results) -> dict[str, pd.DataFrame]:
    runs = results.table.dropna(subset="fidelity")
    return {name: runs[runs["objective"] == name] for name in NAMES if (runs["objective"] == name).any()}


def headline(results: Results) -> str:
    parts, sentences = by_objective(results), []
    for name, reading in {"paper": "gradients through the target", "stop_gradient": "a stop-gradient"}.items():
        if (runs := parts.get(name)) is not None:
            sentences.append(
                f"With {reading}, the mean causal fidelity is {runs['fidelity'].mean():.3f} (paper: 0.490), and "
                f"{runs['collapsed'].mean():.1%} of {len(runs):,} encoders collapse to nearly a constant."
            )
    if (runs := parts.get("unit_variance")) is not None:
        sentences.append(
            f"With the variance held at one, the fidelity is {runs['fidelity'].mean():.3f}, against "
            f"{runs['optimal_fidelity'].mean():.3f} in closed form (median difference "
            f"{(runs['fidelity'] - runs['optimal_fidelity']).abs().median():.3f})."
        )
    return " ".join(sentences)


def landscape(results: Results) -> Any:
    maps = {NAMES[name]: (runs, "fidelity") for name, runs in by_objective(results).items()}
    if not maps:
        return None
    if NAMES["unit_variance"] in maps:
        maps["control, closed form"] = (maps[NAMES["unit_variance"]][0], "optimal_fidelity")
    coupling = min(results.table["system.c"], key=lambda c: abs(c + 0.5))
    figure, panels = style.panels(len(maps), 2, size=(3.9, 3.1))
    for axes, (name, (runs, column)) in zip(panels, maps.items(), strict=True):
        axes.set_title(f"{name}, c = {coupling:g}")
        means = runs[runs["system.c"] == coupling].pivot_table(column, "system.a_e", "system.a_s")
        if means.size:
            image = style.heat_map(axes, means, ".2f", cmap=style.DIVERGING, vmin=0, vmax=1)
            axes.set(xlabel="system's persistence a_s", ylabel="environment's persistence a_e")
            style.outline(axes, means.to_numpy() > 0.5)
    figure.colorbar(image, ax=panels, label="causal fidelity")
    return figure


def collapse(results: Results) -> Any:
    parts = by_objective(results)
    if not parts:
        return None
    figure, (left, right) = style.panels(2, size=(4.3, 3.6))
    variances = {name: runs["variance_ratio"].clip(1e-16) for name, runs in parts.items() if name != "unit_variance"}
    for name, values in variances.items():
        bins = np.geomspace(values.min() / 1.1, values.max() * 1.1, 30)
        left.hist(values, bins, weights=np.full(len(values), 100 / len(values)), color=COLOURS[name], alpha=0.8)
    for name, runs in parts.items():
        look = {"color": COLOURS[name], "label": NAMES[name], "alpha": 0.6, "rasterized": True}
        right.plot(runs["slowest_fidelity"], runs["fidelity"], ".", ms=3, **look)
    left.axvline(COLLAPSED_BELOW, color=style.GREY, linestyle="--")
    left.annotate("← collapsed ", (COLLAPSED_BELOW, 0.97), xycoords=left.get_xaxis_transform(), ha="right", va="top")
    right.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, label="equal to the closed form")
    left.set(xscale="log", xlabel="MLP's variance / best linear encoder's", ylabel="% of runs")
    right.set(
        xlabel="fidelity of the slowest linear feature (closed form)", ylabel="causal fidelity of the trained MLP"
    )
    left.set_title("Does the encoder collapse to a constant?")
    right.set_title("Does it learn the slowest feature?")
    style.legend(figure)
    for handle in figure.legends[0].legend_handles:
        handle.set(markersize=10, alpha=1)
    return figure


def distribution(results: Results) -> pd.DataFrame:
    ours = {
        f"ours, {NAMES[name]}": [statistic(runs["fidelity"]) for statistic, _ in TABLE_1.values()]
        for name, runs in by_objective(results).items()
    }
    return pd.DataFrame({"statistic": list(TABLE_1), "paper": [value for _, value in TABLE_1.values()], **ours})


def extremes(results: Results) -> pd.DataFrame | None:
    parts: dict[tuple[str, str], pd.DataFrame] = {}
    for name, runs in by_objective(results).items():
        ranked = runs.groupby(SYSTEM)["fidelity"].agg(["mean", "std", "size"]).sort_values("mean")
        parts |= {(NAMES[name], "highest"): ranked[::-1].head(3), (NAMES[name], "lowest"): ranked.head(3)}
        if name != "unit_variance":
            parts[NAMES[name], "listed in the paper"] = ranked.loc[[key for key in TABLE_2 if key in ranked.index]]
    if not parts:
        return None
    frame = pd.concat(parts, names=["objective", "fidelity"]).reset_index()
    published = [TABLE_2.get(key, np.nan) for key in frame[SYSTEM].itertuples(index=False, name=None)]
    frame["paper's mean"] = pd.Series(published).where(frame["objective"] != NAMES["unit_variance"])
    return frame.rename(
        columns={"std": "s.d.", "size": "seeds"} | {name: name.removeprefix("system.") for name in SYSTEM}
    )


STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES),
        Exhibit(
            "collapse",
            "Left: how much of the best unit-norm linear encoder's variance each MLP keeps. The control has no scale, "
            "and is left out. Right: a point for each run, against the best linear encoder of unit variance.",
            collapse,
            AXES,
            needs=("slowest_fidelity",),
        ),
        Exhibit(
            "fig2_fidelity",
            "Figure 2. Causal fidelity, as the mean over seeds. The black line is where it crosses 0.5.",
            landscape,
            AXES,
        ),
        Exhibit(
            "table1_distribution",
            "Table 1. The distribution of causal fidelity over runs.",
            distribution,
            AXES,
        ),
        Exhibit(
            "table2_extremes",
            "Table 2. The systems with the highest and lowest mean fidelity.",
            extremes,
            AXES,
        ),
    ],
    CLAIMS,
    "linear_gaussian",
    ("fidelity", "variance_ratio"),
)
