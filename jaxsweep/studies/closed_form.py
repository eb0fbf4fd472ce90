"""Formulas that serve both inside a traced run and at a Python prompt."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep import platforms, unstable

F = TypeVar("F", bound=Callable[..., Any])


in_run = unstable.is_tracing


def floats(values: Any) -> Any:
    """An array of JAX's in a run, where a batched field can meet it, and of NumPy's in double precision elsewhere."""
    return jnp.asarray(values, float) if in_run() else np.asarray(values, float)


def closed_form(function: F) -> F:
    """On plain values, computes in float64 on the CPU and returns NumPy. In a run, keeps the run's precision."""
    jitted = jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        # A GPU would otherwise multiply float32 matrices with ten bits of mantissa.
        with jax.default_matmul_precision("highest"):
            if in_run():
                return function(*arguments, **named)
            as_arrays = functools.partial(np.asarray, dtype=np.float64)
            arguments, named = jax.tree.map(as_arrays, (arguments, named), is_leaf=lambda x: isinstance(x, list))
            with jax.enable_x64(), jax.default_device(platforms.host_devices()[0]):
                return jax.tree.map(lambda leaf: np.asarray(leaf)[()], jitted(*arguments, **named))

    return cast(F, call)
