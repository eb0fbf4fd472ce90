"""What a run returns, sorted into columns and stored arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxsweep.engine.schema import RESERVED, Schema
from jaxsweep.errors import require
from jaxsweep.store import files
from jaxsweep.store.arrays import Arrays, TreePath


def _paths(tree: Any) -> dict[TreePath, Any]:
    def name(entry: Any) -> str | int:
        key = next(getattr(entry, kind) for kind in ("key", "idx", "name") if hasattr(entry, kind))
        return key if isinstance(key, int) else str(key)

    return {tuple(map(name, path)): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _sort(returned: Mapping[str, Any], batch_axes: int) -> tuple[dict[str, Any], Arrays]:
    """Scalars are columns and the rest is stored. A tree of scalars alone is both."""
    leaves = _paths(returned)
    with_arrays = {path[0] for path, leaf in leaves.items() if leaf.ndim > batch_axes or leaf.dtype.kind == "c"}
    columns = {".".join(map(str, path)): leaf for path, leaf in leaves.items() if path[0] not in with_arrays}
    return columns, {path: leaf for path, leaf in leaves.items() if len(path) > 1 or path[0] in with_arrays}


def check_names(schema: Schema, returned: Mapping[str, Any]) -> list[str]:
    """The names of the columns that one run returns."""
    columns, stored = _sort(returned, batch_axes=0)
    for name in {*columns, *map(str, returned)}:
        require(
            not (name in columns and (name in schema.fields or name in RESERVED)) and not name.startswith("_"),
            f"{schema.name} returns '{name}', a name that the table already uses. Rename that result.",
        )
    curves = {path[1:]: leaf.shape for path, leaf in stored.items() if path[0] == "curves" and leaf.ndim == 1}
    require(
        ("step",) not in curves or len(set(curves.values())) == 1,
        f"{schema.name} returns curves with a `step`, so each needs one value for each step.",
    )
    return list(columns)


def tabulate(
    schema: Schema, identities: np.ndarray, finished: tuple[dict, dict], pruned_step: int | None
) -> tuple[pd.DataFrame, Arrays]:
    """The rows and the arrays of a chunk, from the stacked outputs of `Run.finish`."""
    returned, own = finished
    metrics, arrays = _sort(returned, batch_axes=1)
    diverged = own.get("diverged_step", np.zeros(len(identities))) > 0
    for name, column in metrics.items():
        if jax.dtypes.issubdtype(column.dtype, np.floating):
            metrics[name] = column = column.astype(np.float64)
            if name not in schema.optional:
                diverged |= ~np.isfinite(column)
    for path, array in arrays.items():
        if path[0] == "params" and "params" not in schema.optional:
            diverged |= ~np.isfinite(array).reshape(len(identities), -1).all(axis=1)
    status = pd.Series(["pruned" if pruned_step else "ok", "diverged"]).array.take(diverged.astype(int))
    steps = {name: np.where(step > 0, step.clip(max=pruned_step or None), np.nan) for name, step in own.items()}
    if pruned_step:
        steps["pruned_step"] = np.where(diverged, np.nan, pruned_step)
    return pd.DataFrame({"run": files.text(identities), "status": status, **metrics, **steps}), arrays
