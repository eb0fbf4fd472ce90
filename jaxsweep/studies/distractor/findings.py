"""The phase diagram."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.studies.distractor.claims import CLAIMS, favoured, keeps, margin, outranked
from jaxsweep.studies.distractor.system import predictable_share

AXES = ("system.a_e", "system.sigma", "latent", "loss.inverse")


def title(inverse: float) -> str:
    return f"with action prediction (weight {inverse:g})" if inverse else "with whitening alone"


def headline(results: Results) -> str:
    sentences = []
    for inverse, runs in results.table.groupby("loss.inverse"):
        sides = {"above": favoured(runs), "below": outranked(runs)}
        counts = [f"{keeps(side).sum()} of {len(side)} runs {name}" for name, side in sides.items() if len(side)]
        if counts:
            sentences.append(
                f"{title(inverse).capitalize()}, the code keeps the system in {' and '.join(counts)} "
                "the predicted threshold, λ_s = a_e^(2k)."
            )
    return " ".join(sentences)


def phase_diagram(results: Results) -> Any:
    cells = results.table.groupby(["loss.inverse", "latent"])
    figure, panels = style.panels(
        len(cells), results.table["latent"].nunique(), size=(4.0, 2.9), sharex=True, sharey=True
    )
    sigma = np.linspace(0, 1, 101)
    for axes, ((inverse, latent), runs) in zip(panels, cells, strict=True):
        means = runs.groupby(["system.a_e", "system.sigma"], as_index=False)["r2_system"].mean()
        look = {"marker": "s", "s": 150, "cmap": style.SEQUENTIAL, "vmin": 0, "vmax": 1}
        points = axes.scatter(means["system.a_e"], means["system.sigma"], c=means["r2_system"], **look)
        share = predictable_share(runs["system.a_s"].iloc[0], runs["system.b"].iloc[0], sigma)
        label = "predicted boundary, λ_s = a_e^(2k): the system should be kept to its left"
        axes.plot(share ** (1 / (2 * latent)), sigma, color=style.COLOURS[1], linewidth=2, label=label)
        axes.set(
            title=f"k = {latent}, {title(inverse)}", xlabel="environment's persistence a_e", ylabel="exploration σ"
        )
        axes.margins(0.06, 0.1)
        axes.label_outer()
    figure.colorbar(points, ax=panels, label="R² of the system, from the code")
    style.legend(figure)
    return figure


def against_margin(results: Results) -> Any:
    figure, panels = style.panels(2, size=(4.0, 3.0), sharey=True)
    for axes, factor in zip(panels, ("system", "environment"), strict=True):
        for series, ((inverse, latent), runs) in enumerate(results.table.groupby(["loss.inverse", "latent"])):
            marker, label = style.MARKERS[series % len(style.MARKERS)], f"k = {latent}, {title(inverse)}"
            axes.plot(margin(runs), runs[f"r2_{factor}"], marker, ms=3.5, alpha=0.7, label=label)
        axes.axvline(0, color=style.GREY, linestyle=":")
        axes.set(xlabel="λ_s − a_e^(2k)", ylabel=f"R² of the {factor}")
    style.legend(figure, 2)
    return figure


def cells(results: Results) -> pd.DataFrame:
    runs = results.table.assign(margin=margin(results.table))
    return runs.groupby(list(AXES[::-1]), as_index=False)[["margin", "r2_system", "r2_environment"]].mean().round(3)


STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES),
        Exhibit(
            "phase_diagram",
            "How much of the system a code of k dimensions keeps, as the mean over seeds.",
            phase_diagram,
            AXES,
        ),
        Exhibit(
            "margin",
            "Each run against the predicted margin, which is positive where the system should be kept.",
            against_margin,
            AXES,
        ),
        Exhibit("cells", "Means over seeds.", cells, AXES),
    ],
    CLAIMS,
    "distractor",
    ("r2_system", "r2_environment"),
)
