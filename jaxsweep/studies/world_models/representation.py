"""Figures 2 and 3: how the representation margin decides what the encoder learns."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.report.claims import Claim, below
from jaxsweep.report.intervals import Estimate, largest, ratio
from jaxsweep.studies.world_models import trends
from jaxsweep.studies.world_models.theorems import ZERO
from jaxsweep.studies.world_models.trends import MAP, Q
from jaxsweep.studies.world_models.views import polar_grid


def headline(results: Results) -> str:
    runs = results.table
    sides = {"positive": runs["gamma_rep"] > ZERO, "negative": runs["gamma_rep"] < -ZERO}
    return (
        " ".join(
            f"Where the representation margin is {name}, the median representation error is "
            f"{runs.loc[side, 'e_rep'].median():.3f} and the median transition error is "
            f"{runs.loc[side, 'e_tr'].median():.3f} ({side.sum()} runs)."
            for name, side in sides.items()
            if side.any()
        )
        or f"At a representation margin of zero, the median representation error is {runs['e_rep'].median():.3f}."
    )


def recovery(results: Results) -> Any:
    q = min(results.table[Q], key=lambda q: abs(q - 0.5))
    kept, z = trends.views(results.where({Q: q}), MAP), polar_grid()
    if not kept:
        return None
    figure, panels = style.panels(3 * len(kept), len(kept), size=(2.3, 2.2))
    look = {
        "c": np.arctan2(z[:, 1], z[:, 0]),
        "cmap": "viridis",
        "s": 4,
        "linewidths": 0,
        "rasterized": True,
    }
    for column, (name, view) in enumerate(kept.items()):
        rows = {"z": z, "x": view["observed"], "Qᵀh(x)": view["recovered"]}
        for axes, (symbol, points) in zip(panels[column :: len(kept)], rows.items(), strict=True):
            axes.scatter(*points.T, **look)
            axes.set(xlabel=f"{symbol}₁", ylabel=f"{symbol}₂")
            axes.set_aspect("equal", "datalim")
        panels[column].set_title(f"{name}, q = {q:g}")
    return figure


def errors(results: Results) -> Any:
    runs = results.table.round({"gamma_rep": 5})
    names = {"e_rep": "representation error E_rep", "e_tr": "transition error E_tr"}
    figure, panels = trends.by_map(runs, "gamma_rep", "representation margin γ_rep", names)
    floor = runs.groupby("gamma_rep")["e_rep_floor"].mean()
    panels[0].plot(floor.index, floor, color=style.GREY, linestyle="--", label="floor from soft whitening")
    for axes in panels:
        axes.axvline(0, color=style.GREY, linestyle=":", linewidth=1)
    style.legend(figure, 5)
    return figure


def largest_step(runs: pd.DataFrame) -> Estimate:
    """The largest fall of the mean E_rep between neighbouring values of q, as a share of its whole range."""
    units = trends.paired(runs, Q, "e_rep")
    whole = units[units.mean().idxmax()] - units[units.mean().idxmin()]
    return largest([[units[before] - units[after], whole] for before, after in itertools.pairwise(units)], ratio)


CLAIMS = [
    Claim(
        "γ_rep = q − 0.36 (largest difference)",
        "0",
        (),
        lambda runs: Estimate.exact((runs["gamma_rep"] - runs[Q] + 0.36).abs().max().round(5)),
        below(1e-5),
    ),
    Claim(
        "With a positive margin, the encoder recovers the state up to a rotation (median E_rep at q ≥ 0.5)",
        "near 0",
        (),
        trends.median_of("e_rep", lambda runs: runs[Q] >= 0.5),
        below(0.05),
        assumed=f"{trends.TREND} Near 0 means under 5% of the state's variance.",
        reason="Training did not reach the optimum.",
    ),
    trends.falls(
        "The representation error falls as the margin grows (at q = 0.1 over q = 0.6)",
        "e_rep",
        Q,
        "A fall is by half or more. The whitening floor alone falls by a factor of 3.2 over this range.",
    ),
    trends.falls("The transition error falls too (at q = 0.1 over q = 0.6)", "e_tr", Q),
    Claim(
        "The error changes smoothly through γ_rep = 0 (share of its fall that is in one step of q)",
        "smooth",
        (),
        largest_step,
        below(0.5),
        ".0%",
        assumed="Smooth means that no one of the six steps holds half of the fall.",
        reason="Under whitening alone, a quadratic feature is more predictable than the weaker state "
        "for q < 0.36, so the optimum itself changes there.",
    ),
]

STUDY = Study(
    [
        Exhibit("finding", "", headline, (Q, MAP)),
        Exhibit(
            "fig2_recovery",
            "Figure 2. A polar grid of states (top), as observed (middle), and as the lowest seed's encoder "
            "recovers it after alignment (bottom). Colour is the true angle.",
            recovery,
            (Q, MAP),
        ),
        Exhibit(
            "fig3_errors",
            f"Figure 3. Errors against the representation margin. {trends.SEEDS}",
            errors,
            (Q, MAP),
        ),
        Exhibit(
            "theorem2",
            f"Theorem 2's quantities, as medians over maps and seeds. {trends.ESTIMATES}",
            trends.theorem_2(Q),
            (Q, MAP),
        ),
    ],
    CLAIMS,
    "representation",
    ("e_rep", "e_tr"),
)
