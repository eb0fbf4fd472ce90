"""Tells a log's format, and opens those that are plain arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require
from jaxsweep.studies.logged_data.reading.arrow import open_parquet
from jaxsweep.studies.logged_data.reading.lerobot import lerobot_files, open_lerobot
from jaxsweep.studies.logged_data.reading.minari import METADATA, open_minari
from jaxsweep.studies.logged_data.reading.table import Cells, Table
from jaxsweep.studies.logged_data.reading.text import open_csv

Source: TypeAlias = str | Path | Mapping[str, Any] | pd.DataFrame


def open_table(source: Source, known: Callable[[Sequence[str]], int]) -> Table:
    """`known` counts the wanted columns in a row of names."""
    if isinstance(source, Mapping | pd.DataFrame):
        arrays = dict(_fields(source))
        return Table("arrays", list(arrays), lambda wanted: Cells({name: _stacked(arrays[name]) for name in wanted}))
    path = Path(str(source)).expanduser()
    require(path.exists(), "there is no such file or folder.")
    if path.is_dir():
        return _open_folder(path)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return open_csv(path, known)
        case ".parquet" | ".pq":
            return open_parquet([path])
        case ".npz":
            return _open_npz(path)
        case ".hdf5" | ".h5":
            is_minari = path.name == "main_data.hdf5" and path.with_name(METADATA).exists()
            return open_minari(path.parent) if is_minari else _open_hdf5(path)
    raise ConfigError("a log's name must end in .csv, .tsv, .parquet, .npz, .hdf5 or .h5.")


def _fields(source: Mapping[str, Any] | pd.DataFrame, group: str = "") -> Iterator[tuple[str, Any]]:
    """A dict inside a dict is named as a group of an HDF5 file is."""
    for name, values in source.items():
        if isinstance(values, Mapping):
            yield from _fields(values, f"{group}{name}/")
        else:
            yield f"{group}{name}", values


def _stacked(values: Any) -> np.ndarray:
    """A data frame may hold a vector in each cell."""
    array = np.asarray(values)
    has_vectors = array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0])
    return np.stack(list(array)) if has_vectors else array


def _open_folder(path: Path) -> Table:
    for folder in (path / "data", path):
        if (folder / METADATA).exists():
            return open_minari(folder)
    require(
        lerobot_files(path),
        f"this folder has neither Minari's data/{METADATA} nor LeRobot's data/chunk-*/*.parquet.",
    )
    return open_lerobot(path)


def _open_npz(path: Path) -> Table:
    def read(wanted: Sequence[str]) -> Cells:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return Cells({name: arrays[name] for name in wanted})

    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return Table("NPZ", arrays.files, read)


def _open_hdf5(path: Path) -> Table:
    names: list[str] = []
    others: list[str] = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            is_plain = item.ndim and sum(size > 1 for size in item.shape[1:]) <= 1
            (names if is_plain else others).append(name)

    def read(wanted: Sequence[str]) -> Cells:
        with h5py.File(path) as file:
            is_text = {name: h5py.check_string_dtype(file[name].dtype) for name in wanted}
            return Cells({name: (file[name].asstr() if is_text[name] else file[name])[()] for name in wanted})

    with h5py.File(path) as file:
        file.visititems(visit)
    return Table("HDF5", names, read, others)
