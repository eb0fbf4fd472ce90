"""Figure 3 and Table 3."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.report.claims import Claim, above, below, near
from jaxsweep.report.intervals import Estimate

MODES = "system.modes"
AXES = (MODES, "system.c", "system.q_s")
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
_SMALLEST_DRAWN = 1e-12


def by_noise(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The paper's regime, and the control in which the system is the noisier part."""
    noisy = runs["system.q_s"] > runs["system.q_e"]
    parts = {"ours, q_s ≤ q_e": runs[~noisy], "control, q_s > q_e": runs[noisy]}
    return {name: part for name, part in parts.items() if len(part)}


def headline(results: Results) -> str:
    sentences = []
    for part in by_noise(results.table).values():
        means = part.groupby(MODES)[["gap", "fidelity"]].mean()
        noisy = (part["system.q_s"] > part["system.q_e"]).all()
        setting = "Where the system is noisier than the environment" if noisy else "With the system as specified"
        gaps = ", ".join(f"{gap:.3g} at N = {modes}" for modes, gap in means["gap"].items())
        sentences.append(f"{setting}, the mean gap is {gaps}, and the mean fidelity is {part['fidelity'].mean():.3f}.")
    return " ".join([*sentences, "The paper reports gaps from 0.60 to 1.17 and a fidelity near 1e-8."])


def scaling(results: Results) -> Any:
    figure, (left, right) = style.panels(2, size=(3.8, 3.1))
    for series, (name, part) in enumerate(by_noise(results.table).items()):
        groups, look = part.groupby(MODES), {"marker": style.MARKERS[series], "capsize": 3, "label": name}
        means, spreads = groups[["gap", "abs_w_s"]].mean(), groups[["gap", "abs_w_s"]].std(ddof=0)
        left.errorbar(means.index, means["gap"], spreads["gap"], **look)
        right.errorbar(
            means.index,
            means["abs_w_s"].clip(_SMALLEST_DRAWN),
            spreads["abs_w_s"] * (means["abs_w_s"] > _SMALLEST_DRAWN),
            **look,
        )
    paper = {"color": style.GREY, "marker": "x", "linestyle": "--", "label": "paper"}
    left.errorbar(PAPER.index, PAPER["gap"], PAPER["gap_sd"], capsize=3, **paper)
    right.errorbar(PAPER.index, PAPER["abs_w_s"], **paper)
    left.set(xlabel="environment modes N", ylabel="gap R_NZ − R*")
    right.set(xlabel="environment modes N", ylabel="system weight |w_s|")
    style.log_scale(right)
    style.legend(figure)
    return figure


def table(results: Results) -> pd.DataFrame:
    def means(part: pd.DataFrame) -> pd.DataFrame:
        groups = part.groupby(MODES)
        return groups[list(PAPER.drop(columns="gap_sd"))].mean().assign(gap_sd=groups["gap"].std(ddof=0))

    parts = {name: means(part) for name, part in by_noise(results.table).items()} | {"paper": PAPER}
    frame = pd.concat(parts, names=["source", "N"])[list(PAPER)].reset_index()
    return frame.rename(columns={"gap_sd": "gap s.d.", "abs_w_s": "|w_s|"})


def mean_at(column: str, modes: int) -> Any:
    return lambda runs: Estimate.exact(runs.loc[runs[MODES] == modes, column].mean())


CLAIMS = [
    *(
        Claim(
            f"The mean gap at N = {modes}",
            f"{gap}",
            ("paper",),
            mean_at("gap", modes),
            near(gap, 0.0005),
            ".4f",
            reason="Table 3 does not follow from S9: the gap cannot exceed the NZ risk, which is under 0.19.",
        )
        for modes, gap in PAPER["gap"].items()
    ),
    Claim(
        "The gap grows with N (at N = 100 over N = 10)",
        "1.95",
        ("paper",),
        lambda runs: Estimate.exact(np.divide(*runs.groupby(MODES)["gap"].mean()[[100, 10]])),
        above(1),
        reason="The coupling is scaled by 1/√N, so the gap settles as N grows.",
    ),
    Claim(
        "At N = 100, prediction is 92% better than the causal encoder's",
        "92.1%",
        ("paper",),
        mean_at("improvement", 100),
        near(0.921, 0.0005),
        ".2%",
        reason="No encoder's risk is below the smaller of q_s and q_e, and the coupling adds to that.",
    ),
    Claim(
        "At N = 100, the optimal encoder is causally blind (mean fidelity)",
        "1.8e-8",
        ("paper",),
        mean_at("fidelity", 100),
        below(1e-6),
        reason="With q_s < q_e the optimum mostly reads the system. It is blind only in our control, with q_s > q_e.",
    ),
]

STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES),
        Exhibit(
            "fig3_scaling",
            "Figure 3. Means ± one standard deviation over couplings and system noises. "
            f"Weights under {_SMALLEST_DRAWN:g} are drawn there.",
            scaling,
            AXES,
        ),
        Exhibit("table3_scaling", "Table 3. Means over couplings and system noises.", table, AXES),
    ],
    CLAIMS,
    "high_dimensional",
    ("gap", "fidelity"),
)
