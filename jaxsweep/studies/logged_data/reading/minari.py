"""A Minari data set, stored as HDF5, Arrow or Parquet. An episode has one more observation than it has actions.

Minari's own loader would read every field, and may import the environment that the data set names.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow.dataset as ds

from jaxsweep.errors import require
from jaxsweep.studies.logged_data.reading.arrow import read_columns
from jaxsweep.studies.logged_data.reading.table import WIDEST, Cells, Table

METADATA = "metadata.json"
_EPISODE, _UNUSED = "episode", ("rewards", "terminations", "truncations", "infos")
Keys = tuple[str | int, ...]


def _leaves(space: Mapping[str, Any], keys: Keys) -> Iterator[tuple[Keys, Mapping[str, Any]]]:
    """The spaces inside Gymnasium's Dict and Tuple."""
    if "subspaces" not in space:
        yield keys, space
        return
    inner = space["subspaces"]
    for key, subspace in inner.items() if isinstance(inner, dict) else enumerate(inner):
        yield from _leaves(subspace, (*keys, key))


def _choices(space: Mapping[str, Any]) -> list[range]:
    if space["type"] not in ("Discrete", "MultiDiscrete"):
        return []
    counts, starts = np.broadcast_arrays(space.get("n", space.get("nvec")), space.get("start", 0))
    return [range(start, start + count) for start, count in zip(starts.flat, counts.flat, strict=True)]


def _read_hdf5(path: Path, fields: Mapping[str, Keys], episodes: int) -> Cells:
    found = {}
    with h5py.File(path) as file:
        for name, keys in fields.items():
            inside = "/".join(key if isinstance(key, str) else f"_index_{key}" for key in keys)
            parts = [file[f"episode_{episode}/{inside}"][()] for episode in range(episodes)]
            if keys[0] == "actions":  # A last row that is never used, as in the other two formats.
                parts = [np.concatenate([part, part[-1:]]) for part in parts]
            joined = np.concatenate(parts)
            found[name] = joined if joined.ndim == 1 else joined.reshape(len(joined), -1)
            found[_EPISODE] = np.repeat(np.arange(episodes), [len(part) for part in parts])
    return Cells(found)


def _read_arrow(folder: Path, storage: str, fields: Mapping[str, Keys], episodes: int) -> Cells:
    paths = [str(folder / str(episode) / f"part-0.{storage}") for episode in range(episodes)]
    files = ds.dataset(paths, format=storage, partitioning=[_EPISODE], partition_base_dir=str(folder))
    return read_columns(files, {name: list(map(str, keys)) for name, keys in fields.items()} | {_EPISODE: [_EPISODE]})


def open_minari(folder: Path) -> Table:
    """`folder` is the one that holds the metadata."""
    about = json.loads((folder / METADATA).read_bytes())
    for key in ("observation_space", "action_space", "total_episodes", "data_format"):
        require(about.get(key), f"its {METADATA} has no '{key}', which Minari's has.")
    fields, choices, others = {}, {}, []
    for root, kind in {"observations": "observation_space", "actions": "action_space"}.items():
        for keys, space in _leaves(json.loads(about[kind]), (root,)):
            name = "/".join(map(str, keys))
            if space["type"] == "Text" or math.prod(space.get("shape", ())) > WIDEST:
                others.append(name)
            else:
                fields[name], choices[name] = keys, _choices(space)

    def read(wanted: Sequence[str]) -> Cells:
        stored = {name: fields[name] for name in wanted if name != _EPISODE}
        if about["data_format"] == "hdf5":
            return _read_hdf5(folder / "main_data.hdf5", stored, about["total_episodes"])
        return _read_arrow(folder, about["data_format"], stored, about["total_episodes"])

    return Table("Minari", [*fields, _EPISODE], read, [*others, *_UNUSED], choices=choices)
