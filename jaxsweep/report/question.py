"""One metric of a sweep, and what its runs say about it: the best settings, the axes that matter, and the edges."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.report import importance, repeats
from jaxsweep.report.statistics import group_numbers, rank
from jaxsweep.values.aims import NORMALIZED, RANGE, words

MOST_METHODS = 7
_METHOD_WORDS = {"method", "optimizer", "optimiser", "algorithm", "algo", "agent", "model", "solver", "version"}
_LEAST_FOR_AN_EDGE, _EDGE_SHARE = 3, 0.05


def is_quantity(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.dtype != bool and bool(np.isfinite(column).all())


@dataclasses.dataclass(frozen=True, eq=False)
class Question:
    """Attributes:
    choices, over: The axes that one picks a value of, and those that only repeat a run.
    metric: What is ranked.
    raw: The same before it was normalised, if it was.
    """

    table: pd.DataFrame
    choices: Sequence[str]
    over: Sequence[str]
    metric: str
    maximize: bool
    raw: str

    @classmethod
    def of(
        cls, table: pd.DataFrame, axes: Sequence[str], over: Sequence[str], metric: str, maximize: bool
    ) -> "Question":
        """A metric that has unlike scales across `over` is normalised, as its raw mean would be that of the widest."""
        choices, raw = [axis for axis in axes if axis not in over], metric.removeprefix(NORMALIZED)
        if raw != metric and raw in table:
            return cls(table, choices, over, metric, maximize, raw)
        if not repeats.environments(table, over, metric):
            return cls(table, choices, over, metric, maximize, metric)
        if NORMALIZED + metric not in table:
            table = table.assign(**{NORMALIZED + metric: repeats.normalized(table, over, metric, RANGE, maximize)})
        return cls(table, choices, over, NORMALIZED + metric, True, metric)

    @functools.cached_property
    def environments(self) -> list[str]:
        """The axes of `over` whose values are shown apart."""
        if self.raw == self.metric:
            return []
        named = [axis for axis in self.over if not is_quantity(self.table[axis])]
        return repeats.environments(self.table, self.over, self.raw) or named

    @functools.cached_property
    def effects(self) -> dict[str, importance.Effect]:
        return importance.effects(self.table, self.choices, self.over, self.metric, self.maximize)

    @property
    def pooled(self) -> list[str]:
        return [axis for axis in self.choices if self.effects[axis].matters == "no"]

    @property
    def deciding(self) -> list[str]:
        """The choices that are not pooled, from the one that matters most."""
        return [axis for axis, effect in self.effects.items() if effect.matters != "no"]

    @functools.cached_property
    def method(self) -> str | None:
        """The axis whose values are alternatives to compare, and not amounts to tune."""
        few = [axis for axis in self.effects if self.table[axis].nunique(dropna=False) <= MOST_METHODS]
        named = [axis for axis in few if words(axis) & _METHOD_WORDS]
        kinds = [axis for axis in few if not is_quantity(self.table[axis])]
        likely = [axis for axis in named if axis in kinds or axis == "version"]
        return next(iter([*likely, *(axis for axis in kinds if axis in self.deciding)]), None)

    def ranked(self, maximize: bool | None = None) -> pd.DataFrame:
        return rank(self.table, self.choices, self.metric, self.maximize if maximize is None else maximize, self.over)

    def tuned(self, each: Sequence[str], pooling: bool = True) -> pd.DataFrame:
        """The runs of each combination of some axes, with the others tuned.

        Where no setting is eligible, none of the runs counts as ok.
        """
        by = list(dict.fromkeys([*each, *(self.deciding if pooling else self.choices)]))
        over = [axis for axis in self.over if axis not in each]
        ranked, setting = rank(self.table, by, self.metric, self.maximize, over), group_numbers(self.table, by)
        combination = pd.Series(group_numbers(self.table, each)).groupby(setting).first()
        best = ranked[~combination[ranked.index].duplicated()]
        runs, chosen = self.table[np.isin(setting, best.index)], setting[np.isin(setting, best.index)]
        return runs.assign(status=runs["status"].where(best["eligible"][chosen].to_numpy(), "excluded"))

    def cost(self, axis: str) -> float:
        """What its worst value loses against its best, when the other axes are tuned for each."""
        runs = self.tuned([axis])
        runs = runs[runs["status"] == "ok"]
        means = runs[self.metric].astype(float).groupby(runs[axis], dropna=False).mean()
        return means.max() - means.min()

    def edges(self) -> Iterator[tuple[Any, str, Any, str]]:
        """Each method's best values that lie at an end of what it tried, as method, axis, value and end."""
        each = [self.method] if self.method else []
        best = self.tuned(each, pooling=False)
        method = group_numbers(self.table, each)
        for label, run in best[best["status"] == "ok"].drop_duplicates(each or "status").iterrows():
            own = self.table[method == method[self.table.index.get_loc(label)]]
            for axis in self.deciding:
                tried = np.unique(own[axis]) if is_quantity(own[axis]) and axis not in each else np.zeros(0)
                if len(tried) >= _LEAST_FOR_AN_EDGE and self.effects[axis].matters == "yes":
                    place, margin = np.searchsorted(tried, run[axis]), int(_EDGE_SHARE * len(tried))
                    if place >= len(tried) - 1 - margin or (place <= margin and tried[0] != 0):
                        yield run[self.method] if each else None, axis, run[axis], "low" if place <= margin else "high"
