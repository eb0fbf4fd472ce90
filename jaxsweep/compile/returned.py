"""What a task's methods return, checked and put into one form."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep.compile.packing import is_numeric
from jaxsweep.describe.settings import Settings
from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.values import paths
from jaxsweep.values.paths import CURVE_STEPS


def step(returned: Any) -> tuple[Any, dict[str, Any]]:
    require(
        isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping),
        "`step` must return (state, metrics), where metrics is a dict of scalars.",
    )
    return returned[0], metrics("step", returned[1])


def metrics(method: str, given: Any) -> dict[str, Any]:
    require(isinstance(given, Mapping), f"`{method}` must return a dict of scalars.")
    for name, value in given.items():
        require(jnp.ndim(value) == 0, f"`{method}` returned '{name}' with shape {jnp.shape(value)}, not a scalar.")
        require(
            not jnp.iscomplexobj(value), f"`{method}` returned a complex '{name}'. Return its two parts as metrics."
        )
        require(name not in ("step", CURVE_STEPS), f"A metric of `{method}` cannot be called '{name}'.")
    return {name: jnp.asarray(value, float) for name, value in given.items()}


def check_metric_names(settings: Settings, stepped: Sequence[str], validated: Sequence[str]) -> None:
    for name in validated:
        require(name not in stepped, f"`step` and `validate` both return '{name}'. Call the second 'val_{name}'.")
    if settings.keep_best not in (None, *stepped, *validated):
        raise unknown("`keep_best` metric", settings.keep_best, [*stepped, *validated])


def results(task: str, returned: Any, as_array: Callable[[Any], Any]) -> Any:
    """As nested dicts of arrays. A model's functions and other static parts are left out."""
    require(returned is not None, f"{task} returned nothing. Return a dict of results.")
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    # JAX sorts a plain dict, and the author's order is the best one for columns and figures.
    given = collections.OrderedDict(returned if isinstance(returned, Mapping) else {"value": returned})
    if "curves" in given:
        given["curves"] = jax.tree.map(as_array, given["curves"], is_leaf=_is_list_of_numbers)
    nested: Any = collections.OrderedDict()
    for key_path, leaf in jax.tree.leaves_with_path(given):
        *parents, last = paths.named(key_path)
        if is_numeric(leaf):
            branch = nested
            for parent in parents:
                branch = branch.setdefault(parent, collections.OrderedDict())
            branch[last] = as_array(leaf)
        elif not parents:
            raise ConfigError(f"{task} returns {leaf!r} as '{last}'. A result must be a number, an array or a tree.")
    return nested


def _is_list_of_numbers(node: Any) -> bool:
    return type(node) is list and all(is_numeric(item) and not jnp.ndim(item) for item in node)
