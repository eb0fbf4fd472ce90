"""One metric of a sweep, and what its runs say about it: the best settings, the axes that matter, and the edges."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.report import importance, repeats
from jaxsweep.report.statistics import first_of_each, group_numbers, rank
from jaxsweep.values import labels
from jaxsweep.values.aims import NORMALIZED, RANGE
from jaxsweep.values.objective import Objective, words

MOST_COLOURS, _MOST_METHODS = 7, 30
_METHOD_WORDS = {"method", "optimizer", "optimiser", "algorithm", "algo", "agent", "model", "solver", "version"}
_LEAST_FOR_AN_EDGE, _EDGE_SHARE = 3, 0.05


def is_quantity(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.dtype != bool and bool(np.isfinite(column).all())


@dataclasses.dataclass(frozen=True, eq=False)
class Question:
    """Attributes:
    choices, over: The axes that one picks a value of, and those that only repeat a run.
    objective: What is shown and ranked.
    raw: Its metric before it was normalised, if it was.
    defaults: The fields' own, as text, where they are known.
    judge: The question by which settings are chosen, if that is another.
    """

    table: pd.DataFrame
    choices: Sequence[str]
    over: Sequence[str]
    objective: Objective
    raw: str
    defaults: Mapping[str, str] = dataclasses.field(default_factory=dict)
    judge: "Question | None" = None

    @classmethod
    def of(cls, table: pd.DataFrame, axes: Sequence[str], over: Sequence[str], objective: Objective) -> "Question":
        """A metric that has unlike scales across `over` is normalised, as its raw mean would be that of the widest."""
        choices, metric = [axis for axis in axes if axis not in over], objective.metric
        if (raw := metric.removeprefix(NORMALIZED)) != metric and raw in table:
            return cls(table, choices, over, objective, raw)
        rises = objective.way != "min"
        if not choices or not repeats.environments(table, over, metric, rises):
            return cls(table, choices, over, objective, metric)
        if NORMALIZED + metric not in table:
            table = table.assign(**{NORMALIZED + metric: repeats.normalized(table, over, metric, RANGE, rises)})
        return cls(
            table, choices, over, objective._replace(metric=NORMALIZED + metric, way=objective.way and "max"), metric
        )

    @property
    def metric(self) -> str:
        return self.objective.metric

    @property
    def tuner(self) -> "Question":
        return self.judge or self

    @property
    def can_tune(self) -> bool:
        return self.tuner.objective.way is not None

    @functools.cached_property
    def environments(self) -> list[str]:
        """The axes of `over` whose values are shown apart."""
        if self.raw == self.metric:
            return []
        return [axis for axis in self.over if not is_quantity(self.table[axis])] or list(self.over)

    @functools.cached_property
    def effects(self) -> dict[str, importance.Effect]:
        return importance.effects(self.table, self.choices, self.over, self.metric, self.objective.way == "max")

    @property
    def pooled(self) -> list[str]:
        return [axis for axis in self.choices if axis not in self.deciding]

    @property
    def deciding(self) -> list[str]:
        """The choices that are not pooled, from the one that matters most."""
        own = [axis for axis, effect in self.effects.items() if effect.matters != "no"]
        return list(dict.fromkeys([*own, *(self.judge.deciding if self.judge else ())]))

    @functools.cached_property
    def method(self) -> str | None:
        """The axis whose values are alternatives to compare, and not amounts to tune."""
        few = [axis for axis in self.effects if self.table[axis].nunique(dropna=False) <= _MOST_METHODS]
        named = [axis for axis in few if words(axis) & _METHOD_WORDS]
        kinds = [axis for axis in few if self.table[axis].dtype.kind not in "iuf"]
        likely = [axis for axis in named if axis in kinds or axis == "version"]
        return next(iter([*likely, *(axis for axis in kinds if axis in self.deciding)]), None)

    def ranked(self, maximize: bool) -> pd.DataFrame:
        return rank(self.table, self.choices, self.metric, maximize, self.over)

    def settings_of(self, runs: pd.DataFrame) -> dict[str, Any]:
        """Those of one configuration, without the fields that its method never reads or leaves at their defaults."""
        run, each = runs.astype(object).iloc[0], [self.method] if self.method else []
        method = group_numbers(self.table, each)
        own = self.table[method == method[self.table.index.get_loc(runs.index[0])]]

        def is_own(axis: str) -> bool:
            if own[axis].nunique(dropna=False) == 1:
                text = labels.text(None if pd.isna(run[axis]) else run[axis])
                return axis in each or self.defaults.get(axis) != text
            others = group_numbers(own, [*(name for name in self.choices if name != axis), *self.over, "seed"])
            along = own[self.metric].groupby(others)
            return along.size().max() == 1 or along.nunique(dropna=False).max() > 1

        return {axis: run[axis] for axis in self.choices if is_own(axis)}

    def tuned(self, each: Sequence[str], pooling: bool = True) -> pd.DataFrame:
        """The runs of each combination of some axes, with the others tuned.

        Where no setting is eligible, none of the runs counts as ok. If nothing says how to tune, all runs are pooled.
        """
        if not self.can_tune:
            return self.table
        by = list(dict.fromkeys([*each, *(self.deciding if pooling else self.choices)]))
        over = [axis for axis in self.over if axis not in each]
        ranked = rank(self.tuner.table, by, self.tuner.metric, self.tuner.objective.maximize, over)
        setting = group_numbers(self.table, by)
        best = first_of_each(ranked, setting, group_numbers(self.table, each))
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
