"""Trees of arrays in safetensors files. An array's name is its path in the tree, as JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
import safetensors

from jaxsweep.values.paths import STATE, Arrays, TreePath

_CODES = {"bool": "BOOL", "bfloat16": "BF16"} | {f"float{bits}": f"F{bits}" for bits in (16, 32, 64)}
_CODES |= {f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


def encoded(parts: Sequence[Mapping[TreePath, np.ndarray]]) -> list[Any]:
    """The buffers of a file in which each array is those of all `parts`, one after the other.

    safetensors' own writer would copy everything twice. A type that the format lacks is kept as bytes along one
    more axis, and named in the metadata.
    """
    header: dict[str, Any] = {}
    types, buffers, offset = {}, [], 0
    for path, first in sorted(parts[0].items(), key=lambda item: -item[1].itemsize):  # Which aligns them all.
        name, code = json.dumps(path), _CODES.get(first.dtype.name)
        shape = [sum(len(part[path]) for part in parts), *first.shape[1:]]
        if code is None:
            types[name], code, shape = first.dtype.name, "U8", [*shape, first.itemsize]
        buffers += [np.ascontiguousarray(part[path]).reshape(-1).view(np.uint8).data for part in parts]
        end = offset + sum(part[path].nbytes for part in parts)
        header[name], offset = {"dtype": code, "shape": shape, "data_offsets": [offset, end]}, end
    if types:
        header["__metadata__"] = {"types": json.dumps(types)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *buffers]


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
