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

CURVE_STEPS = "_steps"
"""Where, under `curves`, a metric that has a value only now and then keeps the steps of its points."""

_NATIVE = {"bool", "float16", "bfloat16", "float32", "float64"}
_NATIVE |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def to_bytes(arrays: Mapping[TreePath, np.ndarray]) -> bytes:
    """A type that safetensors lacks is kept as bytes along one more axis, and named in the metadata."""
    # safetensors writes a buffer as it lies in memory, which scrambles a transposed view.
    tensors = {json.dumps(path): np.asarray(array, order="C") for path, array in arrays.items()}
    types = {name: array.dtype.name for name, array in tensors.items() if array.dtype.name not in _NATIVE}
    tensors |= {name: tensors[name][..., None].view(np.uint8) for name in types}
    return safetensors.numpy.save(tensors, {"types": json.dumps(types)} if types else None)


def _tensors(file: Path, top: str | None, rows: slice) -> Iterator[tuple[TreePath, np.ndarray]]:
    with safetensors.safe_open(file, framework="numpy") as opened:
        types = json.loads((opened.metadata() or {}).get("types", "{}"))
        for name in opened.keys():  # noqa: SIM118  It is not a mapping.
            path = tuple(json.loads(name))
            if path[0] == top or (top is None and path[0] != STATE):
                tensor = opened.get_slice(name)
                array = tensor[rows] if all(tensor.get_shape()) else opened.get_tensor(name)[rows]
                yield path, array.view(types[name])[..., 0] if name in types else array


def read(file: Path, rows: np.ndarray | None = None, top: str | None = None) -> Arrays:
    """The arrays under `top`, or all but the engine's state, cut to `rows` of their first axis."""
    if rows is None:
        return dict(_tensors(file, top, slice(None)))
    first, last = int(rows.min()), int(rows.max())
    return {path: array[rows - first] for path, array in _tensors(file, top, slice(first, last + 1))}


def row_bytes(file: Path) -> dict[str | int, int]:
    """The size of one run's share of each result."""
    sizes: dict[str | int, int] = {}
    for path, array in _tensors(file, None, slice(1)):
        sizes[path[0]] = sizes.get(path[0], 0) + array.nbytes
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
