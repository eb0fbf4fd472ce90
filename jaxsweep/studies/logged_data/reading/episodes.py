"""Which steps follow which."""

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require
from jaxsweep.studies.logged_data.reading import values
from jaxsweep.studies.logged_data.reading.columns import Layout
from jaxsweep.studies.logged_data.reading.table import Cells

_BLOCK_ROWS, _MOST_REPEATS = 16_384, 1 / 3
_ROUNDING = 0.01  # Of a usual step's change.


def _series(cells: Cells, name: str) -> values.Series:
    array = cells.fields[name]
    require(array.size == len(array), f"'{name}' has shape {array.shape}, and must have one value for each step.")
    return values.Series(name, array.ravel())


def continued(cells: Cells, layout: Layout, count: int) -> np.ndarray:
    """The rows whose episode goes on in the next row."""
    goes_on = np.ones(max(count - 1, 0), bool)
    for name in layout.ends:
        goes_on &= ~values.flags(cells, _series(cells, name))[:-1]
    for name in layout.starts:
        goes_on &= ~values.flags(cells, _series(cells, name))[1:]
    for name in layout.episodes:
        series = _series(cells, name)
        episodes, _ = values.labels(series)
        for row in np.flatnonzero(episodes < 0)[:1]:
            raise values.fault(cells, series, row, "a name")
        for row in 1 + np.flatnonzero(np.diff(episodes) < 0)[:1]:
            raise ConfigError(
                f"episode '{series.values[row]}' comes back in {cells.row(row)}. Sort the rows by episode, "
                "or give each episode its own name."
            )
        goes_on &= np.diff(episodes) == 0
    for name in layout.counters:
        strides = np.diff(values.numbers(cells, [_series(cells, name)])[:, 0])
        for row in 1 + np.flatnonzero(goes_on & (strides < 0))[:1]:
            raise ConfigError(
                f"'{name}' goes back in {cells.row(row)}, where no episode ends. Sort the rows by time, or mark "
                "the ends of all episodes."
            )
        if not strides[goes_on].any():  # It counts something else, such as the training step.
            continue
        require(
            np.mean(strides[goes_on] == 0) < _MOST_REPEATS,
            f"'{name}' repeats from row to row, as if several environments took turns. Sort the rows by environment, "
            "and name its column with the setting 'episode'.",
        )
        # Rows that are further apart have lost a step between them, and those that are closer repeat one.
        goes_on &= np.abs(strides / np.median(strides[goes_on]) - 1) < 0.5
    return np.flatnonzero(goes_on)


def previous_rows(rows: np.ndarray) -> np.ndarray:
    """For the transitions that start at `rows`, the one before each, or −1."""
    return np.where(np.diff(rows, prepend=-2) == 1, np.arange(len(rows)) - 1, -1)


def _blocks(matrix: np.ndarray) -> list[np.ndarray]:
    """Few enough rows at a time to stay in the cache."""
    return np.array_split(matrix, 1 + len(matrix) // _BLOCK_ROWS)


def row_hashes(matrix: np.ndarray) -> pd.Series:
    return pd.concat(
        [pd.util.hash_pandas_object(pd.DataFrame(part, copy=False), index=False) for part in _blocks(matrix)]
    )


def _follows(x: np.ndarray, next_x: np.ndarray) -> np.ndarray:
    """Whether each row starts where the row above ended. A file may round the two differently."""
    found = [np.array([False])]
    for before, ended, started in zip(*map(_blocks, (x[:-1], next_x[:-1], x[1:])), strict=True):
        usual = np.abs(ended - before).sum(0) / max(len(before), 1)
        found.append(np.isclose(ended, started, rtol=1e-6, atol=_ROUNDING * usual).all(1))
    return np.concatenate(found)


def previous_states(x: np.ndarray, next_x: np.ndarray) -> np.ndarray:
    """For each transition, the one that ended in its state: the row above, or else the only such row. Otherwise −1."""
    starts, ends = row_hashes(x), row_hashes(next_x)
    is_alone = ~ends.duplicated(keep=False).to_numpy()
    found = np.append(np.flatnonzero(is_alone), -1)[pd.Index(ends[is_alone]).get_indexer(starts)]
    rows = np.arange(len(x))
    found[starts.duplicated(keep=False).to_numpy() | (found == rows)] = -1
    return np.where(_follows(x, next_x), rows - 1, found)
