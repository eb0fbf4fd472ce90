"""The claims about the GRUs, and the statistics that the paper tests them with."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from scipy import stats

from jaxsweep.claims import Claim, Estimate, above, below, estimate, exactly, median, proportion

PAIR = ("unconstrained", "grounded")
PAPER = ("paper",)
START = (
    "Trajectories start from N(0, 0.5²) with no burn-in, and noise is scaled by Δt. Of nine readings of the "
    "paper tried in a pilot, this was the closest, and dominance moves with the start distribution."
)


def dominant(runs: pd.DataFrame, threshold: float = 1.0) -> pd.Series:
    return runs["dominance_ratio"] > threshold


def median_of(values: pd.Series) -> Estimate:
    return estimate(values, statistic=median)


def fisher(runs: pd.DataFrame, threshold: float = 1.0) -> Any:
    flags = [dominant(runs[runs["condition"] == name], threshold) for name in PAIR]
    return stats.fisher_exact([[part.sum(), (~part).sum()] for part in flags])


def mann_whitney(runs: pd.DataFrame, column: str = "ood_inflation") -> Any:
    return stats.mannwhitneyu(*(runs.loc[runs["condition"] == name, column] for name in PAIR))


def is_noise_floor(runs: pd.DataFrame) -> bool:
    """Whether there is inflation, no more than the true dynamics', and none on the system; all within 10%."""
    medians = runs.loc[runs["condition"] == "unconstrained", ["ood_inflation", "ood_floor", "ood_inflation_s"]].median()
    inflation, floor, on_system = medians
    return bool(1.1 < inflation < 1.1 * floor and abs(on_system - 1) < 0.1)


def noise_floor(runs: pd.DataFrame) -> str:
    if not is_noise_floor(runs):
        return ""
    medians = runs.loc[runs["condition"] == "unconstrained", ["ood_floor", "ood_inflation_s"]].median()
    return (
        f"The error of the true dynamics inflates by {medians['ood_floor']:.2f}, because the shift makes e noisier. "
        f"On s alone, the GRU's inflates by {medians['ood_inflation_s']:.2f}."
    )


def near_threshold(runs: pd.DataFrame) -> str:
    share = runs["dominance_ratio"].between(0.95, 1.05).mean()
    return (
        f"{share:.0%} of the ratios are within 5% of the threshold, so small differences decide." if share > 0.5 else ""
    )


def under(condition: str, measure: Callable[[pd.DataFrame], Estimate]) -> Callable[[pd.DataFrame], Estimate]:
    return lambda runs: measure(runs[runs["condition"] == condition])


CLAIMS = [
    Claim(
        "Unconstrained GRUs are environment-dominant in about half of the tasks",
        paper="55% [41%, 68%]",
        number=0.55,
        blocks=PAPER,
        measure=under("unconstrained", lambda runs: proportion(dominant(runs))),
        accepted=(0.41, 0.68),
        form=".0%",
        paper_interval=True,
        assumed=f"{START} The stated grid has 120 tasks; the paper reports 100.",
        diagnose=near_threshold,
    ),
    Claim(
        "Grounded GRUs are environment-dominant in about a quarter",
        paper="24% [15%, 38%]",
        number=0.24,
        blocks=PAPER,
        measure=under("grounded", lambda runs: proportion(dominant(runs))),
        accepted=(0.15, 0.38),
        form=".0%",
        paper_interval=True,
        diagnose=near_threshold,
    ),
    Claim(
        "The two shares differ (Fisher's p)",
        paper="0.0023",
        number=0.0023,
        blocks=PAPER,
        measure=exactly(lambda runs: fisher(runs).pvalue),
        accepted=below(0.05),
        form=".2g",
        diagnose=near_threshold,
    ),
    Claim(
        "At a threshold of 1.05, dominance almost vanishes",
        paper="1 of 100",
        number=0.01,
        blocks=PAPER,
        measure=lambda runs: proportion(dominant(runs, 1.05)),
        accepted=(0.002, 0.054),
        form=".1%",
        paper_interval=True,
        assumed="The accepted range is Wilson's interval for the paper's count.",
    ),
    Claim(
        "A boundary that hides the environment removes the dominance that grounding leaves",
        paper="under 24%",
        blocks=("boundary",),
        measure=under("boundary", lambda runs: proportion(dominant(runs))),
        accepted=below(0.24),
        form=".0%",
        assumed="The paper proposes this remedy, and does not run it. We run one seed of each system.",
    ),
    Claim(
        "The shift inflates the unconstrained error (median)",
        paper="1.82",
        number=1.82,
        blocks=PAPER,
        measure=under("unconstrained", lambda runs: median_of(runs["ood_inflation"])),
        accepted=(1.66, 1.89),
        form=".2f",
        paper_interval=True,
        assumed="The accepted ranges for inflation are the paper's quartiles.",
        control=noise_floor,
    ),
    Claim(
        "It leaves the grounded error as it is (median)",
        paper="1.00",
        number=1.0,
        blocks=PAPER,
        measure=under("grounded", lambda runs: median_of(runs["ood_inflation"])),
        accepted=(0.97, 1.08),
        form=".2f",
        paper_interval=True,
    ),
    Claim(
        "The two inflations differ (Mann–Whitney p)",
        paper="under 1e-15",
        blocks=PAPER,
        measure=exactly(lambda runs: mann_whitney(runs).pvalue),
        accepted=below(1e-15),
        form=".1e",
        control=noise_floor,
    ),
    Claim(
        "The unconstrained representation is fragile: its prediction of the system degrades (median)",
        paper="fragile",
        blocks=PAPER,
        measure=under("unconstrained", lambda runs: median_of(runs["ood_inflation_s"])),
        accepted=above(1.1),
        form=".2f",
        assumed="Fragile means at least 10% worse on s.",
        diagnose=noise_floor,
    ),
]
