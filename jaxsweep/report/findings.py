"""What a page says."""

import collections
import dataclasses
from typing import Any

import pandas as pd

from jaxsweep.report.claims import Judgement, Verdict


@dataclasses.dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    drawing: Any  # A matplotlib figure.


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    caption: str
    frame: pd.DataFrame


@dataclasses.dataclass
class Findings:
    """`headline` is the finding in plain words. `flags` call for action. `remarks` say what else there is to know."""

    headline: list[str] = dataclasses.field(default_factory=list)
    judgements: list[Judgement] = dataclasses.field(default_factory=list)
    exhibits: list[Figure | Table] = dataclasses.field(default_factory=list)
    flags: list[str] = dataclasses.field(default_factory=list)
    remarks: list[str] = dataclasses.field(default_factory=list)

    def tally(self) -> dict[str, int]:
        counts = collections.Counter(judgement.verdict for judgement in self.judgements)
        return {verdict.value: counts[verdict] for verdict in Verdict if counts[verdict]}
