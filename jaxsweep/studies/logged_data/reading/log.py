"""A log's transitions, with an account of where they came from."""

import csv
import dataclasses
import functools
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, one_line, require
from jaxsweep.studies.logged_data.reading import episodes, values
from jaxsweep.studies.logged_data.reading.columns import Column, Names, Wanted, listed
from jaxsweep.studies.logged_data.reading.files import Source, open_table
from jaxsweep.studies.logged_data.reading.table import WIDEST, Cells, Table

_UNREADABLE = (OSError, ValueError, KeyError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass(frozen=True, repr=False)
class Log:
    """`x`, `a` and `next_x` have a row for each transition.

    Attributes:
        states, next_states: The file's rows, of which the transitions are `rows`. Steps in time order are held once.
        columns: The names of the `states`, `actions` and `next_states`, of the fields that gave the `boundaries` of
            episodes, and of those left `unread`.
        previous: For each transition, the one before it in its episode, or −1.
        choices: For each action, the values that the format allows, or the words that its numbers stand for.
    """

    states: np.ndarray
    next_states: np.ndarray
    rows: np.ndarray
    a: np.ndarray
    columns: dict[str, list[str]]
    previous: np.ndarray
    choices: list[Sequence[Any]]
    format: str

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def x(self) -> np.ndarray:
        return self.states[self.rows]

    @functools.cached_property
    def next_x(self) -> np.ndarray:
        return self.next_states[self.rows]

    def pairs(self, transitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those rows of `x` and `next_x`, with no copy of the rest."""
        return self.states[self.rows[transitions]], self.next_states[self.rows[transitions]]


def read_transitions(
    path: Source,
    states: Names | None = None,
    actions: Names | None = None,
    next_states: Names | bool | None = None,
    episode: Names | bool | None = None,
    ends: Names | None = None,
) -> Log:
    """Reads a CSV, Parquet, NPZ or HDF5 file, a Minari or LeRobot folder, a data frame or a dict of arrays.

    The usual names, such as `observations` and `terminals`, need no settings.

    Args:
        states: A prefix, such as `x` for `x_0`, `x_1`, …, or a list of columns. Case and separators do not matter.
        actions: Likewise.
        next_states: Likewise. By default, the states' names with `next`. If the log has none of those, or if this is
            False, its rows are steps in time order.
        episode: The column that tells episodes apart in that case, or False for one episode.
        ends: The columns that are true in an episode's last row.
    """
    wanted = Wanted(states, actions, next_states, episode, ends)
    name = "The log" if isinstance(path, Mapping | pd.DataFrame) else path
    try:
        return _transitions(open_table(path, wanted.count), wanted)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except _UNREADABLE as error:
        raise ConfigError(f"Cannot read {name}: {one_line(error)}") from error


def _refuse_numbered_vectors(cells: Cells, states: Sequence[Column]) -> None:
    """Replay buffers often call a state and the next one `obs1` and `obs2`."""
    vectors = [name for name, _ in states if np.size(cells.fields[name][0]) > 1 and re.fullmatch(r"\w+\d", name)]
    require(
        len(vectors) < 2,
        f"{listed(vectors)} may be parts of one state, or a state and the next. List the states with the setting "
        "'states', and any next states with 'next_states'.",
    )


def _transitions(table: Table, wanted: Wanted) -> Log:
    layout = wanted.layout(table)
    cells = table.read(layout.fields)
    lengths = {name: len(array) if array.ndim else 1 for name, array in cells.fields.items()}
    require(len(set(lengths.values())) == 1, f"its arrays must have one length, and have {lengths}.")
    require(max(lengths.values()) > 0 and all(array.ndim for array in cells.fields.values()), "it has no rows.")
    if wanted.states is None and not layout.next_states:
        _refuse_numbered_vectors(cells, layout.states)
    states, actions, next_states = (values.spread(table, cells, columns) for columns in layout[:3])
    width = len(states) + len(actions)
    require(width <= WIDEST, f"it has {width:,} state and action columns, and at most {WIDEST:,} can be audited.")
    if cells.lines is not None:
        values.refuse_summaries(cells, states + actions + next_states)
    actions = [values.worded(cells, series) for series in actions]
    names = {
        "states": [series.name for series in states],
        "actions": [series.name for series in actions],
        "next_states": [series.name for series in next_states],
        "boundaries": layout.boundaries,
        "unread": [name for name in (*table.names, *table.others) if name.strip() and name not in layout.fields],
    }
    x = values.numbers(cells, states)
    if next_states:
        require(
            len(next_states) == len(states),
            f"its {len(states)} states do not match the next states, of which it has {len(next_states)}.",
        )
        a, next_x = values.numbers(cells, actions), values.numbers(cells, next_states)
        now, previous = np.arange(len(x)), episodes.previous_states(x, next_x.astype(x.dtype, copy=False))
    else:
        now = episodes.continued(cells, layout, len(x))
        a, next_x = values.numbers(cells, actions, now), x[1:]
        previous = episodes.previous_rows(now)
    return Log(x, next_x, now, a, names, previous, [series.choices for series in actions], table.format)
