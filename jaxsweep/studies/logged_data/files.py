"""A CSV, Parquet or NPZ file as a table, whose index is the row number that a person would look for."""

import csv
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, one_line, require

_DELIMITERS, _HEAD_LINES = ",;\t|", 200


def read_table(path: Path, known: Callable[[Sequence[str]], int]) -> pd.DataFrame:
    """`known` counts the wanted columns in a row of names, which tells a CSV file's header from its title."""
    require(path.is_file(), f"{path} is not a file.")
    try:
        match path.suffix.lower():
            case ".csv" | ".tsv" | ".txt":
                return _csv(path, known)
            case ".parquet" | ".pq":
                frame = pd.read_parquet(path)
                frame = frame.reset_index(drop=frame.index.names == [None])
                return _spread({name: _stacked(column) for name, column in frame.items()}, path)
            case ".npz":
                with np.load(path, allow_pickle=False) as arrays:
                    return _spread({name: array for name, array in arrays.items() if array.ndim}, path)
    except ConfigError:
        raise
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise ConfigError(f"Cannot read {path}: {one_line(error)}") from error
    raise ConfigError(f"{path} must end in .csv, .tsv, .parquet or .npz.")


def _csv(path: Path, known: Callable[[Sequence[str]], int]) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(itertools.islice(file, _HEAD_LINES))
    readings = {mark: list(csv.reader(head, delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS}
    rows = [(mark, number, row) for mark, reading in readings.items() for number, row in enumerate(reading)]
    require(any(row for _, _, row in rows), f"{path} is empty.")
    mark, header, names = max(rows, key=lambda found: (known(found[2]), len(found[2])))
    wanted = [index for index, name in enumerate(names) if known([name])]
    cells = (row[index] for row in readings[mark][header + 1 :] for index in wanted if index < len(row))
    decimal = "," if any(re.fullmatch(r"[+-]?\d*,\d+(e[+-]?\d+)?\s*", cell, re.I) for cell in cells) else "."
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            frame = pd.read_csv(
                path,
                sep=mark,
                decimal=decimal,
                encoding="utf-8-sig",
                skiprows=header + 1,
                names=range(len(names)),
                index_col=False,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserWarning as error:
            raise ConfigError(
                f"{path}: row {header + 2} has more cells than the header in row {header + 1}."
            ) from error
    frame = frame.set_axis(frame.index + header + 2).set_axis(names, axis=1).dropna(how="all")
    frame.attrs["decimal"] = decimal
    return frame


def _stacked(column: pd.Series) -> np.ndarray:
    is_vector = column.dtype == object and len(column) and isinstance(column.iloc[0], np.ndarray)
    return np.stack(column) if is_vector else column.to_numpy()


def _spread(arrays: Mapping[str, np.ndarray], path: Path) -> pd.DataFrame:
    """A matrix `x` becomes the columns `x_0`, `x_1`, …"""
    lengths = {name: len(array) for name, array in arrays.items()}
    require(len(set(lengths.values())) < 2, f"The arrays in {path} must have one length, and have {lengths}.")
    names, columns = [], []
    for name, array in arrays.items():
        require(array.ndim <= 2, f"{path}: {name} has shape {array.shape}. Reshape it to a row for each step.")
        names += [name] if array.ndim == 1 else [f"{name}_{index}" for index in range(array.shape[1])]
        columns += [array] if array.ndim == 1 else list(array.T)
    frame = pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
    return frame.set_axis(frame.index + 1)
