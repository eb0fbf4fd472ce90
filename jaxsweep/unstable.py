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
from jax._src import config, dtypes, effects, errors
from jax._src import core as jax_core
from jax._src.state import discharge
from jax.extend import core
from jax.extend.core import primitives
from jax.interpreters.partial_eval import dce_jaxpr

Literal = core.Literal
Tracer: Any = jax.core.Tracer
Trace: Any = jax.core.Trace
as_function = core.jaxpr_as_fun

CALLS = {
    *(primitives.jit_p, primitives.call_p, primitives.closed_call_p, primitives.remat_p),
    *(primitives.custom_jvp_call_p, primitives.custom_vjp_call_p),
}
"""The primitives that do nothing but call a program."""


def is_tracer(value: Any) -> bool:
    return isinstance(value, Tracer)


def is_tracing() -> bool:
    return not jax_core.trace_state_clean()


def is_stale(value: Any) -> bool:
    """Whether it is a tracer whose trace has ended."""
    return issubclass(type(value), Tracer) and not value._trace.is_valid()


def revived(value: Any) -> Any:
    """The array that a stale tracer stood for, if it was made from constants alone. Anything else as it is."""
    known: dict[Any, Any] = {}

    def computed(tracer: Any) -> Any:
        if isinstance(tracer.val, Literal):
            return tracer.val.val
        if tracer.parent is None:
            return tracer._trace.frame.constvar_to_val[tracer.val]
        if tracer.val not in known:
            outputs = bind(tracer.parent, list(map(computed, tracer.parent.in_tracers)))
            known.update(zip(tracer.parent.outvars, outputs, strict=True))
        return known[tracer.val]

    with contextlib.suppress(Exception):
        return jax.numpy.asarray(computed(value)) if is_stale(value) else value
    return value


def is_jax_object(value: Any) -> bool:
    return str(type(value).__module__).startswith("jax.")


def is_jax_file(path: str) -> bool:
    return path.startswith(os.path.dirname(jax.__file__) + os.sep)


def folding_constants() -> contextlib.AbstractContextManager[Any]:
    """Within it, a trace computes at once whatever depends on no tracer."""
    return config.eager_constant_folding(True)


@contextlib.contextmanager
def taking_arrays_through(function: Callable[[np.ndarray], np.ndarray]) -> Iterator[None]:
    """JAX gets `function(array)` wherever it is given a NumPy array."""
    usual = dtypes.canonicalize_value

    def canonical(value: Any) -> Any:
        return usual(function(value) if type(value) in (np.ndarray, np.memmap) else value)

    dtypes.canonicalize_value = canonical  # type: ignore[assignment]
    try:
        yield
    finally:
        dtypes.canonicalize_value = usual


@contextlib.contextmanager
def noting_tracer_errors() -> Iterator[list[Exception]]:
    """A list of the errors that tracers raise, also those that are caught."""
    noted: list[Exception] = []
    base: Any = errors._JAXErrorMixin
    usual = base.__init__

    def create(error: Exception, *arguments: Any) -> None:
        noted.append(error)
        usual(error, *arguments)

    base.__init__ = create
    try:
        yield noted
    finally:
        base.__init__ = usual


def without_refs(closed: Any) -> Any:
    """A program that changes arrays of its own in place, as one that passes their values on."""
    return discharge.discharge_state(closed) if jax_core.internal_mutable_array_effect in closed.effects else closed


def is_ordered(eqn: Any) -> bool:
    return any(map(effects.ordered_effects.contains, eqn.effects))


def names_a_device(eqn: Any) -> bool:
    return eqn.primitive is jax.lax.device_put_p and any(eqn.params["devices"])


def frames(eqn: Any) -> list[tuple[str, int]]:
    """The files and lines that made an equation, from the inside out."""
    traceback = eqn.source_info.traceback
    return [(frame.file_name, frame.line_num) for frame in traceback.frames] if traceback else []


def type_of(var: Any) -> str:
    return _type(var.aval)


@functools.lru_cache(4096)
def _type(aval: Any) -> str:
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
