"""From the columns of a table to transitions."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.studies.logged_data.files import read_table

Names = str | Sequence[str]


class Log(NamedTuple):
    x: np.ndarray
    a: np.ndarray
    next_x: np.ndarray
    columns: dict[str, list[str]]


def _folded(name: object) -> str:
    """A name without its case, the `#` that NumPy puts before a header, or a unit such as ` (m)`."""
    return re.sub(r"^[#\s]+|\s+[(\[].*[)\]]\s*$", "", str(name)).strip().casefold()


def _number(column: str) -> int:
    match = re.search(r"(\d+)]?$", _folded(column))
    return int(match[1]) if match else -1


def _matching(header: Sequence[str], wanted: Names) -> list[str]:
    """The columns that a list names, or those that are a prefix and a number, in the order of their numbers."""
    if not isinstance(wanted, str):
        return [column for name in wanted for column in header if _folded(column) == _folded(name)]
    pattern = re.compile(re.escape(_folded(wanted).rstrip("_")) + r"([_. \[]?\d+]?)?")
    return sorted((column for column in header if pattern.fullmatch(_folded(column))), key=_number)


def _required(header: Sequence[str], wanted: Names, setting: str, path: Path) -> list[str]:
    found = _matching(header, wanted)
    folded = [_folded(column) for column in found]
    for column in found:
        require(folded.count(_folded(column)) == 1, f"{path} has the column '{column}' twice.")
    if not isinstance(wanted, str):
        for name in wanted:
            if _folded(name) not in folded:
                raise unknown(f"column in data.{setting}", name, header)
    elif len(found) > 1:
        numbers = list(map(_number, found))
        in_order = numbers in (list(range(len(found))), list(range(1, len(found) + 1)))
        require(
            in_order,
            f"{path} has {', '.join(found)}: not one numbered series. List those you want in data.{setting}.",
        )
    shown = ", ".join(header[:20]) + ", …" * (len(header) > 20)
    require(
        found,
        f"{path} has no columns such as {wanted}_0. It has {shown}. Name yours with data.{setting}=PREFIX or a list.",
    )
    return found


def _values(table: pd.DataFrame, columns: Sequence[str], path: Path) -> np.ndarray:
    """The columns as numbers, or an error that names the first cell that is not one."""

    def numeric(column: pd.Series) -> np.ndarray:
        if column.dtype.kind not in "biuf":
            text = column.astype(str).str.strip()
            if table.attrs.get("decimal") == ",":  # A point may then separate thousands, so it is refused.
                text = text.mask(text.str.contains(".", regex=False)).str.replace(",", ".")
            column = pd.to_numeric(text, errors="coerce")
        return column.to_numpy(float, na_value=np.nan)

    values = np.stack([numeric(table[column]) for column in columns], axis=1)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        cell = table[columns[column]].iloc[row]
        fault = "is missing" if pd.isna(cell) else f"holds '{cell}', which is not a finite number"
        mark = table.attrs.get("decimal", ".")
        hint = f" The first rows have '{mark}' as the decimal mark." * bool(set(str(cell)) & {",", "."} - {mark})
        raise ConfigError(f"{path}: row {table.index[row]}, column '{columns[column]}' {fault}.{hint}")
    return values


def _continued(table: pd.DataFrame, episode: str | bool, path: Path) -> np.ndarray:
    """The rows whose episode goes on in the next row."""
    episodes = np.zeros(len(table), int)
    if episode is not False:
        require(
            _matching(list(table), [str(episode)]),
            f"{path} has neither next states nor a column '{episode}'. Name the next states with "
            "data.next_states, or the episodes with data.episode; if it is one episode, add data.episode=false.",
        )
        (name,) = _required(list(table), [str(episode)], "episode", path)
        episodes, _ = pd.factorize(table[name])
        for row in table.index[episodes < 0][:1]:
            raise ConfigError(f"{path}: row {row}, column '{name}' is missing.")
        for row in table.index[1:][np.diff(episodes) < 0][:1]:
            raise ConfigError(
                f"{path}: episode '{table[name][row]}' comes back in row {row}. Sort the rows by episode, "
                "or give each episode its own name."
            )
    return np.flatnonzero(np.diff(episodes) == 0)


def read_transitions(
    path: str | Path,
    states: Names = "x",
    actions: Names = "a",
    next_states: Names | None = None,
    episode: str | bool = "episode",
) -> Log:
    """Reads a CSV, Parquet or NPZ file.

    Args:
        states: A prefix, such as `x` for `x_0`, `x_1`, …, or a list of columns. Letter case does not matter.
        actions: Likewise.
        next_states: Likewise. By default, the states' names after `next_`. If the file has none of those, its
            rows are steps in time order.
        episode: The column that tells episodes apart in that case, or False for one episode.
    """
    path = Path(str(path)).expanduser()
    for setting, names in {
        "states": states,
        "actions": actions,
        "next_states": next_states or "next",
    }.items():
        require(isinstance(names, Sequence) and names, f"data.{setting} must be a prefix or a list of columns.")
    following = next_states or (f"next_{states}" if isinstance(states, str) else [f"next_{name}" for name in states])
    table = read_table(path, lambda row: sum(len(_matching(row, names)) for names in (states, actions, following)))
    header = list(table)
    state_names, action_names = (
        _required(header, states, "states", path),
        _required(header, actions, "actions", path),
    )
    x = _values(table, state_names, path)
    columns = {"states": state_names, "actions": action_names}
    if not next_states and not _matching(header, following):
        now = _continued(table, episode, path)
        return Log(x[now], _values(table.iloc[now], action_names, path), x[now + 1], columns)
    next_names = _required(header, following, "next_states", path)
    numbered = isinstance(states, str) and isinstance(following, str)
    require(
        len(next_names) == len(state_names) and not (numbered and _number(next_names[0]) != _number(state_names[0])),
        f"{path}: the states {state_names} do not match the next states {next_names}.",
    )
    return Log(x, _values(table, action_names, path), _values(table, next_names, path), columns)
