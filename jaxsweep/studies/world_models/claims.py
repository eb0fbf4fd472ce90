"""The claims that the `representation` and `coverage` experiments test."""

import itertools
from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxsweep.claims import Claim, Estimate, above, below, estimate, exactly, largest, median, near, ratio

MAP, Q, SIGMA = "system.map", "system.q", "system.sigma"
TREND = "The paper's text has no values for its figures, so its claims are tested as trends."
LOW = 0.05
Selection = Callable[[pd.DataFrame], Any]


def paired(runs: pd.DataFrame, by: str, metric: str) -> pd.DataFrame:
    """A column for each value of `by`, and a row for each map and seed: the units that are independent."""
    return runs.pivot_table(metric, [MAP, "seed"], by).reindex(columns=sorted(runs[by].unique())).dropna()


def mean_of(expression: str, where: Selection, **options: Any) -> Callable[[pd.DataFrame], Estimate]:
    """A statistic over maps and seeds, of each one's mean of an expression in the columns."""

    def measure(runs: pd.DataFrame) -> Estimate:
        chosen = runs[where(runs)]
        return estimate(pd.Series(chosen.eval(expression)).groupby([chosen[MAP], chosen["seed"]]).mean(), **options)

    return measure


def excess(where: Selection) -> Callable[[pd.DataFrame], str]:
    """Why some runs are far from the truth, as far as Theorem 2's quantities tell."""

    def diagnose(runs: pd.DataFrame) -> str:
        medians = runs.loc[where(runs), ["delta_enc", "delta_pred", "e_rep", "e_rep_floor"]].median()
        if medians["delta_enc"] < -LOW / 5:
            return f"The code is more predictable than the state: Δ_enc is {medians['delta_enc']:.3f}."
        if (over := medians["delta_enc"] + medians["delta_pred"]) > LOW / 2:
            return f"Training did not reach the optimum: Δ_enc + Δ_pred is {over:.3f}."
        if medians["e_rep_floor"] > max(LOW, medians["e_rep"]) / 2:
            return f"Soft whitening alone leaves an E_rep of {medians['e_rep_floor']:.3f}."
        return ""

    return diagnose


def is_low(text: str, metric: str, where: Selection, limit: float = LOW, assumed: str = "") -> Claim:
    measure = mean_of(metric, where, statistic=median)
    return Claim(
        text,
        paper="near 0",
        needs=(metric,),
        measure=measure,
        accepted=below(limit),
        assumed=assumed,
        diagnose=excess(where),
    )


def falls(text: str, metric: str, by: str, assumed: str = "") -> Claim:
    """The claim that an error at the first value of an axis is at least twice that at the last."""

    def measure(runs: pd.DataFrame) -> Estimate:
        units = paired(runs, by, metric)
        return estimate(units.iloc[:, 0], units.iloc[:, -1], statistic=ratio)

    diagnose = excess(lambda runs: runs[by] == runs[by].max())
    return Claim(
        text, paper="falls", measure=measure, accepted=above(2), form=".1f", assumed=assumed, diagnose=diagnose
    )


def largest_step(runs: pd.DataFrame) -> Estimate:
    """The largest fall of the mean E_rep between neighbouring values of q, as a share of its whole range."""
    units = paired(runs, Q, "e_rep")
    whole = units[units.mean().idxmax()] - units[units.mean().idxmin()]
    return largest([[units[before] - units[after], whole] for before, after in itertools.pairwise(units)], ratio)


def attained(runs: pd.DataFrame) -> Estimate:
    excited = runs[runs[SIGMA] > 0]
    factors = excited["theorem3_cf"] / excited["theorem3_beh"] * excited[SIGMA] ** 2
    return estimate(factors.groupby([excited[MAP], excited["seed"]]).mean())


def worst_representation(runs: pd.DataFrame) -> Estimate:
    units = paired(runs, SIGMA, "e_rep")
    return largest([[units[sigma]] for sigma in units], median)


def state_only_ratio(runs: pd.DataFrame) -> Estimate:
    explored = runs[runs[SIGMA] == 1]
    return estimate(explored["state_only_cf"], explored["e_cf"], statistic=ratio)


def wide_margin(runs: pd.DataFrame) -> pd.Series:
    return runs[Q] >= 0.5


def everywhere(runs: pd.DataFrame) -> pd.Series:
    return pd.Series(True, runs.index)


REPRESENTATION = [
    Claim(
        "γ_rep = q − 0.36 (largest difference)",
        paper="0",
        measure=exactly(lambda runs: (runs["gamma_rep"] - runs[Q] + 0.36).abs().max().round(5)),
        accepted=below(1e-5),
        identity=True,
    ),
    is_low(
        "With a positive margin, the encoder recovers the state up to a rotation (median E_rep at q ≥ 0.5)",
        "e_rep",
        wide_margin,
        assumed=f"{TREND} Near 0 means under 5% of the state's variance.",
    ),
    Claim(
        "Theorem 1: the loss reaches d − tr R (their ratio at q ≥ 0.5)",
        paper="1",
        needs=("risk",),
        measure=mean_of("risk / least_risk", wide_margin),
        accepted=near(1, 0.03),
        form=".3f",
        assumed="Codes are whitened first.",
        diagnose=excess(wide_margin),
    ),
    Claim(
        "Theorem 2: E‖h − Qz‖² is at most Cη (their difference, Cη − E‖h − Qz‖², at q ≥ 0.4)",
        paper="at least 0",
        measure=mean_of("2 * eta - whitened_distance", lambda runs: runs[Q] >= 0.4),
        accepted=above(0),
        assumed="The paper leaves C open. We take C = 2, which follows from its Lemma 2.",
    ),
    falls(
        "The representation error falls as the margin grows (at q = 0.1 over q = 0.6)",
        "e_rep",
        Q,
        "A fall is by half or more. The whitening floor alone falls by a factor of 3.2 over this range.",
    ),
    falls("The transition error falls too (at q = 0.1 over q = 0.6)", "e_tr", Q),
    Claim(
        "The error changes smoothly through γ_rep = 0 (share of its fall that is in one step of q)",
        paper="smooth",
        measure=largest_step,
        accepted=below(0.5),
        form=".0%",
        assumed="Smooth means that no one of the six steps holds half of the fall.",
        diagnose=excess(lambda runs: runs[Q] < 0.36),
    ),
]

COVERAGE = [
    Claim(
        "The least γ_rep over σ",
        paper="0.118",
        measure=exactly(lambda runs: runs["gamma_rep"].min()),
        accepted=near(0.118, 5e-4),
        form=".4f",
    ),
    Claim(
        "The largest γ_rep over σ",
        paper="0.140",
        measure=exactly(lambda runs: runs["gamma_rep"].max()),
        accepted=near(0.14, 5e-4),
        form=".4f",
    ),
    Claim(
        "The representation error stays low at every σ (largest median)",
        paper="low",
        measure=worst_representation,
        accepted=below(LOW),
        assumed=f"{TREND} Low means under {LOW}.",
        diagnose=excess(lambda runs: runs[SIGMA] == runs.groupby(SIGMA)["e_rep"].median().idxmax()),
    ),
    is_low(
        "At σ = 0, prediction is accurate on the policy's own actions (median error)",
        "e_beh",
        lambda runs: runs[SIGMA] == 0,
    ),
    falls(
        "The counterfactual error falls with coverage (at σ = 0 over σ = 1)",
        "e_cf",
        SIGMA,
        "A fall is by half or more.",
    ),
    falls("So does the error of the state component", "e_a", SIGMA),
    falls("So does the error of the action component", "e_b", SIGMA),
    falls("So does the planning error", "plan_error", SIGMA),
    is_low(
        "At σ = 1 the planning error is nearly eliminated (median)",
        "plan_error",
        lambda runs: runs[SIGMA] == 1,
        limit=0.0864,
        assumed="Near 0 means under a tenth of the error of doing nothing, which is 0.864.",
    ),
    is_low(
        "A state-only predictor learns the transition averaged over the policy (median error against that)",
        "state_only_average",
        everywhere,
        assumed="It is a quadratic regression of the trained encoder's next code on its code.",
    ),
    Claim(
        "It misses the effect of actions (its counterfactual error over the model's, at σ = 1)",
        paper="higher",
        needs=("state_only_cf",),
        measure=state_only_ratio,
        accepted=above(2),
        form=".1f",
        diagnose=excess(lambda runs: runs[SIGMA] == 1),
    ),
    Claim(
        "Theorem 3's predictor amplifies its error by 1/σ² (measured factor × σ²)",
        paper="1",
        measure=attained,
        accepted=near(1, 0.03),
        form=".3f",
        identity=True,
    ),
    Claim(
        "Corollary 1: at σ = 0, a predictor that is wrong by 1 off the policy has no error on it",
        paper="0",
        measure=exactly(lambda runs: runs[runs[SIGMA] == 0].eval("theorem3_beh / theorem3_cf").max().round(8)),
        accepted=below(1e-8),
        identity=True,
    ),
]
