"""Figures 4 and 5, the paper's statistics, and the noise floor that explains the inflation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import intervals, style
from jaxsweep.report.claims import Claim, above, below
from jaxsweep.report.intervals import Estimate, estimate, proportion

AXES = ("system.alpha_e", "system.gamma", "condition")
COLOURS = dict(zip(("unconstrained", "grounded", "boundary"), style.COLOURS, strict=False))
MARKERS = dict(zip(COLOURS, style.MARKERS, strict=False))
PAIR = ("unconstrained", "grounded")


def by_condition(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {name: runs[runs["condition"] == name] for name in COLOURS if (runs["condition"] == name).any()}


def dominant(runs: pd.DataFrame, threshold: float = 1.0) -> pd.Series:
    return runs["dominance_ratio"] > threshold


def median(values: pd.Series) -> Estimate:
    return estimate(values, statistic=intervals.median)


def fisher(runs: pd.DataFrame, threshold: float = 1.0) -> Any:
    flags = [dominant(runs[runs["condition"] == name], threshold) for name in PAIR]
    return stats.fisher_exact([[part.sum(), (~part).sum()] for part in flags])


def mann_whitney(runs: pd.DataFrame, column: str = "ood_inflation") -> Any:
    return stats.mannwhitneyu(*(runs.loc[runs["condition"] == name, column] for name in PAIR))


def headline(results: Results) -> str:
    sentences = [
        f"{name.capitalize()} GRUs are environment-dominant in {dominant(runs).sum()} of {len(runs)} tasks, and a "
        f"shift of the environment multiplies their error by {runs['ood_inflation'].median():.2f} (median); "
        f"it multiplies that of the true dynamics by {runs['ood_floor'].median():.2f}."
        for name, runs in by_condition(results.table).items()
    ]
    if (runs := by_condition(results.table).get("unconstrained")) is not None:
        sentences.append(
            f"Scored on the system alone, the unconstrained factor is {runs['ood_inflation_s'].median():.2f}."
        )
        if is_noise_floor(runs):
            sentences.append("So the inflation is the environment's own noise, not a fragile representation.")
    return " ".join(sentences)


def is_noise_floor(runs: pd.DataFrame) -> bool:
    """Whether there is inflation, no more than the true dynamics', and none on the system; all within 10%."""
    medians = runs.loc[runs["condition"] == "unconstrained", ["ood_inflation", "ood_floor", "ood_inflation_s"]].median()
    inflation, floor, on_system = medians
    return bool(1.1 < inflation < 1.1 * floor and abs(on_system - 1) < 0.1)


def dominance_maps(results: Results) -> Any:
    parts = by_condition(results.table)
    figure, panels = style.panels(len(parts), size=(3.7, 2.9))
    for axes, (name, runs) in zip(panels, parts.items(), strict=True):
        shares = runs.assign(share=dominant(runs)).pivot_table("share", "system.alpha_e", "system.gamma")
        image = style.heat_map(axes, shares, ".2f", vmin=0, vmax=1)
        axes.set_title(name)
    figure.colorbar(image, ax=panels, label="share environment-dominant")
    return figure


def dominance_and_inflation(results: Results) -> Any:
    parts = by_condition(results.table)
    figure, (left, right) = style.panels(2, size=(3.9, 3.2))
    for place, (name, runs) in enumerate(parts.items()):
        share, colour = proportion(dominant(runs)), COLOURS[name]
        left.bar(place, share.value, 0.6, color=colour)
        left.vlines(place, share.low, share.high, color="black")
        right.plot(
            runs["dominance_ratio"],
            runs["ood_inflation"],
            MARKERS[name],
            color=colour,
            ms=3.5,
            alpha=0.7,
            label=name,
        )
        right.axhline(runs["ood_floor"].median(), color=style.GREY, linestyle="--", linewidth=1, label="true dynamics")
    right.axvline(1, color=style.GREY, linestyle=":", linewidth=1, label="dominance threshold")
    left.set(xticks=range(len(parts)), xticklabels=list(parts), ylabel="share environment-dominant", ylim=(0, 1))
    right.set(xlabel="correlation ratio, environment / system", ylabel="OOD inflation of the MSE")
    style.legend(figure)
    return figure


def noise_floor(results: Results) -> Any:
    columns = {
        "ood_inflation": "paper's metric",
        "ood_floor": "true dynamics",
        "ood_inflation_s": "on s alone",
    }
    parts = by_condition(results.table)
    figure, panels = style.panels(len(parts), size=(3.5, 2.8), sharey=True)
    for axes, (name, runs) in zip(panels, parts.items(), strict=True):
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(runs))
        for place, column in enumerate(columns):
            axes.plot(place + jitter, runs[column], MARKERS[name], color=COLOURS[name], ms=3, alpha=0.6)
            axes.hlines(runs[column].median(), place - 0.3, place + 0.3, color="black", zorder=3)
        axes.set(title=name, xticks=range(3), xticklabels=list(columns.values()), ylabel="OOD inflation of the MSE")
    return figure


def conditions(results: Results) -> pd.DataFrame:
    def describe(runs: pd.DataFrame) -> dict[str, Any]:
        return {
            "tasks": str(len(runs)),
            "dominant at 1.00": proportion(dominant(runs)).text(".0%"),
            "dominant at 1.05": proportion(dominant(runs, 1.05)).text(".0%"),
            "median inflation": median(runs["ood_inflation"]).text(".2f"),
            "its quartiles": "{:.2f}, {:.2f}".format(*runs["ood_inflation"].quantile([0.25, 0.75])),
            "true dynamics": f"{runs['ood_floor'].median():.2f}",
            "on s alone": median(runs["ood_inflation_s"]).text(".2f"),
        }

    described = {name: describe(runs) for name, runs in by_condition(results.table).items()}
    return pd.DataFrame(described).reset_index(names="statistic")


def tests(results: Results) -> pd.DataFrame | None:
    runs = results.table
    if not set(PAIR) <= set(runs["condition"]):
        return None
    found = {
        "Fisher's odds ratio, dominance at 1.00": fisher(runs),
        "Fisher's odds ratio, dominance at 1.05": fisher(runs, 1.05),
        "Mann–Whitney U, inflation": mann_whitney(runs),
        "Mann–Whitney U, inflation on s alone": mann_whitney(runs, "ood_inflation_s"),
    }
    return pd.DataFrame([(name, *test) for name, test in found.items()], columns=["test", "statistic", "p"])


def under(condition: str, measure: Callable[[pd.DataFrame], Estimate]) -> Callable[[pd.DataFrame], Estimate]:
    return lambda runs: measure(runs[runs["condition"] == condition])


START = (
    "Trajectories start from N(0, 0.5²) with no burn-in, and noise is scaled by Δt. Of nine readings of the "
    "paper tried in a pilot, this was the closest, and dominance moves with the start distribution."
)
DOMINANCE = "Both correlations are near 1, so the threshold splits on small differences that depend on the start."
FLOOR = "The true dynamics inflate as much, because the shift doubles the noise of e. On s alone there is no inflation."
CLAIMS = [
    Claim(
        "Unconstrained GRUs are environment-dominant in about half of the tasks",
        "55% [41%, 68%]",
        (),
        under("unconstrained", lambda runs: proportion(dominant(runs))),
        (0.41, 0.68),
        ".0%",
        paper_interval=True,
        assumed=f"{START} The stated grid has 120 tasks; the paper reports 100.",
        reason=DOMINANCE,
    ),
    Claim(
        "Grounded GRUs are environment-dominant in about a quarter",
        "24% [15%, 38%]",
        (),
        under("grounded", lambda runs: proportion(dominant(runs))),
        (0.15, 0.38),
        ".0%",
        paper_interval=True,
        reason=DOMINANCE,
    ),
    Claim(
        "The two shares differ (Fisher's p)",
        "0.0023",
        (),
        lambda runs: Estimate.exact(fisher(runs).pvalue),
        below(0.05),
        ".2g",
        reason=DOMINANCE,
    ),
    Claim(
        "At a threshold of 1.05, dominance almost vanishes",
        "1 of 100",
        (),
        lambda runs: proportion(dominant(runs, 1.05)),
        (0.002, 0.054),
        ".1%",
        paper_interval=True,
        assumed="The accepted range is Wilson's interval for the paper's count.",
        reason=DOMINANCE,
    ),
    Claim(
        "The shift inflates the unconstrained error (median)",
        "1.82",
        (),
        under("unconstrained", lambda runs: median(runs["ood_inflation"])),
        (1.66, 1.89),
        ".2f",
        is_noise_floor,
        paper_interval=True,
        assumed="The accepted ranges for inflation are the paper's quartiles.",
        reason=FLOOR,
    ),
    Claim(
        "It leaves the grounded error as it is (median)",
        "1.00",
        (),
        under("grounded", lambda runs: median(runs["ood_inflation"])),
        (0.97, 1.08),
        ".2f",
        paper_interval=True,
    ),
    Claim(
        "The two inflations differ (Mann–Whitney p)",
        "under 1e-15",
        (),
        lambda runs: Estimate.exact(mann_whitney(runs).pvalue),
        below(1e-15),
        ".1e",
        is_noise_floor,
        reason="The conditions are scored on different coordinates, and only e becomes noisier.",
    ),
    Claim(
        "The unconstrained representation is fragile: its prediction of the system degrades (median)",
        "fragile",
        (),
        under("unconstrained", lambda runs: median(runs["ood_inflation_s"])),
        above(1.1),
        ".2f",
        assumed="Fragile means at least 10% worse on s.",
        reason=FLOOR,
    ),
]

STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES),
        Exhibit(
            "fig4_dominance",
            "Figure 4. The share of seeds whose GRU is environment-dominant.",
            dominance_maps,
            AXES,
        ),
        Exhibit(
            "fig5_inflation",
            "Figure 5. Left: dominance over all tasks, with exact 95% intervals. Right: a point for each task.",
            dominance_and_inflation,
            AXES,
        ),
        Exhibit(
            "noise_floor",
            "The control: each task's inflation, beside that of the true dynamics and that on the system alone. "
            "Black lines are medians.",
            noise_floor,
            AXES,
        ),
        Exhibit("conditions", "Each condition over all tasks, with 95% intervals.", conditions, AXES),
        Exhibit("tests", "Unconstrained against grounded, two-sided.", tests, AXES),
    ],
    CLAIMS,
    "duffing_gru",
    ("dominance_ratio", "ood_inflation"),
)
