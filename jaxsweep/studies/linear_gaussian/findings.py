"""Figure 2, Tables 1 and 2, and the control that shows the collapse."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.report.claims import Claim, above, below, near
from jaxsweep.report.intervals import Estimate, estimate
from jaxsweep.studies.linear_gaussian.task import COLLAPSED_BELOW

SYSTEM = ["system.a_s", "system.a_e", "system.c"]
AXES = (*SYSTEM, "objective")
NAMES = {"paper": "paper's objective", "unit_variance": "unit-variance control"}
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
TABLE_2 = {(0.9, 0.95, -0.95): 0.786, (0.9, 0.95, -0.8): 0.785, (0.9, 0.95, -0.5): 0.782}
TABLE_2 |= {(0.3, 0.98, 0.98): 0.375, (0.1, 0.98, 0.98): 0.389, (0.01, 0.98, 0.98): 0.390}


def by_objective(results: Results) -> dict[str, pd.DataFrame]:
    runs = results.table.dropna(subset="fidelity")
    return {name: runs[runs["objective"] == name] for name in NAMES if (runs["objective"] == name).any()}


def headline(results: Results) -> str:
    parts, sentences = by_objective(results), []
    if (runs := parts.get("paper")) is not None:
        sentences.append(
            f"Under the paper's objective the mean causal fidelity is {runs['fidelity'].mean():.3f} (paper: 0.490), "
            f"and {runs['collapsed'].mean():.1%} of {len(runs):,} encoders have collapsed to nearly a constant: "
            f"the median variance is {runs['variance_ratio'].median():.1e} of the best linear encoder's."
        )
        if runs["collapsed"].mean() > 0.5:
            sentences.append(
                "A constant predicts itself perfectly, so the low risk and the fidelity describe that collapse."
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
    figure, panels = style.panels(len(maps), size=(3.4, 3.1))
    for axes, (name, (runs, column)) in zip(panels, maps.items(), strict=True):
        axes.set_title(f"{name}, c = {coupling:g}")
        means = runs[runs["system.c"] == coupling].pivot_table(column, "system.a_e", "system.a_s")
        if means.size:
            image = style.heat_map(axes, means, ".2f", cmap=style.DIVERGING, vmin=0, vmax=1)
            style.outline(axes, means.to_numpy() > 0.5)
    figure.colorbar(image, ax=panels, label="causal fidelity")
    return figure


def collapse(results: Results) -> Any:
    parts = by_objective(results)
    if not parts:
        return None
    figure, (left, middle, right) = style.panels(3, size=(3.3, 3.1))
    for name, runs in parts.items():
        look = {"color": style.COLOURS[name != "paper"], "alpha": 0.7}
        left.hist(np.log10(runs["variance_ratio"].clip(1e-16)), bins=30, label=NAMES[name], **look)
        middle.hist(np.log10(runs["normalized_risk"].clip(1e-16, 1e16)), bins=30, **look)
        right.plot(runs["optimal_fidelity"], runs["fidelity"], ".", ms=2.5, rasterized=True, **look)
    left.axvline(np.log10(COLLAPSED_BELOW), color=style.GREY, linestyle="--", label="collapse threshold")
    middle.axvline(0, color=style.GREY, linestyle=":", label="no better than predicting the mean")
    right.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8)
    left.set(xlabel="log₁₀ variance / best linear encoder's", ylabel="runs")
    middle.set(xlabel="log₁₀ risk / variance", ylabel="runs")
    right.set(xlabel="fidelity of the objective's linear optimum", ylabel="fidelity of the MLP")
    style.legend(figure)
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
        if name == "paper":
            parts[NAMES[name], "listed in the paper"] = ranked.loc[[key for key in TABLE_2 if key in ranked.index]]
    if not parts:
        return None
    frame = pd.concat(parts, names=["objective", "fidelity"]).reset_index()
    published = [TABLE_2.get(key, np.nan) for key in frame[SYSTEM].itertuples(index=False, name=None)]
    frame["paper's mean"] = pd.Series(published).where(frame["objective"] == NAMES["paper"])
    return frame.rename(
        columns={"std": "s.d.", "size": "seeds"} | {name: name.removeprefix("system.") for name in SYSTEM}
    )


def over_seeds(value: Callable[[pd.DataFrame], Any]) -> Callable[[pd.DataFrame], Estimate]:
    """The mean over seeds of a value computed from each seed's runs."""
    return lambda runs: estimate([value(part.dropna(subset="fidelity")) for _, part in runs.groupby("seed")])


def mostly_collapsed(runs: pd.DataFrame) -> bool:
    return bool(runs["collapsed"].mean() > 0.5)


def regime_contrast(runs: pd.DataFrame) -> float:
    a_s, a_e = runs["system.a_s"], runs["system.a_e"]
    return runs["fidelity"][(a_s >= 0.7) & (a_e <= 0.9)].mean() - runs["fidelity"][(a_s <= 0.1) & (a_e >= 0.95)].mean()


INFERRED = (
    "The grid is inferred: 7 a_s × 7 a_e × 11 c at ε = 0.05. The paper's filter leaves 380 configurations, "
    "not 539, and excludes every row of its Table 2."
)
COLLAPSE = "Most encoders have collapsed, and a nearly constant network has no reason to prefer either coordinate."
CLAIMS = [
    Claim(
        "The mean causal fidelity is about a half",
        "0.490",
        ("paper",),
        over_seeds(lambda runs: runs["fidelity"].mean()),
        near(0.49, 0.095),
        ".3f",
        mostly_collapsed,
        assumed=f"{INFERRED} The accepted range is the paper's standard deviation either way.",
        reason=COLLAPSE,
    ),
    Claim(
        "Few runs have a fidelity above 0.70",
        "2.5%",
        ("paper",),
        over_seeds(lambda runs: (runs["fidelity"] > 0.7).mean()),
        below(0.05),
        ".1%",
        mostly_collapsed,
        assumed="Up to twice the paper's share counts as few.",
        reason=COLLAPSE,
    ),
    Claim(
        "The MLP's risk is at least 99% below the best linear encoder's (mean ratio)",
        "0.007",
        ("paper",),
        over_seeds(lambda runs: (runs["risk"] / runs["linear_risk"]).mean()),
        below(0.01),
        ".2g",
        mostly_collapsed,
        assumed="The method as stated, with no constraint on the encoder's scale. The authors' own runs may differ.",
        reason="The linear encoder is held to unit norm and the MLP is not, so it lowers its risk by shrinking.",
    ),
    Claim(
        "Fidelity is higher for a_s ≥ 0.7, a_e ≤ 0.9 than for a_s ≤ 0.1, a_e ≥ 0.95 (difference)",
        "above 0",
        ("paper",),
        over_seeds(regime_contrast),
        above(0),
        ".3f",
        reason="The fidelity of a collapsed encoder depends little on the dynamics.",
    ),
    Claim(
        "Most encoders track the environment more than the system (share with fidelity < 0.5)",
        "63.5%",
        ("paper",),
        over_seeds(lambda runs: (runs["fidelity"] < 0.5).mean()),
        above(0.5),
        ".0%",
        mostly_collapsed,
        reason=COLLAPSE,
    ),
]

STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES),
        Exhibit(
            "collapse",
            "Collapse, and the control. Left: how much of the best linear encoder's variance each MLP keeps; "
            "the control's objective has no scale, so the threshold does not apply to it. "
            "Middle: its risk relative to its own variance. Right: its fidelity against the closed form.",
            collapse,
            AXES,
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
