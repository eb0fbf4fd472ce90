"""The claims of section S8, judged under each reading of its objective."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxsweep.claims import Claim, Estimate, above, below, estimate, near, over

SYSTEM = ["system.a_s", "system.a_e", "system.c"]
HIGHEST = {(0.9, 0.95, -0.95): 0.786, (0.9, 0.95, -0.8): 0.785, (0.9, 0.95, -0.5): 0.782}
LOWEST = {(0.3, 0.98, 0.98): 0.375, (0.1, 0.98, 0.98): 0.389, (0.01, 0.98, 0.98): 0.390}
INFERRED = (
    "The grid is inferred: 7 a_s × 7 a_e × 11 c at ε = 0.05. The paper's filter leaves 380 configurations, "
    "not 539, and excludes every row of its Table 2."
)
ONE_SEED = "This reading has one seed, so its intervals are over the couplings, and leave out how seeds differ."


def collapse(runs: pd.DataFrame) -> str:
    share = runs["collapsed"].mean()
    if share <= 0.5:
        return ""
    return f"{share:.0%} of these encoders are nearly a constant, which predicts itself and prefers neither coordinate."


def not_shrunk(runs: pd.DataFrame) -> str:
    if collapse(runs):
        return ""
    variance = runs["variance_ratio"].median()
    return f"These encoders do not collapse: their median variance is {variance:.2g} of the linear encoder's."


def regime_contrast(runs: pd.DataFrame) -> float:
    a_s, a_e = runs["system.a_s"], runs["system.a_e"]
    return runs["fidelity"][(a_s >= 0.7) & (a_e <= 0.9)].mean() - runs["fidelity"][(a_s <= 0.1) & (a_e >= 0.95)].mean()


def table_2_contrast(runs: pd.DataFrame) -> Estimate:
    """Over the seeds or, with one seed, over the three pairs of rows."""
    fidelity = runs.pivot_table("fidelity", SYSTEM, "seed", dropna=False)
    differences = fidelity.loc[list(HIGHEST)].to_numpy() - fidelity.loc[list(LOWEST)].to_numpy()
    return estimate(differences.mean(axis=0) if fidelity.shape[1] > 1 else differences[:, 0])


def under(reading: str, block: str, unit: str, assumed: str) -> list[Claim]:
    """The claims for one reading, whose runs are independent between values of `unit`."""

    def of_each(value: Callable[[pd.DataFrame], Any]) -> Callable[[pd.DataFrame], Estimate]:
        return over(unit, lambda runs: value(runs.dropna(subset="fidelity")))

    def claim(text: str, diagnose: Callable[[pd.DataFrame], str] = collapse, **options: Any) -> Claim:
        return Claim(f"{reading}: {text}", blocks=(block,), control=collapse, diagnose=diagnose, **options)

    return [
        claim(
            "the mean causal fidelity is about a half",
            paper="0.490",
            number=0.49,
            measure=of_each(lambda runs: runs["fidelity"].mean()),
            accepted=near(0.49, 0.095),
            form=".3f",
            assumed=f"{assumed} The accepted range is the paper's standard deviation either way.",
        ),
        claim(
            "few runs have a fidelity above 0.70",
            paper="2.5%",
            number=0.025,
            measure=of_each(lambda runs: (runs["fidelity"] > 0.7).mean()),
            accepted=below(0.05),
            form=".1%",
            assumed="Up to twice the paper's share counts as few.",
        ),
        claim(
            "the MLP's risk is at least 99% below the best linear encoder's (mean ratio)",
            paper="0.007",
            number=0.007,
            measure=of_each(lambda runs: (runs["risk"] / runs["linear_risk"]).mean()),
            accepted=below(0.01),
            form=".2g",
            assumed="The linear encoder is held to unit norm, and the MLP's scale is free.",
            diagnose=not_shrunk,
        ),
        claim(
            "fidelity is higher for a_s ≥ 0.7, a_e ≤ 0.9 than for a_s ≤ 0.1, a_e ≥ 0.95 (difference)",
            paper="above 0",
            measure=of_each(regime_contrast),
            accepted=above(0),
            form=".3f",
        ),
        claim(
            "most encoders track the environment more than the system (share with fidelity < 0.5)",
            paper="63.5%",
            number=0.635,
            measure=of_each(lambda runs: (runs["fidelity"] < 0.5).mean()),
            accepted=above(0.5),
            form=".0%",
        ),
        claim(
            "Table 2's three highest systems have a higher fidelity than its three lowest (difference)",
            paper="0.400",
            number=0.4,
            measure=table_2_contrast,
            accepted=above(0),
            form=".3f",
        ),
    ]


CLAIMS = [
    *under("Gradient through the target", "paper", "seed", INFERRED),
    *under("Stop-gradient", "stop_gradient", "system.c", ONE_SEED),
]
