"""Which steps follow which."""

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require
from jaxsweep.studies.logged_data.reading import values
from jaxsweep.studies.logged_data.reading.columns import Layout
from jaxsweep.studies.logged_data.reading.table import Cells

_HASHED_ROWS = 16_384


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
        usual = np.median(strides[goes_on]) if goes_on.any() else 0
        if usual:  # Rows that are further apart have lost a step between them.
            goes_on &= strides < 1.5 * usual
    return np.flatnonzero(goes_on)


def previous_rows(rows: np.ndarray) -> np.ndarray:
    """For the transitions that start at `rows`, the one before each, or −1."""
    return np.where(np.diff(rows, prepend=-2) == 1, np.arange(len(rows)) - 1, -1)


def _hashes(matrix: np.ndarray) -> pd.Series:
    """One for each row. pandas goes through the columns in turn, so it gets few enough rows to stay in the cache."""
    parts = np.array_split(matrix, 1 + len(matrix) // _HASHED_ROWS)
    return pd.concat([pd.util.hash_pandas_object(pd.DataFrame(part, copy=False), index=False) for part in parts])


def previous_states(x: np.ndarray, next_x: np.ndarray) -> np.ndarray:
    """For each transition, the one that ended in its state: the row above, or else the only such row. Otherwise −1."""
    starts, ends = _hashes(x), _hashes(next_x)
    is_alone = ~ends.duplicated(keep=False).to_numpy()
    found = np.append(np.flatnonzero(is_alone), -1)[pd.Index(ends[is_alone]).get_indexer(starts)]
    rows = np.arange(len(x))
    found[starts.duplicated(keep=False).to_numpy() | (found == rows)] = -1
    follows = np.append(False, starts.to_numpy()[1:] == ends.to_numpy()[:-1])
    return np.where(follows, rows - 1, found)
