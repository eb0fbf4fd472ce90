"""The claims of section S9. Table 3's numbers stand or fall together, so they are one claim."""

import numpy as np
import pandas as pd

from jaxsweep.claims import Claim, above, below, exactly

MODES = "system.modes"
PAPER = pd.DataFrame(
    {
        "gap": [0.601, 0.852, 1.169],
        "gap_sd": [0.074, 0.067, 0.061],
        "improvement": [0.856, 0.894, 0.921],
        "fidelity": [3.0e-8, 1.6e-8, 1.8e-8],
        "abs_w_s": [8.6e-9, 1.6e-8, 1.1e-8],
    },
    index=[10, 50, 100],
)
_BLIND = 1e-6
_CLOSE = 0.05


def noisy_system(runs: pd.DataFrame) -> pd.Series:
    return runs["system.q_s"] > runs["system.q_e"]


def means(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.groupby(MODES)[["gap", "improvement", "fidelity"]].mean()


def stated(runs: pd.DataFrame) -> pd.DataFrame:
    return means(runs[~noisy_system(runs)])


def largest_miss(ours: pd.DataFrame) -> float:
    return float((ours["gap"] / PAPER["gap"] - 1).abs().max())


def misdescribed(runs: pd.DataFrame) -> str:
    """Whether the fitted system, unlike the stated one, gives all of Table 3."""
    fitted = means(runs[noisy_system(runs)])
    if largest_miss(fitted) > _CLOSE or fitted["fidelity"].max() > _BLIND:
        return ""
    gaps = ", ".join(f"{gap:.3f}" for gap in fitted["gap"])
    return (
        "S9 probably misdescribes the system that was run. With no 1/√N and q_s > q_e, the optimum is blind and "
        f"the gaps are {gaps}. That system's coupling and q_s were fitted to the table."
    )


def same_cause(runs: pd.DataFrame) -> str:
    return "It has the same probable cause." if misdescribed(runs) else ""


CLAIMS = [
    Claim(
        "Table 3: the gaps at N = 10, 50 and 100 (largest relative difference)",
        paper="0.601, 0.852, 1.169",
        blocks=("paper", "fitted"),
        measure=exactly(lambda runs: largest_miss(stated(runs))),
        accepted=below(_CLOSE),
        form=".0%",
        assumed="The system as S9 states it. The next two claims rest on the same table.",
        diagnose=misdescribed,
    ),
    Claim(
        "The gap grows with N (at N = 100 over N = 10)",
        paper="1.95",
        number=1.95,
        blocks=("paper", "fitted"),
        measure=exactly(lambda runs: np.divide(*stated(runs)["gap"][[100, 10]])),
        accepted=above(1),
        diagnose=same_cause,
    ),
    Claim(
        "At N = 100, the optimal encoder is causally blind (mean fidelity)",
        paper="1.8e-8",
        blocks=("paper", "fitted"),
        measure=exactly(lambda runs: stated(runs)["fidelity"][100]),
        accepted=below(_BLIND),
        diagnose=same_cause,
    ),
]
