"""Figure 3 and Table 3."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Exhibit, Results, Study
from jaxsweep.report import style
from jaxsweep.studies.high_dimensional.claims import CLAIMS, MODES, PAPER, noisy_system

AXES = (MODES, "system.c", "system.q_s")
AS_STATED = ("paper", "noisy_system")
_SMALLEST_DRAWN = 1e-12


def by_noise(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The paper's regime, and the control in which the system is the noisier part."""
    noisy = noisy_system(runs)
    parts = {"ours, q_s ≤ q_e": runs[~noisy], "control, q_s > q_e": runs[noisy]}
    return {name: part for name, part in parts.items() if len(part)}


def headline(results: Results) -> str:
    sentences = []
    for part in by_noise(results.table).values():
        means = part.groupby(MODES)[["gap", "fidelity"]].mean()
        noisy = noisy_system(part).all()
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


def diagnosis(results: Results) -> pd.DataFrame | None:
    runs = results.table
    is_fitted = np.isclose(runs["system.c"] / runs[MODES] ** 0.5, 0.212, atol=1e-4) & (runs["system.q_s"] == 0.533)
    if not is_fitted.any():  # The command has overridden it.
        return None
    ours = runs[is_fitted].set_index(MODES)[["gap", "improvement", "fidelity"]]
    published = PAPER[list(ours)].add_prefix("paper's ")
    return ours.join(published).rename_axis("N").reset_index()


STUDY = Study(
    [
        Exhibit("finding", "", headline, AXES, AS_STATED),
        Exhibit(
            "fig3_scaling",
            "Figure 3. Means ± one standard deviation over couplings and system noises. "
            f"Weights under {_SMALLEST_DRAWN:g} are drawn there.",
            scaling,
            AXES,
            AS_STATED,
        ),
        Exhibit("table3_scaling", "Table 3. Means over couplings and system noises.", table, AXES, AS_STATED),
        Exhibit(
            "table3_diagnosis",
            "A diagnosis, and no reproduction: no 1/√N, and a coupling and q_s that were fitted to Table 3.",
            diagnosis,
            AXES,
            ("fitted",),
        ),
    ],
    CLAIMS,
    "high_dimensional",
    ("gap", "fidelity"),
)
