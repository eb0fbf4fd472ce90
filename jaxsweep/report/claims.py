"""Claims, and the one rule that turns a measurement into a verdict."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxsweep.errors import require
from jaxsweep.report.intervals import Estimate

Range = tuple[float, float]
Diagnosis = Callable[[pd.DataFrame], str]

_SAME_NUMBER = 0.1
RULE = (
    "Each claim has an accepted range. It is reproduced if our 95% interval lies inside that range, not "
    "reproduced if the interval lies wholly outside, and inconclusive otherwise, or if one of its runs diverged. "
    "Where the range is the paper's own interval, our value need only lie inside it. The paper's number agrees "
    "with ours if it lies in our interval, or within a tenth of our value; if it does not, the claim holds with "
    "another number. A claim is explained by a control if a control shows that the result has another cause. "
    "An identity follows from the definitions, so it checks our code and not the paper. A claim is not tested "
    "unless every configuration that it rests on has finished, unchanged."
)


class Verdict(enum.StrEnum):
    REPRODUCED = "reproduced"
    EXPLAINED = "reproduced, but explained by a control"
    OTHER_NUMBER = "holds, with another number"
    IDENTITY = "identity confirmed"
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
    """Something that is said to hold, and how to measure it.

    Attributes:
        measure: From the table of its runs to an estimate. It holds if that lies in the `accepted` range.
        paper: What its source says, as text. `number` is the source's value, if `accepted` is wider than that.
        blocks: The blocks of the experiment that it rests on. It defaults to all.
        needs: Columns that some sweeps lack. Without one of them, it is not tested.
        form: The format of its numbers.
        paper_interval: `accepted` is the source's own confidence interval.
        identity: It follows from the definitions.
        control: If the claim holds, gives the other cause that a control shows, or no text if there is none.
        diagnose: If the claim fails, gives the cause that the runs show, or no text if they show none.
    """

    text: str
    _: dataclasses.KW_ONLY
    measure: Callable[[pd.DataFrame], Estimate]
    accepted: Range
    paper: str = ""
    number: float | None = None
    blocks: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    form: str = ".3g"
    paper_interval: bool = False
    identity: bool = False
    assumed: str = ""
    control: Diagnosis = lambda runs: ""
    diagnose: Diagnosis = lambda runs: ""

    def judge(self, runs: pd.DataFrame | None) -> "Judgement":
        """`runs` is None if the sweep lacks any of the runs that the claim rests on."""
        if runs is None or not set(self.needs) <= set(runs):
            return Judgement(self, Estimate(np.nan), Verdict.NOT_TESTED)
        if "status" in runs and (runs["status"] != "ok").any():  # The rest would flatter the claim or its opposite.
            return Judgement(self, Estimate(np.nan), Verdict.INCONCLUSIVE, "One of its runs diverged.")
        ours = self.measure(runs)
        require(
            isinstance(ours, Estimate),
            f"The measure of the claim '{self.text}' gave a {type(ours).__name__}. Return `claims.estimate(values)` "
            "for a mean over independent runs, or `claims.Estimate.exact(value)` for a value that has no error.",
        )
        low, high = self.accepted
        ends = (ours.value, ours.value) if self.paper_interval else (ours.low, ours.high)
        if low <= ends[0] and ends[1] <= high:
            other_cause = self.control(runs)
            return Judgement(self, ours, self._holding(ours, other_cause), other_cause)
        if ours.high < low or ours.low > high:
            return Judgement(self, ours, Verdict.NOT_REPRODUCED, self.diagnose(runs))
        return Judgement(self, ours, Verdict.INCONCLUSIVE)

    def _holding(self, ours: Estimate, other_cause: str) -> Verdict:
        if self.identity:
            return Verdict.IDENTITY
        if self.number_verdict(ours) == "differs":
            return Verdict.OTHER_NUMBER
        return Verdict.EXPLAINED if other_cause else Verdict.REPRODUCED

    def number_verdict(self, ours: Estimate) -> str:
        if self.number is None or np.isnan(ours.value):
            return ""
        is_close = abs(self.number - ours.value) <= _SAME_NUMBER * abs(ours.value)
        return "agrees" if is_close or ours.low <= self.number <= ours.high else "differs"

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
    reason: str = ""

    def row(self) -> dict[str, str]:
        return {
            "claim": self.claim.text,
            "paper": self.claim.paper,
            "ours": self.ours.text(self.claim.form),
            "accepted": self.claim.accepted_text(),
            "verdict": self.verdict.value,
            "number": self.claim.number_verdict(self.ours),
            "assumed": self.claim.assumed,
            "reason": self.reason,
        }
