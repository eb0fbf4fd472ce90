"""The copy of a sweep in an output folder: enough to rebuild its report on another machine."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import StoreError
from jaxsweep.store import arrays, files
from jaxsweep.store.sweeps import FORMAT
from jaxsweep.values.digests import digest
from jaxsweep.values.paths import Arrays

_ROWS = "data/runs.parquet"
# Parameters, and any other result that is larger than this over all runs, stay in the store alone, if there is one.
_MAX_BYTES = 200_000_000


def exists(folder: Path) -> bool:
    return (folder / _ROWS).is_file()


def to_files(rows: pd.DataFrame, about: dict[str, Any], in_store: bool) -> dict[str, bytes]:
    """Rows from `sweeps.join` and their arrays, as files by name."""
    rows = rows.reset_index(drop=True)
    sources = {Path(file): part for file, part in rows.groupby("_arrays") if file}
    sizes: dict[Any, int] = {}
    for file, part in sources.items():
        for name, size in arrays.row_bytes(file).items():
            sizes[name] = sizes.get(name, 0) + size * len(part)
    names = [name for name, size in sizes.items() if not in_store or (size <= _MAX_BYTES and name != "params")]

    alike: dict[Any, list[tuple[pd.Index, Arrays]]] = {}
    for file, part in sources.items():
        picked = part["_row"].to_numpy(int)
        if found := {path: a for name in names for path, a in arrays.read(file, picked, name).items()}:
            shapes = frozenset((path, array.shape[1:], array.dtype) for path, array in found.items())
            alike.setdefault(shapes, []).append((part.index, found))
    contents = {}
    rows = rows.assign(_arrays="", _row=0)
    for parts in alike.values():
        content = b"".join(arrays.encoded([found for _, found in parts]))
        index = np.concatenate([index for index, _ in parts])
        name = f"{digest(content)}.safetensors"
        rows.loc[index, "_arrays"], rows.loc[index, "_row"] = name, np.arange(len(index))
        contents[f"data/{name}"] = content
    return contents | {_ROWS: files.to_parquet(rows, about | {"format": FORMAT})}


def read(folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    damaged = f"{folder / 'data'} is damaged or incomplete. Make the report again from its store."
    try:
        rows, about = files.read_frame(folder / _ROWS), files.read_about(folder / _ROWS)
    except (OSError, ValueError, KeyError) as error:
        raise StoreError(damaged) from error
    paths = {name: (folder / "data" / Path(name).name).absolute() for name in rows["_arrays"].unique() if name}
    if not all(path.is_file() and files.file_digest(path) == path.stem for path in paths.values()):
        raise StoreError(damaged)
    return rows.assign(_arrays=rows["_arrays"].map(lambda name: str(paths.get(name, "")))), about
