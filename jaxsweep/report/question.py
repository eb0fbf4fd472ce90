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

MOST_COLOURS, _MOST_METHODS = 7, 30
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
        if not choices or not repeats.environments(table, over, metric, maximize):
            return cls(table, choices, over, metric, maximize, metric)
        if NORMALIZED + metric not in table:
            table = table.assign(**{NORMALIZED + metric: repeats.normalized(table, over, metric, RANGE, maximize)})
        return cls(table, choices, over, NORMALIZED + metric, True, metric)

    @functools.cached_property
    def environments(self) -> list[str]:
        """The axes of `over` whose values are shown apart."""
        if self.raw == self.metric:
            return []
        return [axis for axis in self.over if not is_quantity(self.table[axis])] or list(self.over)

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
        few = [axis for axis in self.effects if self.table[axis].nunique(dropna=False) <= _MOST_METHODS]
        named = [axis for axis in few if words(axis) & _METHOD_WORDS]
        kinds = [axis for axis in few if self.table[axis].dtype.kind not in "iuf"]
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
        is_excluded = ~best["eligible"][chosen].to_numpy() & (runs["status"] == "ok")
        return runs.assign(status=runs["status"].mask(is_excluded, "excluded"))

    def _profile(self, axis: str) -> pd.Series:
        """The mean at each of its values, with the other axes tuned."""
        runs = self.tuned([axis]).query("status == 'ok'")
        return runs[self.metric].astype(float).groupby(runs[axis], dropna=False).mean()

    def cost(self, axis: str) -> float:
        """What its worst value loses against its best."""
        means = self._profile(axis)
        return means.max() - means.min()

    def edges(self) -> Iterator[tuple[Any, str, Any, str]]:
        """Each method's best values that lie at an end of what it tried, as method, axis, value and end."""
        each = [self.method] if self.method else []
        best = self.tuned(each, pooling=False)
        method = group_numbers(self.table, each)
        for label, run in best[best["status"] == "ok"].drop_duplicates(each or "status").iterrows():
            own = self.table[method == method[self.table.index.get_loc(label)]]
            for axis in self.deciding:
                is_amount = own[axis].dtype.kind in "iuf" and axis not in each and self.effects[axis].matters == "yes"
                if is_amount and (end := _end(own, axis, run[axis], self.metric)):
                    yield run[self.method] if each else None, axis, run[axis], end


def _end(runs: pd.DataFrame, axis: str, best: float, metric: str) -> str | None:
    """The end of the range that a value is at, unless that is zero, or another value does just as well."""
    tried = np.unique(runs[axis].dropna())
    if len(tried) < _LEAST_FOR_AN_EDGE or not np.isfinite(best):
        return None
    means = runs[metric].astype(float).groupby(runs[axis]).mean()
    if np.isclose(means, means[best], rtol=1e-9, atol=0).sum() > 1:
        return None
    place, margin = np.searchsorted(tried, best), int(_EDGE_SHARE * len(tried))
    return "high" if place >= len(tried) - 1 - margin else "low" if place <= margin and tried[0] != 0 else None
