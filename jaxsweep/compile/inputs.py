"""What a program is given, checked against the precision that it computes in. Nothing is narrowed in silence."""

import hashlib
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from jaxsweep.compile import flow
from jaxsweep.compile.states import is_key
from jaxsweep.describe.fields import require_unmasked
from jaxsweep.describe.groups import Group
from jaxsweep.errors import ConfigError, require
from jaxsweep.values import digests
from jaxsweep.values.rounding import has_digits

_REMEDY = "Set `float64 = True` on the task or function"


class Shared:
    """The data that all runs share, as NumPy arrays.

    Attributes:
        given: The data as the user gave it, for runs that are called as they are.
        padded, bounded: For each leaf, whether it holds a NaN, and whether an infinity.
        digests: For each leaf, by its path.
    """

    def __init__(self, data: Any) -> None:
        self.given = data
        leaves, self._tree = jax.tree.flatten_with_path(data)
        self._paths = [jax.tree_util.keystr(path) for path, _ in leaves]
        self._weak = [type(leaf) in (int, float, complex) for _, leaf in leaves]
        self._leaves = [_array(leaf, f"data{path}") for path, (_, leaf) in zip(self._paths, leaves, strict=True)]
        self.arrays = jax.tree.unflatten(self._tree, self._leaves)
        self.padded, self.bounded = (list(map(kind.marks, self._leaves)) for kind in (flow.PADDING, flow.BOUNDS))
        self.digests = {path: _digest(leaf) for path, leaf in zip(self._paths, self._leaves, strict=True)}

    def shapes(self) -> Any:
        """As `jax.jit` would see them in the present precision."""
        shapes = [
            jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), weak_type=weak)
            for leaf, weak in zip(self._leaves, self._weak, strict=True)
        ]
        return jax.tree.unflatten(self._tree, shapes)

    def require_fit(self) -> None:
        for path, leaf in zip(self._paths, self._leaves, strict=True):
            _require_range(leaf, f"data{path}")


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digests.short(digest)


def _array(leaf: Any, name: str) -> np.ndarray:
    require_unmasked(leaf, name)
    require(not is_key(leaf), f"{name} is a random key. Give its `jax.random.key_data`, or make it inside the run.")
    array = np.asarray(leaf)
    require(array.dtype.kind in "biufcV", f"{name} must be an array of numbers, not of {array.dtype}.")
    return array


def _require_range(array: np.ndarray, name: str) -> None:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    if array.dtype.kind in "iu":
        require(np.array_equal(narrowed, array), f"{name} has integers beyond 32 bits, which JAX would wrap.")
    elif (overflowed := np.isinf(narrowed) & ~np.isinf(array)).any():
        raise ConfigError(f"{name} has {array[overflowed][0]}, which is infinite in {dtype}. {_REMEDY}.")


def require_fit(group: Group, inputs: Collection[str]) -> None:
    """Refuses a field's value that the present precision would turn into another, if it is among a program's inputs."""
    for name in filter(inputs.__contains__, group.inputs.values):
        column = group.inputs.values[name]
        _require_range(column, name)
        if column.ndim == 1 and column.dtype == np.float64:
            _require_distinct(np.unique(column), name)


def _require_distinct(values: np.ndarray, name: str) -> None:
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    remedy = f"{_REMEDY}, or annotate the field as `jaxsweep.Static[float]`."
    for value in values[(values != 0) & (np.abs(values) < np.finfo(dtype).tiny)][:1]:
        raise ConfigError(f"{name}={value} is zero in {dtype}. {remedy}")
    values = np.union1d(values, [-1, 1])
    narrowed = values.astype(dtype)
    for place in np.flatnonzero(narrowed[1:] == narrowed[:-1]):
        pair = values[place : place + 2].tolist()
        # Random draws collide now and then, and are none the worse for it.
        if pair[1] - pair[0] <= 1e-12 * abs(pair[0]) or all(has_digits(value, 12) for value in pair):
            raise ConfigError(f"{name}: {pair[0]} and {pair[1]} are the same number in {dtype}. {remedy}")
