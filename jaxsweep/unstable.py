"""The parts of JAX that promise no stability. No other module imports them, so upgrades are mended here."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import config, dispatch, dtypes, effects, errors, hardware_utils, pjit, xla_bridge
from jax._src import core as jax_core
from jax._src.lax import lax
from jax._src.state import discharge
from jax.extend import core
from jax.extend.core import primitives
from jax.interpreters.partial_eval import dce_jaxpr

Literal = core.Literal
ShapedArray = jax.core.ShapedArray
Tracer: Any = jax.core.Tracer
Trace: Any = jax.core.Trace
as_function = core.jaxpr_as_fun

CALLS = {
    *(primitives.jit_p, primitives.call_p, primitives.closed_call_p, primitives.remat_p),
    *(primitives.custom_jvp_call_p, primitives.custom_vjp_call_p),
}
"""The primitives that do nothing but call a program."""


def is_tracer(value: Any) -> bool:
    return issubclass(type(value), Tracer)


def is_tracing() -> bool:
    return not jax_core.trace_state_clean()


def revived(value: Any) -> Any:
    """The array that a finished trace's tracer stood for, if it was made from constants. Anything else as it is."""
    known: dict[Any, Any] = {}

    def computed(tracer: Any) -> Any:
        if not is_tracer(tracer):
            return tracer
        if isinstance(tracer.val, Literal):
            return tracer.val.val
        if tracer.parent is None:
            return tracer._trace.frame.constvar_to_val[tracer.val]
        if tracer.val not in known:
            outputs = bind(tracer.parent, list(map(computed, tracer.parent.in_tracers)))
            known.update(zip(tracer.parent.outvars, outputs, strict=True))
        return known[tracer.val]

    with contextlib.suppress(Exception):
        return jax.numpy.asarray(computed(value)) if is_tracer(value) else value
    return value


def is_jax_object(value: Any) -> bool:
    return str(type(value).__module__).startswith("jax.")


def is_jax_file(path: str) -> bool:
    return path.startswith(os.path.dirname(jax.__file__) + os.sep)


def folding_constants() -> contextlib.AbstractContextManager[Any]:
    """Within it, a trace computes at once whatever depends on no tracer."""
    return config.eager_constant_folding(True)


@contextlib.contextmanager
def _replaced(owner: Any, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """`function` gets the usual one as its first argument."""
    usual = getattr(owner, name)
    setattr(owner, name, lambda *arguments: function(usual, *arguments))
    try:
        yield
    finally:
        setattr(owner, name, usual)


def taking_arrays_through(function: Callable[[np.ndarray], np.ndarray]) -> contextlib.AbstractContextManager[None]:
    """JAX gets `function(array)` wherever it is given a NumPy array."""

    def canonical(usual: Callable[..., Any], value: Any) -> Any:
        return usual(function(value) if type(value) in (np.ndarray, np.memmap) else value)

    return _replaced(dtypes, "canonicalize_value", canonical)


def noting_tracer_errors(note: Callable[[Exception], None]) -> contextlib.AbstractContextManager[None]:
    """`note` gets each error that a tracer raises, also one that is caught."""

    def create(usual: Callable[..., None], error: Exception, *arguments: Any) -> None:
        note(error)
        usual(error, *arguments)

    return _replaced(errors._JAXErrorMixin, "__init__", create)


def refusing_barriers() -> contextlib.AbstractContextManager[None]:
    """`jax.effects_barrier` raises, as a trace cannot wait for its callbacks."""

    def refuse(*_: Any) -> None:
        raise jax.errors.JAXTypeError("A trace cannot wait for its callbacks.")

    return _replaced(type(dispatch.runtime_tokens), "block_until_ready", refuse)


def without_refs(closed: Any) -> Any:
    """A program that changes arrays of its own in place, as one that passes their values on."""
    return discharge.discharge_state(closed) if jax_core.internal_mutable_array_effect in closed.effects else closed


def is_ordered(eqn: Any) -> bool:
    return any(map(effects.ordered_effects.contains, eqn.effects))


def devices_named(eqn: Any) -> int:
    """On how many devices of its own choice an equation puts its work. Zero if it leaves that open."""
    if eqn.primitive.name == "shard_map":
        return eqn.params["mesh"].size
    if eqn.primitive.name == "sharding_constraint":
        return eqn.params["sharding"].num_devices
    targets = eqn.params["devices"] if eqn.primitive is jax.lax.device_put_p else ()
    return max((getattr(target, "num_devices", 1) for target in targets if target is not None), default=0)


def sharded(eqn: Any, function: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
    """`function` in place of the program of a `shard_map`."""
    options = {name: eqn.params[name] for name in ("mesh", "in_specs", "out_specs", "check_vma")}
    return jax.shard_map(lambda *given: tuple(function(*given)), axis_names=eqn.params["newly_manual_axes"], **options)


def weakened(array: jax.Array) -> jax.Array:
    """With the weak type that a Python number has."""
    return lax._convert_element_type(array, array.dtype, weak_type=True)


def has_started() -> bool:
    return xla_bridge.backends_are_initialized()


def finds_a_tpu() -> bool:
    return hardware_utils.num_available_tpu_chips_and_device_id()[0] > 0


def kept_from_starting(error: type[BaseException]) -> contextlib.AbstractContextManager[None]:
    """Whatever would start JAX raises instead."""

    def refuse(*_: Any) -> None:
        raise error

    return _replaced(xla_bridge, "backends", refuse)


def intercept_calls(function: Callable[[Any, Sequence[Any], Any], Sequence[Any] | None]) -> None:
    """Offers `function` each program that is about to be compiled and run, with its arguments and outputs' shardings.

    `jit`, `vmap(jit)`, `pmap` and a bare `scan` all come this way. If it returns None, JAX does as usual, and may then
    call that program again without asking.
    """
    usual = pjit._pjit_call_impl_python

    def call(*arguments: Any, **options: Any) -> Any:
        outputs = function(options["jaxpr"], arguments, options["out_shardings"])
        return usual(*arguments, **options) if outputs is None else (outputs, None, None, [])

    pjit._pjit_call_impl_python = call


def frames(eqn: Any) -> list[tuple[str, int]]:
    """The files and lines that made an equation, from the inside out."""
    stack = eqn.source_info.traceback
    return [(frame.file_name, frame.line_num) for frame in stack.frames] if stack else []


def type_of(var: Any) -> str:
    return type_name(var.aval)


@functools.lru_cache(4096)
def type_name(aval: Any) -> str:
    return f"{aval.dtype}{aval.shape}" if hasattr(aval, "dtype") else str(aval)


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
    return list(outputs) if eqn.primitive.multiple_results else [outputs]


def equinox_messages(eqn: Any) -> tuple[str, ...] | None:
    """Those of an `equinox.error_if`, if this is its callback, which does nothing but raise one of them."""
    function: Any = getattr(eqn.params.get("callback"), "callback_func", None)
    if getattr(function, "__module__", "") != "equinox._errors" or function.__name__ not in ("raises", "tpu_msg"):
        return None
    return tuple(map(str, inspect.getclosurevars(function).nonlocals["msgs"]))


def option(name: str) -> Any:
    return jax.config.values[name]


def reopen_compilation_cache() -> None:
    from jax.experimental.compilation_cache import compilation_cache

    compilation_cache.reset_cache()


def coordination_client() -> Any:
    """The key-value store that `jax.distributed.initialize` connects to, or None."""
    from jax._src import distributed

    return distributed.global_state.client
