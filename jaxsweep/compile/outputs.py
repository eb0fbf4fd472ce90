"""What a run returns, sorted into columns and stored arrays."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep.compile import curves as curve_points
from jaxsweep.compile.health import Written, has_diverged
from jaxsweep.compile.monitor import STOPPED
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.errors import require
from jaxsweep.values import paths
from jaxsweep.values.paths import RESERVED, Arrays, TreePath


def curve_arrays(curves: dict[str, Any], runs: int, steps: int, last: int, stops: np.ndarray | None) -> Arrays:
    return _paths({"curves": curve_points.finished(curves, runs, steps, last, stops)}) if curves else {}


def so_far(curves: Any, last: int, steps: int) -> Arrays:
    """The share of the stacked curves of a function that `last` of its `steps` have reached."""
    lines = _paths(curves).items()
    return {path: line[:, : math.ceil(line.shape[1] * last / steps)] for path, line in lines if line.ndim == 2}


def _paths(tree: Any) -> dict[TreePath, Any]:
    return {paths.named(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _sort(returned: Mapping[str, Any], batch_axes: int) -> tuple[dict[str, Any], Arrays]:
    """Scalars are columns and the rest is stored. A tree of scalars alone is both."""
    leaves = _paths(returned)
    with_arrays = {path[0] for path, leaf in leaves.items() if leaf.ndim > batch_axes or leaf.dtype.kind == "c"}
    columns = {paths.dotted(path): leaf for path, leaf in leaves.items() if path[0] not in with_arrays}
    return columns, {path: leaf for path, leaf in leaves.items() if len(path) > 1 or path[0] in with_arrays}


def _check_names(schema: Schema, returned: Mapping[str, Any]) -> None:
    columns, stored = _sort(returned, batch_axes=0)
    names = set(map(paths.dotted, _paths(returned)))
    require(
        len(names) == len(jax.tree.leaves(returned)),
        f"Two results of {schema.name} have the same dotted name, as 'a.b' and 'b' under 'a' do. Rename one.",
    )
    for name in {*columns, *map(str, returned)}:
        require(
            not (name in columns and (name in schema.fields or name in RESERVED)) and not name.startswith("_"),
            f"{schema.name} returns '{name}', a name that the table already uses. Rename that result.",
        )
    curves = {path: leaf.shape for path, leaf in stored.items() if path[0] == "curves" and leaf.ndim == 1}
    for path, shape in curves.items():
        require(
            curves.get((*path[:-1], "step"), shape) == shape,
            f"{schema.name} returns {paths.dotted(path)} beside a `step`, so it needs one value for each step. "
            "A curve with other steps goes into a dict of its own, with its `step`.",
        )


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Attributes:
    metrics: The columns that a run returns.
    watched: The results that may show it to have diverged, with what the code has written in them.
    """

    metrics: list[str]
    watched: dict[TreePath, Written]

    @classmethod
    def of(
        cls, schema: Schema, settings: Settings, returned: Mapping[str, Any], written: Sequence[Written], steps: bool
    ) -> "Outputs":
        """`steps` says whether the run has curves from its steps."""
        _check_names(schema, returned)
        is_taken = settings.patience and STOPPED in (*returned, *schema.fields)
        require(not is_taken, f"With `patience`, the table has a column '{STOPPED}'. Give yours another name.")
        require(
            not (steps and "curves" in returned), "`evaluate` cannot return 'curves': the metrics of `step` go there."
        )
        metrics, watched = list(_sort(returned, batch_axes=0)[0]), {}
        for path, own in zip(_paths(returned), written, strict=True):
            name = paths.dotted(path)
            if not (settings.is_optional(name) or settings.is_optional(name.removeprefix("curves."))):
                # A metric must be finite. A tree of scalars may be an optimiser's state, though, which has bounds.
                watched[path] = Written(infinity=own.infinity and len(path) > 1) if name in metrics else own
        return cls(metrics, watched)

    def tabulate(
        self, runs: int, finished: tuple[dict, dict, dict], steps: int, last: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray, Arrays]:
        """From the stacked outputs of `finish` at step `last` of `steps`: columns, which runs diverged, and arrays."""
        returned, own, curves = finished
        metrics, arrays = _sort(returned, batch_axes=1)
        if STOPPED in own:
            metrics[STOPPED] = np.where(own[STOPPED] > 0, own[STOPPED], last)
        if last < steps and "curves" in returned:
            arrays |= so_far({"curves": returned["curves"]}, last, steps)
        arrays |= curve_arrays(curves, runs, steps, last, own.get(STOPPED))
        for name, column in metrics.items():
            if jax.dtypes.issubdtype(column.dtype, np.floating):
                metrics[name] = column.astype(np.float64)
        diverged = own.get("diverged_step", np.zeros(runs)) > 0
        leaves = _paths(returned)
        for path, written in self.watched.items():
            diverged |= has_diverged(leaves[path], written, is_curve=path[0] == "curves")
        marks = {name: np.where(step > 0, step.clip(max=last), np.nan) for name, step in own.items() if name != STOPPED}
        if last < steps:
            marks["pruned_step"] = np.where(diverged, np.nan, last)
        return metrics | marks, diverged, arrays
