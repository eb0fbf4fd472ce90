"""The predicted boundary, and the remedy. These are our own predictions, and are in neither paper."""

from collections.abc import Callable

import pandas as pd

from jaxsweep.claims import Claim, Estimate, above, proportion
from jaxsweep.studies.distractor.system import predictable_share

KEPT, CLEAR, MOST = 0.5, 0.05, 0.75
ASSUMED = (
    f"A code keeps the system if a linear probe's R² for it is over {KEPT}. "
    f"Cells where λ_s is within {CLEAR} of a_e^(2k) are left out. Most means at least {MOST:.0%}. "
    "The intervals take runs as independent, though the two widths of a cell share their data."
)


def margin(runs: pd.DataFrame) -> pd.Series:
    """λ_s less the predictable share of the environment's k-th Hermite feature."""
    share = predictable_share(runs["system.a_s"], runs["system.b"], runs["system.sigma"])
    return share - runs["system.a_e"] ** (2 * runs["latent"])


def keeps(runs: pd.DataFrame) -> pd.Series:
    return runs["r2_system"] > KEPT


def favoured(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[margin(runs) > CLEAR]


def outranked(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[margin(runs) < -CLEAR]


def share(side: Callable[[pd.DataFrame], pd.DataFrame], kept: bool) -> Callable[[pd.DataFrame], Estimate]:
    return lambda runs: proportion(keeps(side(runs)) == kept)


def rescued(runs: pd.DataFrame) -> Estimate:
    """Of the runs that lose the system with whitening alone, the share whose twin with the remedy keeps it."""
    below = outranked(runs)
    twins = below.pivot_table("r2_system", ["system.a_e", "system.sigma", "latent", "seed"], "loss.inverse")
    is_kept = twins.to_numpy() > KEPT
    return proportion(is_kept[~is_kept[:, 0], 1])


def by_exploration(side: Callable[[pd.DataFrame], pd.DataFrame]) -> Callable[[pd.DataFrame], str]:
    def diagnose(runs: pd.DataFrame) -> str:
        shares = keeps(side(runs)).groupby(runs["system.sigma"]).mean()
        return f"The system is kept by {', '.join(f'{value:.0%} at σ = {sigma:g}' for sigma, value in shares.items())}."

    return diagnose


CLAIMS = [
    Claim(
        "Where λ_s > a_e^(2k), a whitened code of k dimensions keeps the system (share of runs)",
        paper="most",
        blocks=("whitened",),
        measure=share(favoured, kept=True),
        accepted=above(MOST),
        form=".0%",
        assumed=ASSUMED,
        diagnose=by_exploration(favoured),
    ),
    Claim(
        "Where λ_s < a_e^(2k), it loses the system (share of runs)",
        paper="most",
        blocks=("whitened",),
        measure=share(outranked, kept=False),
        accepted=above(MOST),
        form=".0%",
        diagnose=by_exploration(outranked),
    ),
    Claim(
        "Where it does lose the system, also predicting the action from two codes rescues it (share of those runs)",
        paper="most",
        measure=rescued,
        accepted=above(MOST),
        form=".0%",
    ),
]
