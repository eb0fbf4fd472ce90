"""The parts of JAX that promise no stability. No other module imports them, so upgrades are mended here."""

import functools
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core
from jax.extend.core import primitives
from jax.interpreters.partial_eval import dce_jaxpr

Literal = core.Literal
Tracer = jax.core.Tracer
as_function = core.jaxpr_as_fun

CALLS = {
    *(primitives.jit_p, primitives.call_p, primitives.closed_call_p, primitives.remat_p),
    *(primitives.custom_jvp_call_p, primitives.custom_vjp_call_p),
}
"""The primitives that do nothing but call a program."""


def is_tracer(value: Any) -> bool:
    return isinstance(value, Tracer)


def is_jax_own(jaxpr: Any) -> bool:
    """Whether a program is the body of one of JAX's own functions."""
    return os.path.dirname(jax.__file__) + os.sep in (jaxpr.debug_info.func_src_info or "")


def without_dead_code(jaxpr: Any) -> Any:
    """The program without what its outputs do not need. It keeps all its inputs and constants."""
    return dce_jaxpr(jaxpr, True, instantiate=True)[0]


@functools.cache
def is_jax_primitive(primitive: Any) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax._src.")]
    return vars(jax.lax).get(f"{primitive.name}_p") is primitive or any(
        member is primitive for module in modules for member in vars(module).values()
    )


def random_context(eqn: Any) -> dict[str, Any]:
    """The options under which an equation was traced that change what it draws."""
    with eqn.ctx.manager:
        return {"partitionable": option("jax_threefry_partitionable")}


def bind(eqn: Any, values: Sequence[Any]) -> Sequence[Any]:
    """Applies an equation to new values."""
    with eqn.ctx.manager:
        outputs = eqn.primitive.bind(*values, **eqn.primitive.get_bind_params(eqn.params))
    return outputs if eqn.primitive.multiple_results else [outputs]


def equinox_messages(eqn: Any) -> tuple[str, ...] | None:
    """Those of an `equinox.error_if`, if this is its callback, which does nothing but raise one of them."""
    function: Any = getattr(eqn.params.get("callback"), "callback_func", None)
    if getattr(function, "__module__", "") != "equinox._errors" or function.__name__ not in ("raises", "tpu_msg"):
        return None
    return tuple(map(str, inspect.getclosurevars(function).nonlocals["msgs"]))


def is_backward(eqn: Any) -> bool:
    """Whether an equation is part of a gradient's backward pass."""
    return "transpose(" in str(eqn.source_info.name_stack)


def option(name: str) -> Any:
    return jax.config.values[name]


def reopen_compilation_cache() -> None:
    from jax.experimental.compilation_cache import compilation_cache

    compilation_cache.reset_cache()


def coordination_client() -> Any:
    """The key-value store that `jax.distributed.initialize` connects to, or None."""
    from jax._src import distributed

    return distributed.global_state.client
