"""The runs of a sweep: as a table, as arrays, and aggregated."""

import collections
import dataclasses
import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import SweepError, SweepWarning, require, unknown
from jaxsweep.read import cube, reporting, selection
from jaxsweep.report import comparison, repeats, statistics, tables
from jaxsweep.store import arrays, snapshot
from jaxsweep.store.runs import stack
from jaxsweep.values import blocks, curves, labels
from jaxsweep.values.aims import NORMALIZED, Aims
from jaxsweep.values.objective import Objective, tuning_metric

_LEADING, _TRAILING = ("seed", "block", "status"), ("best_step", "diverged_step", "pruned_step", "exception")
_IN_THE_STORE = "An output folder leaves `params` in the store, if there is one. Use jaxsweep.load(STORE, '{}')."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What `sweep` and `load` return.

    Attributes:
        computed: How many runs this call computed, and did not read from the store.
        seconds: Where this call's time went.
    """

    name: str
    _planned: pd.DataFrame
    about: dict[str, Any]
    computed: int = 0
    seconds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    _in_store: bool = True
    _temporary_store: Any = None
    _selected_from: "Results | None" = None
    _values: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    _so_far: pd.DataFrame | None = None  # The unfinished runs that have a checkpoint, with their `_curves`.

    @functools.cached_property
    def _rows(self) -> pd.DataFrame:
        rows = self._planned[self._planned["status"].notna()].reset_index(drop=True)
        for metric, reference in (self.aims.reference or {}).items():
            if metric in rows and NORMALIZED + metric not in rows:  # A selection keeps the scale of the whole.
                over = [axis for axis in self.aims.over or () if axis in rows]
                rows[NORMALIZED + metric] = repeats.normalized(
                    rows, over, metric, reference, self.goal(metric) == "max"
                )
        return rows

    @property
    def aims(self) -> Aims:
        return Aims.read(self.about)

    def declare(self, over: Any = None, goal: Any = None, reference: Any = None) -> "Results":
        """The same runs with another `over`, `goal` or `reference`, as `sweep` takes them. The store keeps its own."""
        aims = Aims.checked(over, goal, reference)
        aims.require_names(self.fields, self.metrics if len(self) else None)
        derived = [NORMALIZED + metric for metric in self.aims.reference or ()]
        planned = self._planned.drop(columns=derived, errors="ignore")
        repeats.require_scores(planned, aims.after(self.aims).over or (), aims.reference or {})
        about = self.about | aims.after(self.aims).about()
        for metric in aims.reference or ():
            Objective.of(about, metric)
        return dataclasses.replace(self, _planned=planned, about=about)

    @property
    def over(self) -> list[str]:
        """The axes that repeat a configuration, as folds and environments do."""
        return [axis for axis in self.axes if axis in (self.aims.over or ())]

    @property
    def choices(self) -> list[str]:
        """The other axes. A configuration is a value of each."""
        return [axis for axis in self.axes if axis not in self.over]

    @property
    def pending(self) -> int:
        """How many runs were planned and have not ended. They are not in the table."""
        return len(self._planned) - len(self._rows)

    @property
    def notes(self) -> dict[str, Any]:
        return self.about["notes"]

    @property
    def fields(self) -> list[str]:
        return self.about["fields"]

    @functools.cached_property
    def axes(self) -> list[str]:
        """The fields that have more than one value."""
        return [name for name in self.fields if self._rows[name].nunique(dropna=False) > 1]

    @property
    def metrics(self) -> list[str]:
        others = {*self.fields, *_LEADING, *_TRAILING, "run"}
        return [name for name in self._rows if name not in others and not name.startswith("_")]

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row for each run: its fields, `seed`, `status` and metrics. Its index is the run's row number."""
        return self._table.copy()

    def _shown(self) -> pd.DataFrame:
        """`table`, which its owner may have sorted or added columns to, as long as its index still names the runs."""
        if "table" not in vars(self):
            return self._table
        shown, names = self.table, [name for name in (*self.fields, "seed") if name in self.table]
        require(
            shown.index.sort_values().equals(self._table.index)
            and shown[names].sort_index().equals(self._table[names]),
            "`table` was changed in place, and its index no longer says which run a row is. "
            "Keep the index when you sort, and drop rows or edit fields in a copy.",
        )
        return shown

    @functools.cached_property
    def _table(self) -> pd.DataFrame:
        rows = self._rows.assign(exception=self._rows["exception"].where(self._rows["status"] == "failed"))
        leading = [name for name in _LEADING if name in rows]
        trailing = [name for name in _TRAILING if name in rows and rows[name].notna().any()]
        return rows[[*self.fields, *leading, *self.metrics, *trailing]].infer_objects()

    @property
    def provenance(self) -> pd.DataFrame:
        """For each row of the table: its identity, versions, device, precision, chunk width and seconds."""
        codes, distinct = pd.factorize(self._rows["_provenance"])
        recorded = pd.DataFrame([json.loads(text) for text in distinct]).iloc[codes].reset_index(drop=True)
        identity = self._rows[["run", "_program", "_seconds"]].set_axis(["run", "program", "seconds"], axis=1)
        return identity.join(recorded)

    def __len__(self) -> int:
        return len(self._rows)

    def _columns(self, names: Sequence[str]) -> pd.DataFrame:
        """The table in the order of the runs, with any of `names` that its owner added to it."""
        added = [name for name in names if name not in self._table]
        for name in added:
            if name not in self.table:
                raise unknown("column", name, self.table.columns)
        return self._table.join(self._shown()[added]) if added else self._table

    def _take(self, keep: np.ndarray) -> "Results":
        whole = self if self._selected_from is None else self._selected_from
        return dataclasses.replace(self, _planned=self._rows[keep], _selected_from=whole, _so_far=None)

    def where(self, condition: Any = None, /, **values: Any) -> "Results":
        """The runs that a mask over the table picks, or that have the given values. A list allows several.

        For example, `where({"train.lr": 1e-3}, seed=[0, 1])` or `where(results.table.loss < 0.1)`.
        """
        keep = np.ones(len(self), bool)
        if isinstance(condition, Mapping):
            values = {**condition, **values}
        elif condition is not None:
            keep &= selection.masked(condition, self._shown().index)
        table = self._columns(list(values))
        for name, wanted in values.items():
            found = selection.having(table[name], wanted)
            keep &= found | blocks.within(self._rows, np.atleast_1d(wanted).tolist()) if name == "block" else found
        so_far = self._so_far
        if so_far is None or not values.keys() <= set(so_far) or not isinstance(condition, Mapping | None):
            return self._take(keep)
        for name, wanted in values.items():
            so_far = so_far[selection.having(so_far[name], wanted)]
        return dataclasses.replace(self._take(keep), _so_far=so_far)

    @functools.cached_property
    def blocks(self) -> list[str]:
        """The names of the sweep's blocks."""
        if self._selected_from is not None:
            return self._selected_from.blocks
        return list(dict.fromkeys(name for names in blocks.read(self._planned)[0] for name in sorted(names)))

    def block(self, *names: str) -> "Results":
        """The runs of any of the named blocks."""
        for name in names:
            if name not in self.blocks:
                raise unknown("block", name, self.blocks)
        return self._take(blocks.within(self._rows, names))

    def _arrays(self, rows: pd.DataFrame, name: str | None) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [{} for _ in range(len(rows))]
        for file, part in rows.reset_index(drop=True).groupby("_arrays"):
            if file:
                stacked = arrays.read(Path(file), part["_row"].to_numpy(int), name)
                for offset, index in enumerate(part.index):
                    found[index] = arrays.nest({path: array[offset] for path, array in stacked.items()})
                    if "curves" in found[index]:
                        found[index]["curves"] = curves.on_common_steps(found[index]["curves"])
        return found

    def arrays(self, row: int = 0) -> dict[str, Any]:
        """The arrays and pytrees that a run returned, as dicts and lists. `row` is its index in the table."""
        return self._arrays(self._row(row), None)[0]

    def _row(self, row: int) -> pd.DataFrame:
        require(-len(self) <= row < len(self), f"There is no row {row}: these results have {len(self)} run(s).")
        return self._rows.iloc[[row]]

    def restore(self, like: Any, row: int = 0, name: str = "params") -> Any:
        """What a run returned as `params`, in the form of `like`: a model of yours, or any other pytree.

        Arrays are matched by their paths, and checked for shape. `like` gives all else, and stays as it is.
        """
        from jaxsweep.read.restoring import restored

        run = self._row(row)
        stored = {path: array[0] for path, array in stack(run, name).items()} if run["_arrays"].item() else {}
        if not stored and name in self.metrics and run[name].notna().item():
            stored = {(name,): run[name].to_numpy(np.asarray(like).dtype)[0]}
        where = (
            "Return it from the run." if self._in_store or self._temporary_store else _IN_THE_STORE.format(self.name)
        )
        require(stored, f"Run {row} has no '{name}'. {where}")
        return restored(like, stored, name)

    def each(self, name: str) -> list[Any]:
        """One returned array or pytree for each row of the table, or None where the run has none."""
        return [found.get(name) for found in self._arrays(self._rows.loc[self._shown().index], name)]

    def series(self) -> list[dict[str, np.ndarray]]:
        """For each row, its curves and their `step`: a task's metrics, or what a function returned as `curves`."""
        return self._series(self._shown().index)

    def _series(self, rows: Any) -> list[dict[str, np.ndarray]]:
        return [curves.series(found.get("curves")) for found in self._arrays(self._rows.loc[rows], "curves")]

    def _unfinished(self) -> tuple[pd.DataFrame, list[dict[str, np.ndarray]]]:
        """The runs that have come some way, and their curves."""
        if self._so_far is None:
            return self._table.head(0), []
        return self._so_far, [curves.series(curves.on_common_steps(each)) for each in self._so_far["_curves"]]

    def curves(self) -> pd.DataFrame:
        """Tidy curves: a row for each run and step, with the axes, `seed`, `step` and a column for each curve.

        Runs that have not ended are included, up to their last checkpoint.
        """
        runs, series = self._table.loc[self._shown().index, [*self.fields, "seed"]], self.series()
        unfinished, so_far = self._unfinished()
        if so_far:
            runs, series = pd.concat([runs, unfinished] if len(runs) else [unfinished]), series + so_far
        axes = [name for name in self.fields if name in self.axes or runs[name].nunique(dropna=False) > 1]
        steps = [found.get("step", np.zeros(0, int)) for found in series]
        rows = np.repeat(np.arange(len(runs)), [len(step) for step in steps]).astype(int)
        columns = {
            name: np.concatenate(
                [found.get(name, step * np.nan) for found, step in zip(series, steps, strict=True)] or [[]]
            )
            for name in dict.fromkeys(["step", *(name for found in series for name in found)])
        }
        tidy = statistics.beside(runs[[*axes, "seed"]].iloc[rows].reset_index(drop=True), pd.DataFrame(columns))
        return tidy.dropna(subset=list(columns)[1:], how="all").reset_index(drop=True)

    def _metric(self, metric: str) -> str:
        if metric not in self.metrics:
            raise unknown("metric", metric, self.metrics)
        return metric

    def summary(
        self, by: str | Sequence[str] | None = None, metrics: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The mean, median and interquartile mean over seeds, each with a 95% interval if there are enough seeds.

        There is a row for each metric and each combination of `by`, which defaults to the `choices`. Runs that
        share a combination and a seed are averaged first. Across `over`, the interquartile mean is that of all runs and
        the median that of the strata's means, each with a stratified bootstrap interval.
        Runs that are not `ok` are counted as `excluded`, and
        a row that would pool them with other configurations has no values: it would gain from losing them.
        """
        by = self.choices if by is None else np.atleast_1d(by).tolist()
        table = self._columns(by)
        names = self.metrics if metrics is None else [self._metric(name) for name in np.atleast_1d(metrics).tolist()]
        require(names, f"{self.name} has no metrics to summarise.")
        parts = [statistics.summarize(table, by, name, axes=self.axes, over=self.over) for name in names]
        parts = [part.rename(columns={"metric": "metric (field)"}) for part in parts]
        for name, part in zip(names, parts, strict=True):
            part.insert(len(by), "metric", name)
        return pd.concat(parts, ignore_index=True)

    def goal(self, metric: str) -> str | None:
        """Which way is better, "min" or "max": as the sweep, its search or its task declares, or as the name says."""
        is_normalized = metric.startswith(NORMALIZED)
        return (Objective.of if is_normalized else Objective.raw)(self.about, metric).way

    def maximizes(self, metric: str, maximize: bool | None = None) -> bool:
        """`maximize` if it is given, and otherwise whether its `goal` is "max". It raises if there is none."""
        return (Objective.of if metric.startswith(NORMALIZED) else Objective.raw)(self.about, metric, maximize).maximize

    def _objective(self, metric: str, maximize: bool | None) -> Objective:
        objective = Objective.of(self.about, self._metric(metric), maximize)
        is_raw = not objective.metric.startswith(NORMALIZED)
        if is_raw and (unlike := repeats.environments(self._table, self.over, metric, objective.maximize)):
            warnings.warn(
                f"{metric} has unlike scales across {unlike[0]}, so the widest decides its mean. "
                f"To normalise it, use results.declare(reference={{'{metric}': 'range'}}).",
                SweepWarning,
                stacklevel=2,
            )
        return objective

    def _ranked(self, metric: str, maximize: bool | None, by: Sequence[str] = ()) -> pd.DataFrame:
        objective, over = self._objective(metric, maximize), [axis for axis in self.over if axis not in by]
        settings = list(dict.fromkeys([*self.choices, *by]))
        return statistics.rank(self._table, settings, objective.metric, objective.maximize, over)

    def ranking(self, metric: str, maximize: bool | None = None) -> pd.DataFrame:
        """Configurations from best to worst, by the mean over seeds and `over`, made worse by one standard error.

        `maximize` defaults to the metric's `goal`. A configuration with a seed that is not `ok` is
        not `eligible`, and comes last. Any of its rows can be the grid of another sweep.
        """
        ranked = self._ranked(metric, maximize).reset_index(drop=True)
        fixed = self._table[[name for name in self.fields if name not in self.axes]].head(1).to_dict("records")
        repeated = {axis: self._table[axis].unique().tolist() for axis in self.over}
        ranked.attrs[labels.Origin.KEY] = labels.Origin(fixed[0] if fixed else {}, repeated, self._values)
        return ranked

    def best(self, metric: str, maximize: bool | None = None, by: str | Sequence[str] = ()) -> "Results":
        """The runs of the first configuration in `ranking`, or of the first for each value of the axes `by`.

        `best(...).arrays()` has its parameters.
        """
        by = np.atleast_1d(by).tolist()
        each = statistics.group_numbers(self._columns(by), by)
        ranked = self._ranked(metric, maximize, by)
        setting = statistics.group_numbers(self._table, list(dict.fromkeys([*self.choices, *by])))
        first = statistics.first_of_each(ranked, setting, each)
        if not (len(first) and first["eligible"].all()):
            lacking = f" with {tables.settings(first[by].iloc[-1])}" if by and len(first) else ""
            raise SweepError(f"No configuration{lacking} has a finite {metric} in all of its seeds.")
        return self._take(np.isin(setting, first.index))

    def compare(
        self, axis: str, metric: str, maximize: bool | None = None, tuned_on: str | None = None
    ) -> pd.DataFrame:
        """A row for each pair of an axis's values, each tuned over the other choices, and paired by seed.

        `difference` is the first one's metric less the second's, with a 95% interval from `low` to `high` that holds
        for all pairs together. `better` names one if that is clear of zero. No seed scores a setting that it helped
        to choose, so more settings bring no luck. The settings are chosen by the metric `tuned_on`, which defaults to
        the sweep's first goal.
        """
        require(axis not in self.over, f"{axis} is in `over`, so its values are repeats, and not compared.")
        if axis not in self.choices:
            raise unknown("axis to compare", axis, self.choices)
        scored = self._objective(metric, maximize)
        tuned_on = tuned_on or tuning_metric(self.about, metric, self.metrics)
        tuning = scored if tuned_on == metric else self._objective(tuned_on, None)
        can_tune = self._table["seed"].nunique() > 1 or self.choices == [axis]
        require(
            can_tune, f"Comparing {axis} needs two seeds or more: some to choose the settings, and others to score."
        )
        return comparison.compare(self._table, axis, self.choices, self.over, scored, tuning)

    def plot(
        self,
        metric: str | None = None,
        x: str | None = None,
        hue: str | None = None,
        y: str | None = None,
        maximize: bool | None = None,
    ) -> Any:
        """A matplotlib figure of a metric against `x`, an axis or another metric, with a line for each `hue`.

        Axes that matter and are not shown are tuned at each point, and the rest are pooled. Without arguments, it
        picks the metric and the axes. With `y` it is a heat map. `x="step"` draws the tuned curves, and
        `x="importance"` how much each axis matters.
        """
        from jaxsweep.read import asking  # Matplotlib takes a while to import.

        return asking.plot(self, metric, x, y, hue, maximize)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of the metrics and `status`, with a dimension for each axis and for `seed`.

        Axes that vary together, as random or zipped ones do, share the first one's dimension. A metric is NaN where
        there is no run, or the run is not `ok`.
        """
        return cube.of(self._table, self.axes, [name for name in self.fields if name not in self.axes], self.metrics)

    def report(self, out: str | Path, study: reporting.Author | None = None) -> Path:
        """Writes the page, figures and tables to the folder `out`, and returns the page's path.

        A notebook shows that path as the page.
        """
        self._write_report(Path(out).expanduser(), study)
        return reporting.Page(Path(out).expanduser() / "report.html")

    def _write_report(self, out: Path, study: reporting.Author | None) -> dict[str, Any]:
        """Returns the report's summary. It is made from a table that its owner has not changed."""
        kept = {"name": self.name, "sweep": self.about, "computed": self.computed, "seconds": dict(self.seconds)}
        return reporting.write(
            dataclasses.replace(self), out, study, snapshot.to_files(self._planned, kept, self._in_store)
        )

    def counts(self) -> dict[str, int]:
        """The number of runs with each status, and of those still pending."""
        found = collections.Counter(self._rows["status"].tolist()) + collections.Counter(pending=self.pending)
        return dict(found.most_common())

    def _heading(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts().items())
        return f"{self.name}: {counts or 'no runs'}; {self.computed:,} computed now"

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self._compact()}"

    def _repr_html_(self) -> str:
        import html

        return f"<p><b>{html.escape(self._heading())}</b></p>{self._compact().to_html(max_rows=12)}"

    def _compact(self) -> pd.DataFrame:
        fixed = [name for name in self.fields if self.axes and name not in self.axes]
        return self.table.drop(columns=fixed, errors="ignore")
