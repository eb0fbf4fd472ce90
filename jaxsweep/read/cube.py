"""A table of runs as a labelled cube."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require
from jaxsweep.report.statistics import group_numbers

_MOST_EMPTY_CELLS = 50_000_000


def of(table: pd.DataFrame, axes: Sequence[str], fixed: Sequence[str], metrics: Sequence[str]) -> Any:
    try:
        import xarray
    except ImportError as error:
        raise ConfigError('xarray is not installed. Install the `xarray` extra: pip install ".[xarray]".') from error
    dimensions: dict[str, np.ndarray] = {}
    coordinates: dict[str, Any] = {name: table[name].iloc[0] for name in fixed if len(table)}
    for axis in [*axes, "seed"]:
        leader = next((name for name in dimensions if axis != "seed" and _vary_together(table, name, axis)), axis)
        if leader == axis:
            dimensions[axis] = pd.factorize(table[axis], sort=table[axis].dtype.kind in "iuf", use_na_sentinel=False)[0]
        coordinates[axis] = leader, table[axis].to_numpy()[np.unique(dimensions[leader], return_index=True)[1]]
    shape = [codes.max(initial=-1) + 1 for codes in dimensions.values()]
    require(
        math.prod(map(int, shape)) - len(table) <= _MOST_EMPTY_CELLS,
        f"These {len(table):,} runs fill almost none of a cube over {', '.join(dimensions)}. Select a block first.",
    )

    def spread(column: pd.Series, empty: Any, kind: Any) -> Any:
        cube = np.full(shape, empty, kind)
        cube[tuple(dimensions.values())] = column.to_numpy(kind)
        return list(dimensions), cube

    ok = table["status"] == "ok"
    variables = {name: spread(table[name].astype(float).where(ok), np.nan, float) for name in metrics}
    return xarray.Dataset(variables | {"status": spread(table["status"], "", "U8")}, coordinates)


def _vary_together(table: pd.DataFrame, first: str, second: str) -> bool:
    return np.array_equal(group_numbers(table, [first]), group_numbers(table, [second]))
