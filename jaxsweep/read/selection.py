"""Which rows of a table a mask or a value stands for."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_list_like, is_numeric_dtype

from jaxsweep.errors import require
from jaxsweep.values import labels, rounding


def masked(mask: Any, order: pd.Index) -> np.ndarray:
    """A mask over a table whose rows stand in `order`. A Series goes by its index, however it is sorted."""
    if not isinstance(mask, pd.Series):
        mask = np.asarray(mask)
        require(mask.shape == order.shape, f"A mask needs a value for each of {len(order):,} runs, not {mask.shape}.")
        mask = pd.Series(mask, order)
    require(
        mask.index.sort_values().equals(order.sort_values()),
        f"The mask is for another table: these results have rows 0 to {len(order) - 1}, and it has {len(mask):,} "
        "row(s) that do not match them. Make it from the `table` of the results that you select from.",
    )
    mask = mask.sort_index()
    present = mask.dropna().infer_objects()
    require(is_bool_dtype(present) or present.empty, f"A mask must hold true or false, not {present.dtype}.")
    return mask.notna().to_numpy() & mask.to_numpy(bool, na_value=False)


def having(column: pd.Series, wanted: Any) -> np.ndarray:
    """The rows that hold a value, or any of a list of values, as it could have stood in the grid."""
    candidates = list(_candidates(wanted))
    names = [name for value in candidates for name in _labels(value)]
    twins = [f"{name} (2)" for value in candidates if not labels.is_plain(value) for name in _labels(value)]
    require(
        not (twins and column.isin(twins).any()),
        f"Several values of {column.name} look the same from outside. Select one by its label in the table.",
    )
    found = column.isin(names).to_numpy(bool)
    if any(value is None or (isinstance(value, float) and np.isnan(value)) for value in candidates):
        found = found | column.isna().to_numpy()
    numbers = [value for value in candidates if labels.is_number(value)]
    if numbers and not is_bool_dtype(column) and not pd.api.types.is_integer_dtype(column):
        values = column if is_numeric_dtype(column) else pd.to_numeric(column, errors="coerce")
        held = values.to_numpy(float, na_value=np.nan)
        levels = np.unique(held)
        inexact = np.array(numbers, float)[~np.isin(np.array(numbers, float), levels)]
        near = [rounding.nearest(number, levels) for number in inexact.tolist()]
        found = found | np.isin(held, [*numbers, *(level for level in near if level is not None)])
    return found


def _candidates(wanted: Any) -> Iterator[Any]:
    """A list may be one value of a tuple or an array field, or several values."""
    if labels.is_array(wanted) and not isinstance(wanted, pd.Series | pd.Index):
        array = np.asarray(wanted)
        if array.ndim == 0:
            yield rounding.meant(array[None]).item() if array.dtype.kind == "f" else array.item()
            return
    yield wanted
    if is_list_like(wanted) and not isinstance(wanted, dict) and not hasattr(wanted, "_fields"):
        for item in wanted:
            yield next(_candidates(item))


def _labels(value: Any) -> Iterator[Any]:
    if is_list_like(value) and not isinstance(value, dict) and not hasattr(value, "_fields"):
        if isinstance(value, list | tuple) or (labels.is_array(value) and not isinstance(value, pd.Series)):
            yield labels.label(labels.tuples(value))
            with contextlib.suppress(TypeError, ValueError):  # It is no array of numbers.
                array = np.asarray(value)
                yield labels.label(array)
                yield labels.label(labels.doubles(array))
        return
    name = labels.label(value)
    yield name
    if name is not None and not labels.is_number(value):
        yield from (labels.text(name), labels.marked(name, value))
    if isinstance(value, float) and abs(value) < 2**63:
        yield round(value) if abs(value - round(value)) <= 1e-12 * abs(value) else value
