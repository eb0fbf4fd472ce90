"""Cells as numbers and flags, or an error that names the first cell that is not one."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require
from jaxsweep.studies.logged_data.reading.columns import Column
from jaxsweep.studies.logged_data.reading.table import Cells, Table

Rows = np.ndarray | slice
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SUMMARY_ROWS, _SUMMARY_ERROR = 3, 0.01


class Series(NamedTuple):
    """One value for each step.

    Attributes:
        choices: The values that it may take, if the format says.
        matrix: The matrix of numbers whose column it is, if all of that is wanted.
    """

    name: str
    values: np.ndarray
    choices: Sequence[Any] = ()
    matrix: np.ndarray | None = None


def spread(table: Table, cells: Cells, columns: Sequence[Column]) -> list[Series]:
    """A field `x` that holds vectors becomes `x_0`, `x_1`, …"""
    found = []
    for field, index in columns:
        array = cells.fields[field]
        require(
            all(size == 1 for size in array.shape[1:-1]),
            f"'{field}' has shape {array.shape}. Give a vector for each step of one environment, and no image.",
        )
        entries = array.reshape(len(array), -1).T
        names = [field] if array.ndim == 1 else [f"{field}_{place}" for place in range(len(entries))]
        choices: Sequence[Any] = table.choices.get(field) or [()] * len(entries)
        matrix = entries.T if index is None and array.dtype.kind in "biuf" else None
        every = [Series(*each, matrix) for each in zip(table.parts.get(field, names), entries, choices, strict=True)]
        require(index is None or (array.ndim > 1 and index < len(every)), f"'{field}' has no entry {index}.")
        found += every if index is None else [every[index]]
    return found


def _parsed(cells: Cells, values: np.ndarray) -> np.ndarray:
    """NaN where a cell is no number. pandas leaves a whole column as text if one cell is."""

    def plain(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if cells.decimal == "," and "." in cell:  # It may separate thousands.
            return np.nan
        return _TRUTH.get(cell.strip().casefold(), cell.strip().replace(cells.decimal, "."))

    if values.dtype.kind in "biuf":
        return values
    return pd.to_numeric(pd.Series(values, dtype=object).map(plain), errors="coerce").to_numpy(float, na_value=np.nan)


def fault(cells: Cells, series: Series, index: int, expected: str) -> ConfigError:
    cell = series.values[index]
    is_absent = pd.isna(cell) or not str(cell).strip()
    what = "is missing" if is_absent else f"holds '{cell}', which is not {expected}"
    has_other_mark = isinstance(cell, str) and ("," if cells.decimal == "." else ".") in cell
    hint = f" The first rows have '{cells.decimal}' as the decimal mark." if has_other_mark else ""
    return ConfigError(f"{cells.row(index)}, column '{series.name}' {what}.{hint}")


def _blocks(cells: Cells, columns: Sequence[Series]) -> Iterator[np.ndarray]:
    """The columns as matrices to put side by side. One that the file holds is not taken apart."""
    for _, (first, *others) in itertools.groupby(columns, lambda series: id(series.matrix)):
        if first.matrix is None:
            yield from (_parsed(cells, series.values)[:, None] for series in (first, *others))
        else:
            yield first.matrix


def numbers(cells: Cells, columns: Sequence[Series], rows: Rows = slice(None)) -> np.ndarray:
    """A matrix, in single precision if the file is. It is the file's own array where that will do."""
    blocks = list(_blocks(cells, columns))
    dtype = np.result_type(np.float32, *blocks)
    matrix = (blocks[0].astype(dtype, copy=False) if len(blocks) == 1 else np.hstack(blocks, dtype=dtype))[rows]
    is_finite = np.isfinite(matrix.min(1)) & np.isfinite(matrix.max(1))
    for row in np.flatnonzero(~is_finite)[:1]:
        series = columns[np.isfinite(matrix[row]).argmin()]
        raise fault(cells, series, np.arange(len(series.values))[rows][row], "a finite number")
    return matrix


def flags(cells: Cells, series: Series) -> np.ndarray:
    parsed = _parsed(cells, series.values)
    for row in np.flatnonzero((parsed != 0) & (parsed != 1))[:1]:
        raise fault(cells, series, row, "true, false, 1 or 0")
    return parsed == 1


def _spelling(cell: Any) -> str | None:
    """A text as it would be read aloud, or None if it is empty.

    >>> _spelling(" Turn  Left."), _spelling(" ")
    ('turn left', None)
    """
    words = unicodedata.normalize("NFKC", str(cell)).casefold().split()
    return " ".join(words).rstrip(".") or None


def labels(series: Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the distinct spellings, or −1 if it is empty."""
    codes, found = pd.factorize(series.values)
    merged, distinct = pd.factorize(pd.Series(found, dtype=object).map(_spelling))
    return np.append(merged, -1)[codes], list(distinct)


def worded(cells: Cells, series: Series) -> Series:
    """An action that is a word, such as `left`, as its place among the words."""
    if series.values.dtype.kind in "biuf":
        return series
    codes, words = labels(series)
    if not all(word[0].isalpha() and word not in ("nan", "inf") for word in words):
        return series
    return Series(series.name, np.where(codes < 0, np.nan, codes), words)


def refuse_summaries(cells: Cells, columns: Sequence[Series]) -> None:
    """A spreadsheet often ends in a row of totals or means, which would pass for a step."""
    parsed = [_parsed(cells, series.values).astype(float, copy=False) for series in columns]
    for row in range(max(10, len(parsed[0]) - _SUMMARY_ROWS), len(parsed[0])):
        usable = [values for values in parsed if np.isfinite(values[row - 1 : row + 1]).all()]
        moments = [(*each[row - 1 : row + 1], np.nanmean(each[:row]), np.nanstd(each[:row])) for each in usable]
        scaled = [np.divide(moment[:3], moment[3]) for moment in moments if moment[3] > 0]
        if len(scaled) < 2:
            continue
        before, last, mean = np.transpose(scaled)
        for name, summary, spread in (("totals", row * mean, np.sqrt(row)), ("means", mean, 1.0)):
            tolerance = _SUMMARY_ERROR * min(float(np.linalg.norm(summary)), spread)
            is_settled = np.linalg.norm(last - before) <= 10 * tolerance  # A system at rest stays near its mean.
            if np.linalg.norm(last - summary) < tolerance and not is_settled:
                raise ConfigError(f"{cells.row(row)} holds the {name} of the rows above it. Delete it.")
