"""Stored arrays, put back into a model that the user has made. Only this part of reading needs JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.errors import require
from jaxsweep.values import labels, paths, rounding
from jaxsweep.values.libraries import is_nnx_object

_NAMES_SHOWN = 5


def restored(like: Any, stored: paths.Arrays, name: str) -> Any:
    """A copy of `like` with each of its arrays and numbers replaced by the one stored at the same path."""
    arrays = {_spelled(path): array for path, array in stored.items()}
    leaves, structure = jax.tree.flatten_with_path(like)
    wanted = {place: _spelled((name, *paths.named(path))) for place, (path, _) in enumerate(leaves)}
    # A Python number is a setting, which a model that was stored without its static parts does not have.
    needed = {path for place, path in wanted.items() if _is_array(leaves[place][1])}
    faults = {"the run has no": needed - arrays.keys(), "`like` has no": arrays.keys() - set(wanted.values())}
    listed = [f"{fault} {_some(found)}" for fault, found in faults.items() if found]
    require(not listed, f"`like` does not match what the run returned as '{name}': {'; '.join(listed)}.")
    filled = [
        _in_place_of(leaf, arrays[wanted[place]], wanted[place]) if wanted[place] in arrays else leaf
        for place, (_, leaf) in enumerate(leaves)
    ]
    return _with_shared_parts(like, jax.tree.unflatten(structure, filled))


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic)


def _spelled(path: paths.TreePath) -> tuple[str, ...]:
    """An NNX variable keeps its array under `value`, and `nnx.to_pure_dict` leaves that out."""
    names = tuple(map(str, path))
    while len(names) > 1 and names[-1] == "value":
        names = names[:-1]
    return names


def _some(found: set[tuple[str, ...]]) -> str:
    names = sorted(map(paths.dotted, found))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _in_place_of(leaf: Any, array: np.ndarray, path: tuple[str, ...]) -> Any:
    is_key = _is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    shape = jax.eval_shape(jax.random.key_data, leaf).shape if is_key else np.shape(leaf)
    require(
        shape == array.shape,
        f"{paths.dotted(path)} has the shape {array.shape} in this run, and {shape} in `like`. "
        "Make `like` with the run's own fields.",
    )
    if is_key:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(jnp.zeros((), leaf.dtype)))
    if isinstance(leaf, bool) or labels.is_number(leaf):
        return rounding.meant(array[None]).item() if array.dtype.kind == "f" else array.item()
    # JAX would narrow double precision in silence.
    return jnp.asarray(array) if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else array


def _with_shared_parts(like: Any, tree: Any) -> Any:
    """NNX objects may share variables, as tied weights do. As a pytree, each has a copy."""
    originals, structure = jax.tree.flatten(like, is_nnx_object)
    places = [place for place, node in enumerate(originals) if is_nnx_object(node)]
    if not places:
        return tree
    from flax import nnx

    nodes = jax.tree.leaves(tree, is_nnx_object)
    for place, clone in zip(places, nnx.clone([originals[place] for place in places]), strict=True):
        nnx.update(clone, nnx.state(nodes[place]))
        nodes[place] = clone
    return jax.tree.unflatten(structure, nodes)
