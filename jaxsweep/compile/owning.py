"""A trace owns what it sees: it changes nothing that the next one reads, and nothing changes under it."""

import contextlib
import copy
import enum
import functools
import gc
import types
import weakref
from collections.abc import Iterator, Mapping, MutableSequence, MutableSet
from typing import Any

import jax
import numpy as np

from jaxsweep import unstable

_SHARED = (type, enum.Enum, jax.Array, types.FunctionType, types.MethodType, types.ModuleType)
_CONTAINERS = (Mapping, MutableSequence, MutableSet, np.ndarray)


@contextlib.contextmanager
def own_copies(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each field's value, for one call of the user's code to change as it likes."""
    with contextlib.ExitStack() as stack:
        yield {name: _own(value, stack) for name, value in values.items()}


def _own(value: Any, stack: contextlib.ExitStack) -> Any:
    """Code may know an object by `is`, so that stays itself, and has copies of its attributes for the time being."""
    if isinstance(value, tuple):
        items = [_own(item, stack) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, _SHARED) or type(value) is object:
        return value
    if isinstance(value, _CONTAINERS) or not hasattr(value, "__dict__"):
        return _copied(value, {})
    if not (callable(value) and hasattr(value, "__wrapped__")):  # A jitted function, for one.
        attributes, before, memo = vars(value), dict(vars(value)), {id(value): value}
        stack.callback(attributes.update, before)
        stack.callback(attributes.clear)
        attributes.update({name: _copied(attribute, memo) for name, attribute in before.items()})
    return value


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # An open file, a module or a lock stands for something outside, of which there is only one.
        return {key: _copied(item, memo) for key, item in value.items()} if type(value) is dict else value


class Snapshots:
    """Copies of NumPy arrays as they were when JAX was given them. JAX would keep the array, which may change."""

    def __init__(self) -> None:
        self._latest: dict[tuple[int, bool], tuple[weakref.ref, np.ndarray]] = {}

    def __call__(self, array: np.ndarray) -> np.ndarray:
        key, latest = (id(array), jax.enable_x64.value), self._latest  # JAX narrows an array once, for any precision.
        if key not in latest or not is_same(array, latest[key][1]):
            latest[key] = weakref.ref(array, lambda _: latest.pop(key, None)), np.array(array)
        return latest[key][1]


def is_same(array: np.ndarray, snapshot: np.ndarray) -> bool:
    if (array.shape, array.dtype) != (snapshot.shape, snapshot.dtype):
        return False
    bits = f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}"  # NaN equals itself there.
    return np.array_equal(array.view(bits), snapshot.view(bits))


def mend_caches() -> None:
    """Takes the tracers of finished traces out of the user's caches, where a plain loop would have put arrays."""
    gc.collect()
    objects = gc.get_objects()
    for cache in objects:
        if type(cache) is type(functools.cache(id)) and _holds_stale_tracer(cache):
            cache.cache_clear()
    stale = {id(each): each for each in objects if unstable.is_tracer(each)}
    for holder in gc.get_referrers(*stale.values()) if stale else ():
        if holder is not stale and holder is not objects and not unstable.is_jax_object(holder):
            _put_values(holder)


def _holds_stale_tracer(cache: Any) -> bool:
    held = [each for each in gc.get_referents(cache) if not callable(each)]
    for _ in range(3):  # The cache's table, a result, and that result's parts.
        held += gc.get_referents(*(each for each in held if type(each) in (dict, tuple, list)))
    return any(map(unstable.is_tracer, held))


def _put_values(holder: Any) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = unstable.revived(holder.cell_contents)
        return
    places = holder if isinstance(holder, dict | list) else getattr(holder, "__dict__", None)
    if isinstance(places, dict):
        places.update({key: unstable.revived(item) for key, item in places.items() if unstable.is_tracer(item)})
    elif isinstance(places, list):
        places[:] = map(unstable.revived, places)
