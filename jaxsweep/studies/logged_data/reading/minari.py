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


def _array(file: h5py.File, name: str) -> np.ndarray:
    """The same as `file[name][()]`, which takes several times as long for a short episode."""
    dataset = h5py.h5d.open(file.id, name.encode())
    array = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def _joined(file: h5py.File, keys: Keys, episodes: int) -> tuple[np.ndarray, list[int]]:
    """A field of all episodes, and their lengths. It grows in place, so that the field is never held twice."""
    inside = "/".join(key if isinstance(key, str) else f"_index_{key}" for key in keys)
    first = _array(file, f"episode_0/{inside}")
    dtype, joined, lengths = np.result_type(np.float32, first), bytearray(), []
    for episode in range(episodes):
        part = _array(file, f"episode_{episode}/{inside}")
        require(part.shape[1:] == first.shape[1:], f"'{inside}' has another shape in episode {episode} than in 0.")
        if keys[0] == "actions":  # A last row that is never used, as in the other two formats.
            part = np.concatenate([part, np.zeros((1, *part.shape[1:]), dtype)])
        joined += part.astype(dtype, copy=False).data
        lengths.append(len(part))
    return np.frombuffer(joined, dtype).reshape((sum(lengths), -1)[: first.ndim]), lengths


def _read_hdf5(path: Path, fields: Mapping[str, Keys], episodes: int) -> Cells:
    found = {}
    with h5py.File(path) as file:
        for name, keys in fields.items():
            found[name], lengths = _joined(file, keys, episodes)
    return Cells(found | {_EPISODE: np.repeat(np.arange(episodes), lengths)})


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
