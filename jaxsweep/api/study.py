"""A study: the claims, figures and tables that turn a sweep's results into its own report."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from jaxsweep.api.experiment import Experiment
from jaxsweep.describe.grid import expand
from jaxsweep.read.results import Results
from jaxsweep.report import generic, style
from jaxsweep.report.claims import Claim, Judgement
from jaxsweep.report.findings import Figure, Findings, Table
from jaxsweep.report.statistics import group_numbers
from jaxsweep.report.tables import settings
from jaxsweep.values.blocks import within

_MAX_SPLITS = 8


@dataclasses.dataclass(frozen=True)
class Exhibit:
    """A figure, a table or a paragraph, made once for each value of any axis that it does not show.

    Attributes:
        make: From `ok` runs to a matplotlib figure, a data frame or text; None if it has nothing to show.
        axes: The axes that it shows, or says that it pools. None if it depends on no axis.
        blocks: The blocks whose runs it gets. It defaults to all.
        needs: Columns that some sweeps lack. It is left out for runs that have no value in one of them.
    """

    name: str
    caption: str
    make: Callable[[Results], Any]
    axes: tuple[str, ...] | None = ()
    blocks: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()

    def splits(self, results: Results) -> tuple[list[str], Iterator[tuple[str, Results]]]:
        """The axes that it would otherwise pool, and its runs for each combination of their values."""
        runs = results.where(block=list(self.blocks)) if self.blocks and results.blocks else results
        runs = runs.where(status="ok")
        shown = [axis for axis in runs.axes if self.axes is None or axis in self.axes]
        cells = runs.table.groupby(group_numbers(runs.table, shown))
        extra = [axis for axis in runs.axes if axis not in shown and cells[axis].nunique(dropna=False).max() > 1]
        numbers = group_numbers(runs.table, extra)
        parts = (runs.where(numbers == number) for number in range(numbers.max(initial=-1) + 1))
        return extra, ((settings({a: part.table[a].iloc[0] for a in extra}), part) for part in parts)


@dataclasses.dataclass(frozen=True)
class Study:
    """Attributes:
    exhibits: Those that make text are the page's opening finding.
    experiment: The packaged experiment whose grid the claims rest on. Without one, they rest on the sweep's own.
    metrics: What to draw against an axis that the exhibits do not show.
    """

    exhibits: Sequence[Exhibit] = ()
    claims: Sequence[Claim] = ()
    experiment: str = ""
    metrics: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def findings(self, results: Results) -> Findings:
        found = Findings(judgements=self._judgements(results), remarks=list(self.remarks))
        added: dict[str, None] = {}
        for exhibit in self.exhibits:
            if lacking := [column for column in exhibit.needs if column not in results.table]:
                found.remarks.append(f"{exhibit.name} is left out, because these runs have no {', '.join(lacking)}.")
                continue
            extra, splits = exhibit.splits(results)
            added |= dict.fromkeys(extra)
            for number, (label, runs) in enumerate(splits):
                if number == _MAX_SPLITS:
                    found.remarks.append(
                        f"{exhibit.name} is shown for the first {number} values of {', '.join(extra)}."
                    )
                    break
                if runs.table[list(exhibit.needs)].notna().any().all():
                    _add(found, exhibit, label, exhibit.make(runs))
        if added:
            metrics = [metric for metric in self.metrics if metric in results.metrics]
            found.exhibits += generic.against(results.table, results.axes, list(added), metrics)
        return found

    def _judgements(self, results: Results) -> list[Judgement]:
        if not self.experiment:
            return [claim.judge(_own_evidence(results, claim.blocks)) for claim in self.claims]
        grids = _reference_grids(self.experiment, results) if self.claims else []
        return [claim.judge(_evidence(results, grids, claim.blocks)) for claim in self.claims]


def _add(found: Findings, exhibit: Exhibit, label: str, made: Any) -> None:
    name = f"{exhibit.name}_{label}" if label else exhibit.name
    caption = f"{exhibit.caption} With {label}." if label else exhibit.caption
    if isinstance(made, str):
        found.headline.append(f"With {label}: {made}" if label else made)
    elif isinstance(made, pd.DataFrame):
        found.exhibits.append(Table(name, caption, made))
    elif made is not None:
        if label:
            style.subtitle(made, label)
        found.exhibits.append(Figure(name, caption, made))


def _reference_grids(name: str, results: Results) -> list[pd.DataFrame]:
    """The configurations of a packaged experiment at the scales that earn a verdict, if this is its task."""
    experiment = Experiment.named(name)
    if (results.about["task"], results.fields) != (experiment.schema.path, list(experiment.schema.fields)):
        return []
    expanded = [expand(experiment.schema, experiment.blocks_at(scale, seeds=1)) for scale in ("paper", "laptop")]
    return [pd.DataFrame(runs.columns()).drop(columns="seed") for runs in expanded]


def _evidence(results: Results, grids: Sequence[pd.DataFrame], blocks: Sequence[str]) -> pd.DataFrame | None:
    """The runs of some blocks of a reference grid, or None unless all of their configurations have ended."""
    fields, planned = results.fields, results._planned.drop(columns="block", errors="ignore")
    for grid in grids:
        wanted = grid[within(grid, blocks)] if blocks else grid
        # As objects, because an override may have given a column another type.
        runs = wanted.astype(object).merge(planned.astype(dict.fromkeys(fields, object)), on=fields, how="left")
        if _have_ended(runs):
            return runs.infer_objects()
    return None


def _own_evidence(results: Results, blocks: Sequence[str]) -> pd.DataFrame | None:
    """The runs of some blocks of the sweep itself, or None unless it has those blocks and all have ended."""
    if not set(blocks) <= set(results.blocks):
        return None
    runs = results._planned[within(results._planned, blocks)] if blocks else results._planned
    return runs if _have_ended(runs) else None


def _have_ended(runs: pd.DataFrame) -> bool:
    return bool(len(runs) and runs["status"].isin(["ok", "diverged"]).all())
