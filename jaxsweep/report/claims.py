"""A paper's claims, and the one rule that turns a measurement into a verdict."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxsweep.report.intervals import Estimate

Range = tuple[float, float]

RULE = (
    "Each claim has an accepted range. It is reproduced if our 95% interval lies inside that range, not "
    "reproduced if the interval lies wholly outside, and inconclusive otherwise, or if one of its runs diverged. "
    "Where the range is the "
    "paper's own interval, our value need only lie inside it. A reproduced claim is explained by a control "
    "if a control shows that the number has another cause. A claim is not tested unless every configuration "
    "that it rests on has finished, unchanged, at paper or laptop scale."
)


class Verdict(enum.StrEnum):
    REPRODUCED = "reproduced"
    EXPLAINED = "reproduced, but explained by a control"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not tested by this grid or scale"


def near(value: float, tolerance: float) -> Range:
    return value - tolerance, value + tolerance


def above(value: float) -> Range:
    return value, np.inf


def below(value: float) -> Range:
    return -np.inf, value


@dataclasses.dataclass(frozen=True)
class Claim:
    """Something that a paper states, and how to measure it.

    Attributes:
        blocks: The blocks of the experiment that it rests on. `measure` and `control` get their runs.
        control: Whether a control accounts for the result.
        paper_interval: `accepted` is the paper's own confidence interval.
        reason: Why we differ, shown if the claim is not reproduced or is explained by a control.
    """

    text: str
    paper: str
    blocks: tuple[str, ...]
    measure: Callable[[pd.DataFrame], Estimate]
    accepted: Range
    form: str = ".3g"
    control: Callable[[pd.DataFrame], bool] | None = None
    paper_interval: bool = False
    assumed: str = ""
    reason: str = ""

    def judge(self, runs: pd.DataFrame | None) -> "Judgement":
        """`runs` is None if the sweep lacks any of the runs that the claim rests on."""
        if runs is None:
            return Judgement(self, Estimate(np.nan), Verdict.NOT_TESTED)
        if "status" in runs and (runs["status"] != "ok").any():  # The rest would flatter the claim or its opposite.
            return Judgement(self, Estimate(np.nan), Verdict.INCONCLUSIVE)
        ours = self.measure(runs)
        low, high = self.accepted
        ends = (ours.value, ours.value) if self.paper_interval else (ours.low, ours.high)
        if low <= ends[0] and ends[1] <= high:
            explained = self.control is not None and self.control(runs)
            return Judgement(self, ours, Verdict.EXPLAINED if explained else Verdict.REPRODUCED)
        outside = ours.high < low or ours.low > high
        return Judgement(self, ours, Verdict.NOT_REPRODUCED if outside else Verdict.INCONCLUSIVE)

    def accepted_text(self) -> str:
        low, high = (f"{end:{self.form}}" for end in self.accepted)
        if np.isinf(self.accepted).any():
            return f"at most {high}" if np.isinf(self.accepted[0]) else f"at least {low}"
        return low if low == high else f"{low} to {high}"


@dataclasses.dataclass(frozen=True)
class Judgement:
    claim: Claim
    ours: Estimate
    verdict: Verdict

    def row(self) -> dict[str, str]:
        differs = self.verdict in (Verdict.NOT_REPRODUCED, Verdict.EXPLAINED)
        return {
            "claim": self.claim.text,
            "paper": self.claim.paper,
            "ours": self.ours.text(self.claim.form),
            "accepted": self.claim.accepted_text(),
            "verdict": self.verdict.value,
            "assumed": self.claim.assumed,
            "reason": self.claim.reason if differs else "",
        }
