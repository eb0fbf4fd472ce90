"""Figures 2 and 3: how the representation margin decides what the encoder learns."""

from typing import Any

import numpy as np

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.studies.world_models import trends
from jaxsweep.studies.world_models.claims import MAP, REPRESENTATION, Q
from jaxsweep.studies.world_models.theorems import ZERO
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


STUDY = Study(
    [
        Exhibit("finding", "", headline, (Q, MAP), needs=trends.THEORY),
        Exhibit(
            "fig2_recovery",
            "Figure 2. A polar grid of states (top), as observed (middle), and as the lowest seed's encoder "
            "recovers it after alignment (bottom). Colour is the true angle.",
            recovery,
            (Q, MAP),
            needs=trends.THEORY,
        ),
        Exhibit(
            "fig3_errors",
            f"Figure 3. Errors against the representation margin. {trends.SEEDS}",
            errors,
            (Q, MAP),
            needs=trends.THEORY,
        ),
        Exhibit(
            "theorem2",
            f"Theorem 2's quantities, as medians over maps and seeds. {trends.ESTIMATES}",
            trends.theorem_2(Q),
            (Q, MAP),
            needs=trends.THEORY,
        ),
    ],
    REPRESENTATION,
    "representation",
    ("e_rep", "e_tr"),
)
