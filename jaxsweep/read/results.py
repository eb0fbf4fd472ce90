"""The runs of a sweep: as a table, as arrays, and aggregated."""

import collections
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import SweepError, require, require_flag, unknown
from jaxsweep.read import curves, reporting, selection
from jaxsweep.report import statistics
from jaxsweep.store import arrays, snapshot, sweeps, versions
from jaxsweep.store.runs import Folders, stack
from jaxsweep.values import blocks, labels

_LEADING, _TRAILING = ("seed", "block", "status"), ("best_step", "diverged_step", "pruned_step", "exception")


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

    @functools.cached_property
    def _rows(self) -> pd.DataFrame:
        return self._planned[self._planned["status"].notna()].reset_index(drop=True)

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
        return dataclasses.replace(self, _planned=self._rows[keep], _selected_from=whole)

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
        return self._take(keep)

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
        require(stored, f"Run {row} has no '{name}'. Return it from the run; an output folder leaves it in the store.")
        return restored(like, stored, name)

    def each(self, name: str) -> list[Any]:
        """One returned array or pytree for each row of the table, or None where the run has none."""
        return [found.get(name) for found in self._arrays(self._rows.loc[self._shown().index], name)]

    def series(self) -> list[dict[str, np.ndarray]]:
        """For each row, its curves and their `step`: a task's metrics, or what a function returned as `curves`."""
        return [curves.series(found) for found in self.each("curves")]

    def curves(self) -> pd.DataFrame:
        """Tidy curves: a row for each run and step, with the axes, `seed`, `step` and a column for each curve."""
        series = self.series()
        steps = [found.get("step", np.zeros(0, int)) for found in series]
        rows = np.repeat(np.arange(len(self)), [len(step) for step in steps])
        columns = {
            name: np.concatenate([found.get(name, step * np.nan) for found, step in zip(series, steps, strict=True)])
            for name in dict.fromkeys(["step", *(name for found in series for name in found)])
        }
        runs = self._table.loc[self._shown().index[rows], [*self.axes, "seed"]].reset_index(drop=True)
        tidy = statistics.beside(runs, pd.DataFrame(columns))
        return tidy.dropna(subset=list(columns)[1:], how="all").reset_index(drop=True)

    def _metric(self, metric: str) -> str:
        if metric not in self.metrics:
            raise unknown("metric", metric, self.metrics)
        return metric

    def summary(
        self, by: str | Sequence[str] | None = None, metrics: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The mean, median and interquartile mean over seeds, each with a 95% interval if there are enough seeds.

        There is a row for each metric and each combination of `by`, which defaults to all axes. Runs that
        share a combination and a seed are averaged first. Runs that are not `ok` are counted as `excluded`, and
        a row that would pool them with other configurations has no values: it would gain from losing them.
        """
        by = self.axes if by is None else np.atleast_1d(by).tolist()
        table = self._columns(by)
        names = self.metrics if metrics is None else [self._metric(name) for name in np.atleast_1d(metrics).tolist()]
        require(names, f"{self.name} has no metrics to summarise.")
        parts = [statistics.summarize(table, by, name, axes=self.axes) for name in names]
        parts = [part.rename(columns={"metric": "metric (field)"}) for part in parts]
        for name, part in zip(names, parts, strict=True):
            part.insert(len(by), "metric", name)
        return pd.concat(parts, ignore_index=True)

    def maximizes(self, metric: str, maximize: bool | None = None) -> bool:
        """`maximize` if it is given, and otherwise whether the task keeps the state at which `metric` is highest."""
        if maximize is None:
            return metric in self.about.get("maximized", ())
        require_flag(maximize, "maximize")
        return maximize

    def _ranked(self, metric: str, maximize: bool | None) -> pd.DataFrame:
        return statistics.rank(self._table, self.axes, self._metric(metric), self.maximizes(metric, maximize))

    def ranking(self, metric: str, maximize: bool | None = None) -> pd.DataFrame:
        """Configurations from best to worst, by the mean over seeds made worse by one standard error.

        Lower is better, unless you or the task say to `maximize`. A configuration with a seed that is not `ok` is
        not `eligible`, and comes last. Any of its rows can be the grid of another sweep.
        """
        ranked = self._ranked(metric, maximize).reset_index(drop=True)
        fixed = self._table[[name for name in self.fields if name not in self.axes]].head(1).to_dict("records")
        ranked.attrs[labels.Origin.KEY] = labels.Origin(fixed[0] if fixed else {}, self._values)
        return ranked

    def best(self, metric: str, maximize: bool | None = None) -> "Results":
        """The runs of the first configuration in `ranking`. `best(...).arrays()` has its parameters."""
        ranked = self._ranked(metric, maximize)
        if not ranked["eligible"].any():
            raise SweepError(f"No configuration has a finite {metric} in all of its seeds.")
        return self._take(statistics.group_numbers(self._table, self.axes) == ranked.index[0])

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


def load(store: str | Path, name: str | None = None, version: int | None = None) -> Results:
    """Reads a store, or the output folder of a report. It runs none of their code and starts no device.

    Without `name`, it gives the latest version of every sweep, with a `sweep` column if there are several.
    """
    folder = Path(store).expanduser()
    if snapshot.exists(folder) and not (folder / sweeps.MARKER).exists():
        rows, about = snapshot.read(folder)
        if name not in (None, about["name"]):
            raise unknown("sweep", name, [about["name"]])
        require(version is None, f"{folder} is an output folder, which holds one version. Load its store.")
        return Results(about["name"], rows, about["sweep"], about["computed"], about["seconds"], _in_store=False)
    root = sweeps.open_store(folder)
    names = versions.names(root)
    if name is not None and name not in names:
        raise unknown("sweep", name, names)
    names = names if name is None else [name]
    require(names, f"{root} holds no sweeps.")
    require(version is None or len(names) == 1, f"Name the sweep whose version you want: {', '.join(names)}.")
    ledgers = [versions.Ledger(root, each) for each in names]
    plans, abouts = zip(*(sweeps.read(ledger, ledger.find(version)) for ledger in ledgers), strict=True)
    frames = [sweeps.join(Folders(root), plan, thorough=True) for plan in plans]
    if len(names) == 1:
        return Results(names[0], frames[0], abouts[0])
    fields = list(dict.fromkeys(["sweep", *(field for about in abouts for field in about["fields"])]))
    rows = sweeps.concatenate([frame.assign(sweep=each) for each, frame in zip(names, frames, strict=True)], fields)
    maximized = [metric for about in abouts for metric in about.get("maximized", ())]
    return Results(", ".join(names), rows, {"task": "", "fields": fields, "maximized": maximized, "notes": {}})
