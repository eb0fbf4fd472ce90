"""A state that holds models, as a tree of arrays alone.

An Equinox module has functions and Python numbers among its leaves, which its own `filter_jit` leaves as they are.
NNX objects are changed in place and may share parts, so they are split and merged as a graph, as `nnx.jit` does.
"""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from jaxsweep.errors import require
from jaxsweep.values.fingerprints import fingerprint
from jaxsweep.values.libraries import is_equinox_module, is_nnx_object


class NumberChangedError(Exception):
    """`step` changed Python numbers that were held fixed. They are arrays from now on, so it must be traced again."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Gap:
    """Where something was taken out of a state."""

    path: str


class _WithGraph(NamedTuple):
    rest: Any
    graph: Any
    variables: Any


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, numbers.Number) or (
        hasattr(leaf, "dtype") and hasattr(leaf, "shape") and not callable(leaf)
    )


def _fixed_leaves(state: Any) -> Iterator[tuple[str, Any]]:
    for path, node in jax.tree.leaves_with_path(state, lambda node: is_equinox_module(node) or is_nnx_object(node)):
        for inner, leaf in jax.tree.leaves_with_path(node, is_nnx_object):
            is_setting = is_equinox_module(node) and type(leaf) in (bool, int, float, complex)
            if is_setting or not (is_numeric(leaf) or is_nnx_object(leaf)):
                yield jax.tree_util.keystr((*path, *inner)), leaf


class Packing:
    """For the states of one run, of which `first` comes from `init`."""

    def __init__(self, first: Any) -> None:
        self._fixed = dict(_fixed_leaves(first))

    def pack(self, state: Any) -> Any:
        objects, changed = {}, []

        def take_out(path: Any, leaf: Any) -> Any:
            name = jax.tree_util.keystr(path)
            if is_nnx_object(leaf):
                objects[name] = leaf
            elif name not in self._fixed:
                return leaf
            elif not _is_same(leaf, self._fixed[name]):
                require(is_numeric(self._fixed[name]), f"`step` changes state{name}. What changes must be an array.")
                changed.append(name)
            return _Gap(name)

        rest = jax.tree.map_with_path(take_out, state, is_leaf=is_nnx_object)
        if changed:
            self._fixed = {name: leaf for name, leaf in self._fixed.items() if name not in changed}
            raise NumberChangedError
        if not objects:
            return rest
        from flax import nnx

        return _WithGraph(rest, *nnx.split(objects))

    def unpack(self, packed: Any) -> Any:
        """A state of its own, which the caller may change in place."""
        taken_out = self._fixed
        if isinstance(packed, _WithGraph):
            from flax import nnx

            packed, taken_out = packed.rest, taken_out | nnx.merge(packed.graph, packed.variables, copy=True)

        def put_back(leaf: Any) -> Any:
            return taken_out[leaf.path] if isinstance(leaf, _Gap) else leaf

        return jax.tree.map(put_back, packed, is_leaf=lambda node: isinstance(node, _Gap))


def _is_same(leaf: Any, first: Any) -> bool:
    return leaf is first or (type(leaf) is type(first) and fingerprint(leaf).digest == fingerprint(first).digest)
