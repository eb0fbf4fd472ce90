"""Figures 4 to 7: how action coverage decides counterfactual prediction and planning."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.report.claims import Claim, below, near
from jaxsweep.report.intervals import Estimate, estimate, largest, median
from jaxsweep.studies.world_models import trends
from jaxsweep.studies.world_models.theorems import DELTA, ZERO
from jaxsweep.studies.world_models.trends import MAP, SIGMA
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


def attained(runs: pd.DataFrame) -> Estimate:
    excited = runs[runs[SIGMA] > 0]
    factors = excited["theorem3_cf"] / excited["theorem3_beh"] * excited[SIGMA] ** 2
    return estimate(factors.groupby([excited[MAP], excited["seed"]]).mean())


def worst_representation(runs: pd.DataFrame) -> Estimate:
    units = trends.paired(runs, SIGMA, "e_rep")
    return largest([[units[sigma]] for sigma in units], median)


CLAIMS = [
    Claim(
        "The least γ_rep over σ",
        "0.118",
        (),
        lambda r: Estimate.exact(r["gamma_rep"].min()),
        near(0.118, 5e-4),
        ".4f",
    ),
    Claim(
        "The largest γ_rep over σ",
        "0.140",
        (),
        lambda r: Estimate.exact(r["gamma_rep"].max()),
        near(0.14, 5e-4),
        ".4f",
    ),
    Claim(
        "The representation error stays low at every σ (largest median)",
        "low",
        (),
        worst_representation,
        below(0.05),
        assumed=f"{trends.TREND} Low means under 0.05.",
        reason="Training did not reach the optimum.",
    ),
    Claim(
        "At σ = 0, prediction is accurate on the policy's own actions (median error)",
        "low",
        (),
        trends.median_of("e_beh", lambda runs: runs[SIGMA] == 0),
        below(0.05),
        reason="Training did not reach the optimum.",
    ),
    trends.falls(
        "The counterfactual error falls with coverage (at σ = 0 over σ = 1)",
        "e_cf",
        SIGMA,
        "A fall is by half or more.",
    ),
    trends.falls("So does the error of the state component", "e_a", SIGMA),
    trends.falls("So does the error of the action component", "e_b", SIGMA),
    trends.falls("So does the planning error", "plan_error", SIGMA),
    Claim(
        "At σ = 1 the planning error is nearly eliminated (median)",
        "near 0",
        (),
        trends.median_of("plan_error", lambda runs: runs[SIGMA] == 1),
        below(0.0864),
        assumed="Near 0 means under a tenth of the error of doing nothing, which is 0.864.",
        reason="The model's error is comparable to the spacing of the candidates.",
    ),
    Claim(
        "Theorem 3's predictor amplifies its error by 1/σ² (measured factor × σ²)",
        "1",
        (),
        attained,
        near(1, 0.03),
        ".3f",
    ),
    Claim(
        "Corollary 1: at σ = 0, a predictor that is wrong by 1 off the policy has no error on it",
        "0",
        (),
        lambda runs: Estimate.exact(runs[runs[SIGMA] == 0].eval("theorem3_beh / theorem3_cf").max().round(8)),
        below(1e-8),
    ),
]

STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES),
        Exhibit(
            "fig4_counterfactual_field",
            "Figure 4. The lowest seed's prediction error from the state (1, 0), over the plane of actions.",
            field,
            AXES,
        ),
        Exhibit("fig5_transition_errors", f"Figure 5. Errors against coverage. {trends.SEEDS}", transitions, AXES),
        Exhibit(
            "fig6_reachable_sets",
            "Figure 6. Where the candidate plans end, truly and as the lowest seed's model predicts.",
            reachable,
            AXES,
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
        ),
        Exhibit(
            "theorem2",
            f"Theorem 2's quantities, as medians over maps and seeds. {trends.ESTIMATES}",
            trends.theorem_2(SIGMA),
            AXES,
        ),
    ],
    CLAIMS,
    "coverage",
    ("e_cf", "plan_error"),
)
