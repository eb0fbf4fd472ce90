"""The curves that a task's metrics leave, in a fixed number of points."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.values.paths import CURVE_STEPS

POINTS = 100


class Sparse(NamedTuple):
    """A metric that has a value only now and then. Row 0 has its first values, and row 1 the last of each stretch."""

    values: jax.Array
    steps: jax.Array
    seen: jax.Array


Curve = jax.Array | Sparse


class Recorder:
    """Cuts a run into stretches of one length, and keeps the last value in each."""

    def __init__(self, steps: int) -> None:
        self._stride = max(1, math.ceil(steps / POINTS))
        self.steps = np.minimum(np.arange(0, steps, self._stride) + self._stride, steps).astype(np.int32)

    def empty(self, sparse: bool) -> Curve:
        if not sparse or self._stride == 1:
            return jnp.full(len(self.steps), jnp.nan, float)
        return Sparse(jnp.full((2, POINTS), jnp.nan, float), jnp.zeros((2, POINTS), jnp.int32), jnp.int32(0))

    def added(self, curve: Curve, index: jax.Array, value: jax.Array) -> Curve:
        stretch = index // self._stride
        if not isinstance(curve, Sparse):
            return jax.lax.dynamic_update_index_in_dim(curve, value, stretch, 0)
        present = ~jnp.isnan(value)
        here = present & (jnp.arange(POINTS) == jnp.stack([curve.seen, stretch])[:, None])
        return Sparse(
            jnp.where(here, value, curve.values), jnp.where(here, index + 1, curve.steps), curve.seen + present
        )

    def finished(self, curves: dict[str, Curve]) -> dict[str, Any]:
        """The curves with their common `step`, and the steps of those that have their own, with 0 for no point."""
        values, own_steps = {"step": jnp.asarray(self.steps)}, {}
        for name, curve in curves.items():
            if isinstance(curve, Sparse):
                row = jnp.where(curve.seen > POINTS, 1, 0)
                values[name], own_steps[name] = curve.values[row], curve.steps[row]
            else:
                values[name] = curve
        return {**values, CURVE_STEPS: own_steps}
