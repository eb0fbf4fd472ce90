"""Figure 1, and the claims of sections S1–S3 and S5–S7."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.report.claims import Claim, above, below, near
from jaxsweep.report.intervals import Estimate, proportion
from jaxsweep.studies.linear_theory import Triangular, latent_risk, system_risk

SYSTEM = ("system.a_s", "system.a_e", "system.c", "system.q_s")
GRID = ("diagonal", "coupled")
OUR_GRID = "The paper does not list its 160 configurations; docs/studies.md lists ours."


def nz_optimal(runs: pd.DataFrame) -> pd.Series:
    return runs["theta_deg"].abs() < 1e-6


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
    figure, (axes,) = style.panels(size=(5.2, 3.0))
    for _, path in results.table.query("beta > 0").sort_values("beta").groupby(list(SYSTEM)):
        axes.plot(
            path["beta"],
            path["theta_deg"].abs(),
            ".-",
            color=style.COLOURS[0],
            alpha=0.35,
            linewidth=0.8,
            ms=3,
        )
    if not axes.lines:
        return None
    axes.set(xlabel="bottleneck weight β", ylabel="|θ*| (degrees)", ylim=(0, 93))
    style.log_scale(axes, "x")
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


def exactly(measure: Callable[[pd.DataFrame], Any]) -> Callable[[pd.DataFrame], Estimate]:
    return lambda runs: Estimate.exact(measure(runs))


def at_lemma(text: str, column: str, paper: str, reason: str = "") -> Claim:
    """A number that the paper prints for Lemma S1's system, accepted to the digits that it prints."""
    value, digits = float(paper.rstrip("°")), len(paper.rstrip("°").partition(".")[2])
    measure = exactly(lambda runs: runs.eval(column).iloc[0])
    return Claim(text, paper, ("lemma",), measure, near(value, 0.5 * 10**-digits), f".{digits + 1}f", reason=reason)


def curvature_root(runs: pd.DataFrame) -> float:
    """The coupling at which R″(0) first turns negative, interpolated along the path."""
    path = runs[runs["system.c"] >= 0].sort_values("system.c")
    after = int(np.argmax(path["nz_curvature"] < 0))
    pair = path.iloc[[after, after - 1]]
    return float(np.interp(0, pair["nz_curvature"], pair["system.c"]))


def quiet_system(runs: pd.DataFrame) -> pd.Series:
    return runs["system.q_s"] < runs["system.q_e"]


CLAIMS = [
    Claim(
        "NZ is optimal in the 40 diagonal configurations",
        "40",
        ("diagonal", "noisy_system"),
        exactly(lambda runs: nz_optimal(runs[quiet_system(runs)]).sum()),
        (40, 40),
        control=lambda runs: not nz_optimal(runs[~quiet_system(runs)]).any(),
        assumed=OUR_GRID,
        reason="It holds only because q_s < q_e. With q_s > q_e, NZ is optimal in none of the same systems.",
    ),
    Claim(
        "NZ is optimal in none of the 120 coupled configurations",
        "0",
        ("coupled",),
        exactly(lambda runs: nz_optimal(runs).sum()),
        (0, 0),
        assumed=OUR_GRID,
    ),
    at_lemma("Lemma S1: Σ₁₁", "sigma_ss", "2.312"),
    at_lemma("Lemma S1: Σ₁₂", "sigma_se", "-2.342"),
    at_lemma("Lemma S1: Σ₂₂", "sigma_ee", "2.525"),
    at_lemma("Lemma S1: the NZ encoder's risk", "nz_risk", "0.174"),
    at_lemma("Lemma S1: the environment encoder's risk", "env_risk", "0.100"),
    at_lemma("The optimal risk", "risk", "0.074"),
    at_lemma("The optimal angle θ*", "theta_deg", "43.7°"),
    Claim(
        "Theorem 1's example is environment-dominant (|θ*|)",
        "over 45°",
        ("lemma",),
        exactly(lambda runs: runs["theta_deg"].abs().iloc[0]),
        above(45),
        reason="The paper's own 43.7° is under 45°. The theorem needs a slightly stronger coupling.",
    ),
    Claim(
        "Theorem 1: some stable system has an environment-dominant optimum (count of 120)",
        "at least 1",
        ("coupled",),
        exactly(lambda runs: (runs["theta_deg"].abs() > 45).sum()),
        above(1),
    ),
    at_lemma("The least system-prediction risk", "system_risk", "0.050"),
    at_lemma(
        "The angle of the system-prediction optimum",
        "system_deg",
        "86.8°",
        "The sign is wrong: the next system state is a_s·s + c·e, and c is negative.",
    ),
    at_lemma("The best direction for compression", "compression_deg", "43.7°"),
    Claim(
        "The bottleneck never reaches NZ on a coupled system (least |θ*|)",
        "above 0°",
        ("bottleneck",),
        exactly(lambda runs: runs["theta_deg"].abs().min()),
        above(1e-6),
    ),
    Claim(
        "The bottleneck's optimum jumps at β = 0 (degrees moved by β = 0.0001 at Lemma S1)",
        "a jump",
        ("lemma", "lemma_bottleneck"),
        exactly(lambda runs: np.ptp(runs.loc[runs["beta"] <= 1e-4, "theta_deg"])),
        above(0.1),
        reason="The minimum at β = 0 is not degenerate, so it moves continuously with β.",
    ),
    Claim("Δ > 0 at Lemma S1", "above 0", ("lemma",), exactly(lambda runs: runs["delta"].iloc[0]), above(1e-9)),
    Claim(
        "The set where Δ > 0 has positive measure (share of a random sample)",
        "above 0",
        ("sample",),
        lambda runs: proportion(runs["delta"] > 0),
        above(0.001),
        ".1%",
        assumed="a_s and a_e uniform in ±0.99, c in ±1 and ε in 0.05 to 2.",
    ),
    Claim(
        "The optimum stays at NZ for 0 ≤ c < 0.42 (largest |θ*| there)",
        "0°",
        ("path",),
        exactly(lambda runs: runs.loc[runs["system.c"].between(0, 0.42, "left"), "theta_deg"].abs().max()),
        below(0.05),
        reason="There is no bifurcation: θ*(c) is smooth and odd, and leaves 0 for any c ≠ 0.",
    ),
    Claim(
        "R″(0) changes sign at c ≈ 0.42",
        "0.42",
        ("path",),
        exactly(curvature_root),
        near(0.42, 0.005),
        reason="It changes sign much earlier, and marks no bifurcation, because R′(0) is not zero for c ≠ 0.",
    ),
    Claim(
        "The Bayes encoder is environment-dominant, and further from NZ than θ* (|θ| in degrees)",
        "over 45°",
        ("lemma",),
        exactly(lambda runs: runs["bayes_deg"].abs().iloc[0]),
        above(45),
    ),
    Claim(
        "The Bayes encoder's latent risk is below the NZ encoder's (ratio)",
        "under 1",
        ("lemma",),
        exactly(lambda runs: runs.eval("bayes_risk / nz_risk").iloc[0]),
        below(1),
    ),
]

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
            "The optimum under an information bottleneck: a line for each coupled system. NZ is at 0°.",
            bottleneck,
            (*SYSTEM, "beta"),
            ("bottleneck",),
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
