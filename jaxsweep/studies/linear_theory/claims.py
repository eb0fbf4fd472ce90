"""The claims of sections S1–S3 and S5–S7."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.claims import Claim, above, below, exactly, near, proportion

SYSTEM = ("system.a_s", "system.a_e", "system.c", "system.q_s")
OUR_GRID = "The paper does not list its 160 configurations; docs/studies.md lists ours."
JUMP = 20  # Degrees between neighbouring values of β.
_ZERO_DEGREES = 1e-6


def nz_optimal(runs: pd.DataFrame) -> pd.Series:
    return runs["theta_deg"].abs() < _ZERO_DEGREES


def reaches_nz(runs: pd.DataFrame) -> pd.Series:
    """Whether NZ is the global optimum of a run's system at some β in the paper's range."""
    return runs["nz_beta"].between(1e-4, 1) & (runs["nz_beta_deg"].abs() < _ZERO_DEGREES)


def jumps(path: pd.DataFrame) -> np.ndarray:
    """Whether θ* jumps between each β of one system and the next. Angles that are 180° apart are one encoder."""
    degrees = path.sort_values("beta")["theta_deg"]
    return np.abs(np.diff(np.unwrap(degrees, period=180))) > JUMP


def first_crossing(runs: pd.DataFrame) -> str:
    run = runs[reaches_nz(runs)].sort_values(list(SYSTEM)).iloc[-1]
    return (
        f"At a_s = {run['system.a_s']:g}, a_e = {run['system.a_e']:g} and c = {run['system.c']:g}, for one, θ* is 0 at "
        f"β = {run['nz_beta']:.4g}. Each system has at most one such β, which a grid of seven values steps over."
    )


def curvature_root(runs: pd.DataFrame) -> float:
    """The coupling at which R″(0) first turns negative, interpolated along the path."""
    path = runs[runs["system.c"] >= 0].sort_values("system.c")
    after = int(np.argmax(path["nz_curvature"] < 0))
    pair = path.iloc[[after, after - 1]]
    return float(np.interp(0, pair["nz_curvature"], pair["system.c"]))


def leaves_at_once(runs: pd.DataFrame) -> str:
    path = runs[runs["system.c"] > 0].sort_values("system.c")
    if nz_optimal(path).any():
        return ""
    first = path.iloc[0]
    return f"There is no bifurcation: θ* is {first['theta_deg']:.2f}° already at c = {first['system.c']:g}."


def other_sign(runs: pd.DataFrame) -> str:
    is_mirrored = abs(runs["system_deg"].iloc[0] + 86.8) < 0.05
    return "Only the sign differs: the next system state is a_s·s + c·e, and c is negative." if is_mirrored else ""


def at_lemma(text: str, column: str, paper: str, **options: Any) -> Claim:
    """A number that the paper prints for Lemma S1's system, accepted to the digits that it prints."""
    value, digits = float(paper.rstrip("°")), len(paper.rstrip("°").partition(".")[2])
    return Claim(
        text,
        paper=paper,
        blocks=("lemma",),
        measure=exactly(lambda runs: runs[column].iloc[0]),
        accepted=near(value, 0.5 * 10**-digits),
        form=f".{digits + 1}f",
        **options,
    )


CLAIMS = [
    Claim(
        "NZ is optimal in the 40 diagonal configurations",
        paper="40",
        blocks=("diagonal",),
        measure=exactly(lambda runs: nz_optimal(runs).sum()),
        accepted=(40, 40),
        assumed=f"{OUR_GRID} They have q_s < q_e, the condition that S1.4 states.",
    ),
    Claim(
        "NZ is optimal in none of the 120 coupled configurations",
        paper="0",
        blocks=("coupled",),
        measure=exactly(lambda runs: nz_optimal(runs).sum()),
        accepted=(0, 0),
        assumed=OUR_GRID,
    ),
    at_lemma("Lemma S1: Σ₁₁", "sigma_ss", "2.312"),
    at_lemma("Lemma S1: Σ₁₂", "sigma_se", "-2.342"),
    at_lemma("Lemma S1: Σ₂₂", "sigma_ee", "2.525"),
    at_lemma("Lemma S1: the NZ encoder's risk", "nz_risk", "0.174"),
    at_lemma("Lemma S1: the environment encoder's risk, which is q_e", "env_risk", "0.100", identity=True),
    at_lemma("The optimal risk", "risk", "0.074"),
    at_lemma("The optimal angle θ*", "theta_deg", "43.7°"),
    Claim(
        "Theorem 1's example is environment-dominant (|θ*|)",
        paper="over 45°",
        blocks=("lemma",),
        measure=exactly(lambda runs: runs["theta_deg"].abs().iloc[0]),
        accepted=above(45),
        diagnose=lambda runs: (
            f"The example is {45 - runs['theta_deg'].abs().iloc[0]:.1f}° short, as the paper's own θ* is."
        ),
    ),
    Claim(
        "Theorem 1: some stable system has an environment-dominant optimum (count of 120)",
        paper="at least 1",
        blocks=("coupled",),
        measure=exactly(lambda runs: (runs["theta_deg"].abs() > 45).sum()),
        accepted=above(1),
    ),
    at_lemma("The least system-prediction risk, which is q_s", "system_risk", "0.050", identity=True),
    at_lemma("The angle of the system-prediction optimum", "system_deg", "86.8°", diagnose=other_sign),
    at_lemma("The best direction for compression", "compression_deg", "43.7°"),
    Claim(
        "The bottleneck never reaches NZ on a coupled system (systems where it does, of 120)",
        paper="0",
        blocks=("coupled",),
        needs=("nz_beta",),
        measure=exactly(lambda runs: reaches_nz(runs).sum()),
        accepted=(0, 0),
        assumed=f"{OUR_GRID} β takes any value in the paper's range, 0.0001 to 1.",
        diagnose=first_crossing,
    ),
    Claim(
        "The bottleneck's optimum moves smoothly with β (systems where it jumps, of 120)",
        paper="0",
        blocks=("bottleneck",),
        measure=exactly(lambda runs: sum(jumps(path).any() for _, path in runs.groupby(list(SYSTEM)))),
        accepted=(0, 0),
        assumed=f"{OUR_GRID} A jump is over {JUMP}° between values of β that are a tenth of a decade apart.",
    ),
    Claim(
        "The bottleneck's optimum jumps at β = 0 (degrees moved by β = 0.0001 at Lemma S1)",
        paper="a jump",
        blocks=("lemma", "lemma_bottleneck"),
        measure=exactly(lambda runs: np.ptp(runs.loc[runs["beta"] <= 1e-4, "theta_deg"])),
        accepted=above(0.1),
    ),
    Claim(
        "Δ > 0 at Lemma S1",
        paper="above 0",
        blocks=("lemma",),
        measure=exactly(lambda runs: runs["delta"].iloc[0]),
        accepted=above(1e-9),
        identity=True,
    ),
    Claim(
        "The set where Δ > 0 has positive measure (share of a random sample)",
        paper="above 0",
        blocks=("sample",),
        measure=lambda runs: proportion(runs["delta"] > 0),
        accepted=above(0.001),
        form=".1%",
        assumed="a_s and a_e uniform in ±0.99, c in ±1 and ε in 0.05 to 2.",
    ),
    Claim(
        "The optimum stays at NZ for 0 ≤ c < 0.42 (largest |θ*| there)",
        paper="0°",
        blocks=("path",),
        measure=exactly(lambda runs: runs.loc[runs["system.c"].between(0, 0.42, "left"), "theta_deg"].abs().max()),
        accepted=below(0.05),
        diagnose=leaves_at_once,
    ),
    Claim(
        "R″(0) changes sign at c ≈ 0.42",
        paper="0.42",
        blocks=("path",),
        measure=exactly(curvature_root),
        accepted=near(0.42, 0.005),
        diagnose=leaves_at_once,
    ),
    Claim(
        "The Bayes encoder is environment-dominant, and further from NZ than θ* (|θ| in degrees)",
        paper="over 45°",
        blocks=("lemma",),
        measure=exactly(lambda runs: runs["bayes_deg"].abs().iloc[0]),
        accepted=above(45),
    ),
    Claim(
        "The Bayes encoder's latent risk is below the NZ encoder's (ratio)",
        paper="under 1",
        blocks=("lemma",),
        measure=exactly(lambda runs: runs.eval("bayes_risk / nz_risk").iloc[0]),
        accepted=below(1),
    ),
]
