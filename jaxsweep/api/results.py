"""The runs of a sweep: as a table, as arrays, and aggregated."""

import collections
import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from jaxsweep.errors import SweepError, require, unknown
from jaxsweep.report import statistics
from jaxsweep.store import arrays, snapshot, sweeps

if TYPE_CHECKING:
    from jaxsweep.api.study import Study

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
    _temporary_store: Any = None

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
        """A row for each run: its fields, `seed`, `status` and metrics."""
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

    def _column(self, name: str) -> pd.Series:
        if name not in self.table:
            raise unknown("column", name, self.table.columns)
        return self.table[name]

    def where(self, condition: Any = None, /, **values: Any) -> "Results":
        """The runs that a mask over the table picks, or that have the given values. A list allows several.

        For example, `where({"train.lr": 1e-3}, seed=[0, 1])` or `where(results.table.loss < 0.1)`.
        """
        keep = np.ones(len(self), bool)
        if isinstance(condition, Mapping):
            values = {**condition, **values}
        elif condition is not None:
            keep &= np.asarray(condition, bool)
        for name, wanted in values.items():
            column = self._column(name)
            if isinstance(wanted, tuple):  # It may be one value of a tuple field.
                wanted = [*wanted, f"[{', '.join(map(str, wanted))}]"]
            keep &= column.isna() if wanted is None else column.isin(wanted if is_list_like(wanted) else [wanted])
        return dataclasses.replace(self, _planned=self._rows[np.asarray(keep)])

    def block(self, *names: str) -> "Results":
        """The runs of any of the named blocks."""
        blocks = self._rows.get("block", pd.Series("", self._rows.index)).fillna("")
        return self.where(blocks.isin([text for text in blocks.unique() if set(text.split("+")) & set(names)]))

    def _arrays(self, rows: pd.DataFrame, name: str | None) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [{} for _ in range(len(rows))]
        for file, part in rows.reset_index(drop=True).groupby("_arrays"):
            if file:
                stacked = arrays.read(Path(file), part["_row"].to_numpy(int), name)
                for offset, index in enumerate(part.index):
                    found[index] = arrays.nest({path: array[offset] for path, array in stacked.items()})
        return found

    def arrays(self, row: int = 0) -> dict[str, Any]:
        """The arrays and pytrees that the run in a row of the table returned, as dicts and lists."""
        require(-len(self) <= row < len(self), f"There is no row {row}: these results have {len(self)} run(s).")
        return self._arrays(self._rows.iloc[[row]], None)[0]

    def each(self, name: str) -> list[Any]:
        """One returned array or pytree for each row of the table, or None where the run has none."""
        return [found.get(name) for found in self._arrays(self._rows, name)]

    def series(self) -> list[dict[str, np.ndarray]]:
        """For each row, its curves and their `step`: a task's metrics, or what a function returned as `curves`."""

        def complete(curves: Any) -> dict[str, np.ndarray]:
            named = dict(_lines(curves, "" if isinstance(curves, dict) else "curve"))
            if not named:
                return {}
            length = max(map(len, named.values()))
            padded = {name: np.append(curve, np.full(length - len(curve), np.nan)) for name, curve in named.items()}
            return padded | {"step": named.get("step", np.arange(1, length + 1))}

        return [complete(curves) for curves in self.each("curves")]

    def curves(self) -> pd.DataFrame:
        """Tidy curves: a row for each run and step, with the axes, `seed`, `step` and a column for each curve."""
        series = self.series()
        steps = [found.get("step", np.zeros(0, int)) for found in series]
        rows = np.repeat(np.arange(len(self)), [len(step) for step in steps])
        columns = {
            name: np.concatenate([found.get(name, step * np.nan) for found, step in zip(series, steps, strict=True)])
            for name in dict.fromkeys(["step", *(name for found in series for name in found)])
        }
        runs = self.table[[*self.axes, "seed"]].iloc[rows].reset_index(drop=True)
        tidy = statistics.beside(runs, pd.DataFrame(columns))
        return tidy.dropna(subset=list(columns)[1:], how="all").reset_index(drop=True)

    def _metric(self, metric: str) -> str:
        if metric not in self.metrics:
            raise unknown("metric", metric, self.metrics)
        return metric

    def summary(
        self, by: str | Sequence[str] | None = None, metrics: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The mean, median and interquartile mean over seeds, with 95% bootstrap intervals.

        There is a row for each metric and each combination of `by`, which defaults to all axes. Runs that
        share a combination and a seed are averaged first. Runs that are not `ok` are counted as `excluded`.
        """
        by = self.axes if by is None else [self._column(name).name for name in np.atleast_1d(by).tolist()]
        names = self.metrics if metrics is None else [self._metric(name) for name in np.atleast_1d(metrics).tolist()]
        require(names, f"{self.name} has no metrics to summarise.")
        parts = [statistics.summarize(self.table, by, name) for name in names]
        parts = [part.rename(columns={"metric": "metric (field)"}) for part in parts]
        for name, part in zip(names, parts, strict=True):
            part.insert(len(by), "metric", name)
        return pd.concat(parts, ignore_index=True)

    def ranking(self, metric: str, maximize: bool = False) -> pd.DataFrame:
        """Configurations from best to worst, by the mean over seeds made worse by one standard error.

        One with a seed that is not `ok` is not `eligible`, and comes last.
        """
        return statistics.rank(self.table, self.axes, self._metric(metric), maximize).reset_index(drop=True)

    def best(self, metric: str, maximize: bool = False) -> "Results":
        """The runs of the first configuration in `ranking`. `best(...).arrays()` has its parameters."""
        ranked = statistics.rank(self.table, self.axes, self._metric(metric), maximize)
        if not ranked["eligible"].any():
            raise SweepError(f"No configuration has a finite {metric} in all of its seeds.")
        return self.where(statistics.group_numbers(self.table, self.axes) == ranked.index[0])

    def report(self, out: str | Path, study: "Study | None" = None) -> Path:
        """Writes the page, figures and tables to the folder `out`, and returns the page's path."""
        from jaxsweep.api import reporting

        reporting.write(self, Path(out).expanduser(), study)
        return Path(out).expanduser() / "report.html"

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
        return self.table.drop(columns=[name for name in self.fields if self.axes and name not in self.axes])


def _lines(tree: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """The one-dimensional arrays in nested dicts, by their dotted names."""
    if isinstance(tree, dict):
        for key, child in tree.items():
            yield from _lines(child, f"{name}.{key}" if name else str(key))
    elif isinstance(tree, np.ndarray) and tree.ndim == 1:
        yield name, tree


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
        return Results(about["name"], rows, about["sweep"], about["computed"], about["seconds"])
    root = sweeps.open_store(folder)
    names = sweeps.names(root) if name is None else [name]
    require(names, f"{root} holds no sweeps.")
    require(version is None or len(names) == 1, f"Name the sweep whose version you want: {', '.join(names)}.")
    versions = [sweeps.find(root, each, version) for each in names]
    frames = [sweeps.join(root, found.plan()) for found in versions]
    if len(versions) == 1:
        return Results(names[0], frames[0], versions[0].about)
    fields = dict.fromkeys(["sweep", *(field for found in versions for field in found.about["fields"])])
    rows = sweeps.concatenate([frame.assign(sweep=each) for each, frame in zip(names, frames, strict=True)])
    return Results(", ".join(names), rows, {"task": "", "fields": list(fields), "notes": {}})
