"""Columns of Parquet and Arrow files as NumPy arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from jaxsweep.errors import require
from jaxsweep.studies.logged_data.reading.table import Cells, Table


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _array(name: str, column: pa.ChunkedArray) -> np.ndarray:
    """A column of lists becomes a matrix, with NaN where a list is missing."""
    if not _is_list(column.type):
        return column.to_pandas().to_numpy()
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    widths = np.unique(lengths[lengths > 0])
    require(len(widths) == 1, f"the lists in '{name}' must have one length, and have {widths.tolist()}.")
    values = pc.list_flatten(column).to_numpy().reshape(-1, widths[0])
    if lengths.all():
        return values
    filled = np.full((len(lengths), widths[0]), np.nan)
    filled[lengths > 0] = values
    return filled


def read_columns(files: ds.Dataset, paths: Mapping[str, Sequence[str]]) -> Cells:
    """`paths` leads to each field through the structures that hold it."""
    columns = {name: ds.field(*path) for name, path in paths.items()}
    found = files.to_table(columns=columns)
    arrays = {name: _array(name, found[name]) for name in paths}
    del found
    pa.default_memory_pool().release_unused()  # Arrow would keep several times the columns' size.
    return Cells(arrays)


def open_parquet(paths: Sequence[Path]) -> Table:
    files = ds.dataset(list(map(str, paths)), format="parquet")
    names: list[str] = []
    others: list[str] = []
    for field in files.schema:
        entry = field.type.value_type if _is_list(field.type) else field.type
        is_plain = not (pa.types.is_nested(entry) or pa.types.is_binary(entry) or isinstance(entry, pa.ExtensionType))
        (names if is_plain else others).append(field.name)
    return Table("Parquet", names, lambda wanted: read_columns(files, {name: [name] for name in wanted}), others)
