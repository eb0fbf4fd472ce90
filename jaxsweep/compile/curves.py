"""The curves that a task's metrics leave, in a fixed number of points.

A run is cut into stretches of one length, the stride, and a curve keeps the last value in each. The stride is a power
of two, so that the curve of a longer run follows from that of a shorter one.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.values.paths import CURVE_STEPS

POINTS = 100


class Sparse(NamedTuple):
    """A metric that has a value only now and then. Row 0 has its first values, and row 1 the last of each stretch."""

    values: Any
    steps: Any
    seen: Any


Curve = Any  # An array of POINTS values, or a `Sparse`.


def stride(steps: int) -> int:
    """
    >>> stride(100), stride(101), stride(1000)
    (1, 2, 16)
    """
    return 1 << (math.ceil(max(1, steps) / POINTS) - 1).bit_length()


def empty(sparse: bool) -> Curve:
    if not sparse:
        return jnp.full(POINTS, jnp.nan, float)
    return Sparse(jnp.full((2, POINTS), jnp.nan, float), jnp.zeros((2, POINTS), jnp.int32), jnp.int32(0))


def added(curve: Curve, index: jax.Array, stride: jax.Array, value: jax.Array) -> Curve:
    stretch = jax.lax.div(index, stride)
    if not isinstance(curve, Sparse):
        return jax.lax.dynamic_update_index_in_dim(curve, value, stretch, 0)
    present = ~jnp.isnan(value)
    here = present & (jnp.arange(POINTS) == jnp.stack([curve.seen, stretch])[:, None])
    return Sparse(jnp.where(here, value, curve.values), jnp.where(here, index + 1, curve.steps), curve.seen + present)


def thinned(curve: Curve, reached: Any, old: int, new: int) -> Curve:
    """Stacked curves that have each `reached` some step, as they would be with the stride `new` in place of `old`."""
    sparse = isinstance(curve, Sparse)
    before = curve.values[:, 1] if sparse else curve
    values, steps = np.full_like(before, np.nan), np.zeros(before.shape, np.int32)
    for stretch in range(math.ceil(np.max(reached) / old)):
        is_taken = ~np.isnan(before[:, stretch]) if sparse else np.full(len(before), True)
        rows, place = is_taken & (stretch * old < reached), stretch * old // new
        values[rows, place] = before[rows, stretch]
        if sparse:
            steps[rows, place] = curve.steps[rows, 1, stretch]
    if not sparse:
        return values
    return Sparse(np.stack([curve.values[:, 0], values], 1), np.stack([curve.steps[:, 0], steps], 1), curve.seen)


def finished(curves: dict[str, Curve], runs: int, steps: int, last: int, stops: np.ndarray | None) -> dict[str, Any]:
    """Stacked curves that have reached step `last` of `steps`, with their `step`. A sparse one has steps of its own.

    `stops` has the step at which each run lost its patience, or zero. A point that it never came to has step zero.
    """
    starts = np.arange(0, last, stride(steps), dtype=np.int32)
    reached = np.full((runs, 1), last, np.int32) if stops is None else np.where(stops > 0, stops, last)[:, None]
    ends = np.where(starts < reached, np.minimum(starts + stride(steps), reached), 0)
    found: dict[str, Any] = {"step": ends, CURVE_STEPS: {} if stops is None else dict.fromkeys(curves, ends)}
    for name, curve in curves.items():
        if isinstance(curve, Sparse):
            rows = np.arange(runs), (curve.seen > POINTS).astype(int)
            found[name], found[CURVE_STEPS][name] = curve.values[rows], curve.steps[rows]
        else:
            found[name] = curve[:, : len(starts)]
    return found
