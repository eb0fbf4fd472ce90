"""Trees of arrays in safetensors files. An array's name is its path in the tree, as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
import safetensors.numpy

TreePath = tuple[str | int, ...]
Arrays = dict[TreePath, np.ndarray]

STATE = "_state"
"""Where a pruned run or a checkpoint keeps the state that it goes on from."""


def to_bytes(arrays: Mapping[TreePath, np.ndarray]) -> bytes:
    # safetensors writes a buffer as it lies in memory, which scrambles a transposed view.
    return safetensors.numpy.save({json.dumps(path): np.asarray(a, order="C") for path, a in arrays.items()})


def _tensors(file: Path, top: str | None) -> Iterator[tuple[TreePath, Any]]:
    with safetensors.safe_open(file, framework="numpy") as opened:
        for name in opened.keys():  # noqa: SIM118  It is not a mapping.
            path = tuple(json.loads(name))
            if path[0] == top or (top is None and path[0] != STATE):
                yield path, opened.get_slice(name)


def read(file: Path, rows: np.ndarray | None = None, top: str | None = None) -> Arrays:
    """The arrays under `top`, or all but the engine's state, cut to `rows` of their first axis."""
    if rows is None:
        return {path: tensor[:] for path, tensor in _tensors(file, top)}
    first, last = int(rows.min()), int(rows.max())
    return {path: tensor[first : last + 1][rows - first] for path, tensor in _tensors(file, top)}


def row_bytes(file: Path) -> dict[str | int, int]:
    """The size of one run's share of each result."""
    sizes: dict[str | int, int] = {}
    for path, tensor in _tensors(file, None):
        sizes[path[0]] = sizes.get(path[0], 0) + tensor[:1].nbytes
    return sizes


def nest(arrays: Mapping[TreePath, Any]) -> Any:
    """Rebuilds the tree from its paths, as dicts and lists.

    >>> nest({("layers", 0, "w"): 1, ("layers", 1, "w"): 2})
    {'layers': [{'w': 1}, {'w': 2}]}
    """
    if () in arrays:
        return arrays[()]
    children: dict[str | int, dict[TreePath, Any]] = {}
    for path, array in arrays.items():
        children.setdefault(path[0], {})[path[1:]] = array
    tree = {name: nest(child) for name, child in children.items()}
    if tree and set(tree) == set(range(len(tree))):
        return [tree[index] for index in range(len(tree))]
    return tree
