"""Figures 4 to 7: how action coverage decides counterfactual prediction and planning."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.studies.world_models import trends
from jaxsweep.studies.world_models.claims import COVERAGE, MAP, SIGMA
from jaxsweep.studies.world_models.theorems import DELTA, ZERO
from jaxsweep.studies.world_models.views import FIELD_REACH, GOAL

AXES, EXPLORATION = (SIGMA, MAP), "exploration σ"


def headline(results: Results) -> str:
    medians = results.table.groupby(SIGMA)[["e_beh", "e_cf", "plan_error"]].median()
    return " ".join(
        f"At σ = {sigma:g}, the median error is {row['e_beh']:.3f} on the policy's own actions and "
        f"{row['e_cf']:.3f} on counterfactual ones, and plans end {row['plan_error']:.3f} from their goals."
        for sigma, row in medians.iloc[sorted({0, len(medians) - 1})].iterrows()
    )


def _panels(results: Results) -> Any:
    """A panel for each σ, with the views of the lowest seed under the first map."""
    observed = results.table[MAP].iloc[0]
    kept = dict(sorted(trends.views(results.where({MAP: observed}), SIGMA).items())[:12])
    if not kept:
        return None, []
    figure, panels = style.panels(len(kept), size=(2.8, 2.9), sharex=True, sharey=True)
    for axes, sigma in zip(panels, kept, strict=True):
        axes.set(title=f"σ = {sigma:g}, {style.plain(observed)}", aspect="equal")
    return figure, list(zip(panels, kept.values(), strict=True))


def field(results: Results) -> Any:
    figure, drawn = _panels(results)
    for axes, view in drawn:
        edge = FIELD_REACH * (1 + 1 / (len(view["field"]) - 1))
        largest = max(other["field"].max() for _, other in drawn)
        look = {"cmap": style.SEQUENTIAL, "vmin": 0, "vmax": largest, "origin": "lower"}
        image = axes.imshow(view["field"], extent=(-edge, edge, -edge, edge), **look)
        axes.plot(*view["mean_action"], "X", color="white", mec="black", ms=8, label="the policy's mean action")
        axes.set(xlabel="action a₁", ylabel="action a₂")
        axes.label_outer()
    if figure:
        figure.colorbar(image, ax=figure.axes, label="distance from the true mean next state", shrink=0.8)
        style.legend(figure)
    return figure


def transitions(results: Results) -> Any:
    names = {"e_beh": "error on behaviour actions", "e_cf": "error on counterfactual actions"}
    names |= {"amplification": "their ratio", "e_a": "state component E_A", "e_b": "action component E_B"}
    figure, _ = trends.by_map(results.table, SIGMA, EXPLORATION, names | {"e_rep": "representation error E_rep"})
    style.legend(figure)
    return figure


def reachable(results: Results) -> Any:
    figure, drawn = _panels(results)
    blue, red, green = style.COLOURS[:3]
    for axes, view in drawn:
        axes.plot(*view["reachable"].T, ".", color="#bbbbbb", ms=3, label="true endpoints")
        axes.plot(*view["imagined"].T, ".", color=blue, ms=2, label="predicted endpoints")
        ends = np.stack([view[name][view["chosen"]] for name in ("imagined", "reachable")])
        axes.plot(*ends.T, color=red, linewidth=1)
        axes.plot(*GOAL, "*", color="black", ms=11, label="goal")
        axes.plot(*ends[0], "s", color=green, ms=5, label="chosen, as predicted")
        axes.plot(*ends[1], "o", color=red, ms=5, label="chosen, as executed")
        axes.set(xlabel="z₁", ylabel="z₂")
        axes.label_outer()
    if figure:
        style.legend(figure, 3)
    return figure


def planning(results: Results) -> Any:
    figure, _ = trends.by_map(results.table, SIGMA, EXPLORATION, {"plan_error": "mean distance from the goal"})
    style.legend(figure, 4 if results.table[MAP].nunique() > 1 else 1)
    return figure


def theorem_3(results: Results) -> pd.DataFrame:
    means = results.table.groupby(SIGMA)[["rho_tr", "theorem3_beh", "theorem3_cf"]].mean().round(5)
    bound = DELTA / means["rho_tr"].where(means["rho_tr"] > ZERO)
    trained = results.table.groupby(SIGMA)["amplification"].median()
    means.columns = ["ρ_tr", "error on the policy", "error off it"]
    return means.assign(**{"δ / ρ_tr": bound, "trained models' ratio": trained}).reset_index()


STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES, needs=trends.THEORY),
        Exhibit(
            "fig4_counterfactual_field",
            "Figure 4. The lowest seed's prediction error from the state (1, 0), over the plane of actions.",
            field,
            AXES,
            needs=trends.THEORY,
        ),
        Exhibit(
            "fig5_transition_errors",
            f"Figure 5. Errors against coverage. {trends.SEEDS}",
            transitions,
            AXES,
            needs=trends.THEORY,
        ),
        Exhibit(
            "fig6_reachable_sets",
            "Figure 6. Where the candidate plans end, truly and as the lowest seed's model predicts.",
            reachable,
            AXES,
            needs=trends.THEORY,
        ),
        Exhibit(
            "fig7_planning",
            f"Figure 7. Planning error over the reachable goals. {trends.SEEDS}",
            planning,
            AXES,
        ),
        Exhibit(
            "theorem3",
            f"Theorem 3's predictor with δ = {DELTA}, measured on a sample. The last column is the median "
            "amplification of the trained models, whose counterfactual actions are N(0, 4I).",
            theorem_3,
            AXES,
            needs=trends.THEORY,
        ),
        Exhibit(
            "theorem2",
            f"Theorem 2's quantities, as medians over maps and seeds. {trends.ESTIMATES}",
            trends.theorem_2(SIGMA),
            AXES,
            needs=trends.THEORY,
        ),
    ],
    COVERAGE,
    "coverage",
    ("e_cf", "plan_error"),
)
