"""Figures 4 and 5, the paper's statistics, and the noise floor that explains the inflation."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.claims import proportion
from jaxsweep.report import style
from jaxsweep.studies.duffing_gru.claims import CLAIMS, PAIR, dominant, fisher, is_noise_floor, mann_whitney, median_of

AXES = ("system.alpha_e", "system.gamma", "condition")
COLOURS = dict(zip(("unconstrained", "grounded", "boundary"), style.COLOURS, strict=False))
MARKERS = dict(zip(COLOURS, style.MARKERS, strict=False))


def by_condition(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {name: runs[runs["condition"] == name] for name in COLOURS if (runs["condition"] == name).any()}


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


def dominance_maps(results: Results) -> Any:
    parts = by_condition(results.table)
    figure, panels = style.panels(len(parts), size=(3.7, 2.9))
    for axes, (name, runs) in zip(panels, parts.items(), strict=True):
        shares = runs.assign(share=dominant(runs)).pivot_table("share", "system.alpha_e", "system.gamma")
        image = style.heat_map(axes, shares, ".2f", vmin=0, vmax=1)
        axes.set(title=name, xlabel="coupling γ_SE", ylabel="environment's rate α_e")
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
            "median inflation": median_of(runs["ood_inflation"]).text(".2f"),
            "its quartiles": "{:.2f}, {:.2f}".format(*runs["ood_inflation"].quantile([0.25, 0.75])),
            "true dynamics": f"{runs['ood_floor'].median():.2f}",
            "on s alone": median_of(runs["ood_inflation_s"]).text(".2f"),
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
