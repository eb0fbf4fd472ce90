"""Figure 1, and the figures for sections S1–S3 and S5–S7."""

from typing import Any

import numpy as np

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.studies.linear_theory import Triangular, latent_risk, system_risk
from jaxsweep.studies.linear_theory.claims import CLAIMS, JUMP, SYSTEM, jumps, nz_optimal, reaches_nz

GRID = ("diagonal", "coupled")


def headline(results: Results) -> str:
    runs = results.table
    coupled = runs["system.c"] != 0
    return (
        f"The best linear encoder leaves the system's axis in {(~nz_optimal(runs[coupled])).sum()} of "
        f"{coupled.sum()} coupled configurations, and stays on it in {nz_optimal(runs[~coupled]).sum()} of "
        f"{(~coupled).sum()} uncoupled ones. In {(runs['theta_deg'].abs() > 45).sum()} of all {len(runs)} "
        "it reads more of the environment than of the system."
    )


def fidelities(results: Results) -> Any:
    runs = results.table.sort_values("abs_cos", ascending=False)
    figure, (axes,) = style.panels(size=(6.6, 3.0))
    first = 1
    for series, (sign, name) in enumerate({0: "c = 0", -1: "c < 0", 1: "c > 0"}.items()):
        values = runs.loc[np.sign(runs["system.c"]) == sign, "abs_cos"]
        if len(values):
            axes.plot(
                first + np.arange(len(values)),
                values,
                style.MARKERS[series],
                ms=3,
                label=f"{name} ({len(values)})",
            )
        first += len(values)
    axes.axhline(0.5**0.5, color=style.GREY, linestyle=":", label="45°")
    axes.set(xlabel="configuration, sorted within each group", ylabel="fidelity |cos θ*|", ylim=(-0.04, 1.04))
    style.legend(figure)
    return figure


def landscape(results: Results) -> Any:
    run = results.table.iloc[0]
    process = Triangular(*(run[name] for name in (*SYSTEM, "system.q_e"))).process()
    degrees = np.linspace(-90, 90, 721)
    encoders = np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)
    figure, panels = style.panels(2, size=(3.8, 3.0))
    drawn = [
        (latent_risk, "theta_deg", "latent risk R(θ)"),
        (system_risk, "system_deg", "system-prediction risk"),
    ]
    for axes, (risk, best, name) in zip(panels, drawn, strict=True):
        axes.plot(degrees, [risk(process, w) for w in encoders])
        axes.axvline(run[best], color=style.COLOURS[1], linestyle="--", label="optimum")
        axes.axvline(0, color=style.GREY, linestyle=":", label="NZ encoder")
        axes.set(xlabel="angle θ from the system (degrees)", ylabel=name, xticks=range(-90, 91, 45))
        axes.set_title(f"optimum at {run[best]:.1f}°")
        style.log_scale(axes)
    style.legend(figure)
    return figure


def bottleneck(results: Results) -> Any:
    runs = results.table.query("beta > 0").sort_values("beta")
    if runs.empty:
        return None
    figure, (axes,) = style.panels(size=(6.2, 3.8))
    for _, path in runs.groupby(list(SYSTEM)):
        degrees, is_jump = path["theta_deg"].to_numpy(), jumps(path)
        has_gap = np.append(is_jump | (np.abs(np.diff(degrees)) > 90), False)  # −90° and 90° are one encoder.
        broken = np.insert(path[["beta", "theta_deg"]].to_numpy(), np.flatnonzero(has_gap) + 1, np.nan, axis=0)
        colour, label = (style.COLOURS[0], f"jumps by over {JUMP}°") if is_jump.any() else ("#c4c4c4", "no such jump")
        axes.plot(*broken.T, linewidth=0.9, color=colour, label=label, zorder=1 + is_jump.any())
    crossings = runs.loc[reaches_nz(runs), "nz_beta"].unique()
    axes.axhline(0, color=style.GREY, linestyle=":", linewidth=1, label="NZ encoder")
    axes.plot(crossings, 0 * crossings, "o", color=style.COLOURS[1], label="NZ is the optimum")
    axes.set(xlabel="bottleneck weight β", ylabel="θ* (degrees)", yticks=range(-90, 91, 45))
    style.log_scale(axes, "x")
    style.legend(figure)
    return figure


def coupling_path(results: Results) -> Any:
    runs = results.table.sort_values("system.c")
    figure, (left, right) = style.panels(2, size=(3.8, 3.0))
    for axes, column, name in ((left, "theta_deg", "θ* (degrees)"), (right, "nz_curvature", "R″(0)")):
        axes.plot(runs["system.c"], runs[column], ".-", ms=2)
        axes.axhline(0, color=style.GREY, linewidth=0.6)
        axes.axvline(0.42, color=style.COLOURS[1], linestyle="--", label="the paper's bifurcation, c = 0.42")
        axes.set(xlabel="coupling c", ylabel=name)
    style.legend(figure)
    return figure


def failing_set(results: Results) -> Any:
    runs = results.table
    figure, (axes,) = style.panels(size=(5.2, 3.4))
    for series, (failing, name) in enumerate({False: "Δ ≤ 0", True: "Δ > 0: the environment beats NZ"}.items()):
        part = runs[(runs["delta"] > 0) == failing]
        axes.plot(part["system.c"], part["system.q_s"] / part["system.q_e"], style.MARKERS[series], ms=2, label=name)
    axes.set(xlabel="coupling c", ylabel="noise ratio ε")
    style.legend(figure)
    return figure


STUDY = Study(
    [
        Exhibit("finding", "", headline, SYSTEM, GRID),
        Exhibit(
            "fig1_fidelity",
            "Figure 1. How closely the best linear encoder follows the system.",
            fidelities,
            SYSTEM,
            GRID,
        ),
        Exhibit(
            "risk_landscape",
            "The two risks over all unit encoders, for one system.",
            landscape,
            (),
            ("lemma",),
        ),
        Exhibit(
            "bottleneck",
            "The optimum under an information bottleneck: a line for each coupled system, broken where it jumps.",
            bottleneck,
            (*SYSTEM, "beta"),
            ("bottleneck",),
            needs=("nz_beta",),
        ),
        Exhibit(
            "coupling_path",
            "The optimum, and the risk's curvature at NZ, as the coupling varies.",
            coupling_path,
            ("system.c",),
            ("path",),
        ),
        Exhibit(
            "failing_set",
            "A random sample of stable systems; a_s and a_e vary too.",
            failing_set,
            SYSTEM,
            ("sample",),
        ),
    ],
    CLAIMS,
    "linear_theory",
    ("fidelity", "risk"),
)
