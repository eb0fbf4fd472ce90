"""A task's state: matching what `step` returns with what `init` made, and turning its leaves into plain arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep.errors import ConfigError, require
from jaxsweep.values.fingerprints import fingerprint


def _children(tree: Any) -> tuple[Any, dict[str, Any]]:
    """A node's kind, and its children by name. A list may stand for a tuple, and any mapping for another."""
    children, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    kind = structure.node_data()  # type: ignore[attr-defined]
    if kind is None:
        return "an array", {}
    named = {jax.tree_util.keystr(path): child for path, child in children}
    if isinstance(tree, Mapping):
        return "a mapping", named
    return ("a sequence" if type(tree) in (list, tuple) else kind), named


def leaves_like(first: Any, state: Any, where: str = "state") -> list[Any]:
    """The leaves of `state`, in the order of those that have the same names in `first`."""
    if jax.tree.structure(first) == jax.tree.structure(state):  # type: ignore[operator]
        return jax.tree.leaves(state)
    if hasattr(first, "_fields") and type(state) is tuple and len(state) == len(first):
        state = type(first)(*state)
    (kind, expected), (found_kind, found) = _children(first), _children(state)
    fault = "`step` must return a state with the structure of `init`'s"
    if expected.keys() != found.keys():
        ours, theirs = (", ".join(names) or "no parts" for names in (expected, found))
        raise ConfigError(f"{fault}: {where} has {ours} from `init`, and {theirs} from `step`.")
    require(
        kind == found_kind or fingerprint(kind).digest == fingerprint(found_kind).digest,
        f"{fault}: it changes the type of {where}, or a static part of it. What changes must be an array.",
    )
    return [leaf for name, child in expected.items() for leaf in leaves_like(child, found[name], where + name)]


def settled(first: Any, trace_step: Callable[[list[Any]], Any]) -> tuple[list[Any], Any]:
    """The first state's leaves, and `step` traced on them. As in a plain loop, a Python number takes on a type."""
    names = [f"state{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(first)]
    leaves = jax.tree.leaves(first)
    while True:
        program = trace_step(leaves)
        retyped = [_retyped(*each) for each in zip(names, leaves, program.out_avals, strict=False)]
        if all(new is old for new, old in zip(retyped, leaves, strict=True)):
            return leaves, program
        leaves = retyped


def _retyped(name: str, leaf: Any, stepped: Any) -> Any:
    given = jax.typeof(leaf)
    if given.shape == stepped.shape:
        if given.dtype == stepped.dtype and (stepped.weak_type or not given.weak_type):
            return leaf
        if given.weak_type and jnp.result_type(leaf, stepped.dtype) == stepped.dtype:
            return leaf + stepped.dtype.type(0).item() if stepped.weak_type else jnp.asarray(leaf, stepped.dtype)
        if type(leaf) in (bool, int, float) and given.dtype != stepped.dtype and leaf in (0, 1):
            return jnp.asarray(leaf, stepped.dtype)
    raise ConfigError(
        f"`step` must keep the shape and type of each array: {name} is {given.str_short()} from `init`, "
        f"and {stepped.str_short()} from `step`."
    )


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def untyped(leaf: Any) -> jax.Array:
    """A leaf that NumPy can hold: keys become their bits, and weak types become definite."""
    if is_key(leaf):
        return jax.random.key_data(leaf)
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)


def typed(raw: jax.Array, like: Any) -> jax.Array:
    """The inverse of `untyped`, for a leaf with the type of `like`."""
    if is_key(like):
        return jax.random.wrap_key_data(raw, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))
    return raw
