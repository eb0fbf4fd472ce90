"""Telling a run that diverged from one that uses NaN as padding, or infinity as a bound.

Padding and bounds are constants that the program writes, and divergence comes out of its arithmetic. `flow` finds
the places that such a constant can reach. Anywhere else, a NaN means that the run diverged.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.compile import flow
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.recording import Recording
from jaxsweep.values.paths import TreePath


class Reach(NamedTuple):
    """Which leaves of the first state, of a later one, metrics and results a kind of constant can reach.

    A metric counts only if the constant comes to it from the first state.
    """

    state: flow.Marks
    later: flow.Marks
    metrics: flow.Marks
    results: flow.Marks

    @classmethod
    def of(cls, recording: Recording, kind: flow.Flow, shared: Sequence[bool]) -> "Reach":
        inputs = [False] * (len(recording.setup.jaxpr.invars) - len(shared))
        outputs = kind.outputs(recording.setup, [*inputs, *shared])
        step, evaluate, size = recording.step, recording.evaluate, recording.state_size
        if step is None or evaluate is None:
            return cls([], [], [], outputs)
        first, handed = outputs[:size], outputs[size:]
        last = kind.repeated(step.program, [False], first, [], step.constants(handed, kind.marks))[:size]
        results = kind.outputs(evaluate.program, [False, *last], evaluate.constants(handed, kind.marks))
        return cls(first, last, kind.without_constants().repeated(step.program, [False], first, [])[size:], results)


def _inexact(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, np.inexact)


@dataclasses.dataclass(frozen=True)
class Health:
    padding: Reach
    bounds: Reach
    ratios: Reach

    @classmethod
    def of(cls, recording: Recording, shared: Shared) -> "Health":
        in_data = {flow.PADDING: shared.padded, flow.BOUNDS: shared.bounded, flow.RATIOS: [False] * len(shared.padded)}
        return cls(*(Reach.of(recording, kind, marks) for kind, marks in in_data.items()))

    def allowances(self, first: Sequence[jax.Array]) -> jax.Array:
        """For each leaf of the first state: whether it starts with padding, and whether with an infinity."""
        rows = [
            [padded and jnp.isnan(leaf).any(), jnp.isinf(leaf).any()] if _inexact(leaf) else [False, False]
            for leaf, padded in zip(first, self.padding.state, strict=True)
        ]
        return jnp.array(rows, bool).reshape(-1, 2)

    def of_state(self, state: Sequence[jax.Array], allowances: jax.Array) -> jax.Array:
        healthy = jnp.bool(True)
        for place, leaf in enumerate(state):
            if _inexact(leaf):
                padded = self.padding.state[place] and allowances[place, 0]
                healthy &= _within(leaf, allowances[place, 1] | self.bounds.later[place]) | padded
        return healthy

    def of_metric(self, place: int, value: jax.Array, allowances: jax.Array) -> jax.Array:
        healthy = jnp.isfinite(value)
        if self.padding.metrics[place]:
            healthy |= jnp.isnan(value) & allowances[:, 0].any()
        if self.bounds.metrics[place]:
            healthy |= jnp.isinf(value) & allowances[:, 1].any()
        return healthy


def _within(leaf: jax.Array, infinite: jax.Array) -> jax.Array:
    size = jnp.abs(leaf)
    return (size <= jnp.where(infinite, jnp.inf, jnp.finfo(size.dtype).max).astype(size.dtype)).all()


class Watched(NamedTuple):
    """An array that a run returns, and whether padding or an empty ratio can reach it, and whether a bound."""

    path: TreePath
    padded: bool
    bounded: bool

    def diverged(self, stacked: np.ndarray) -> np.ndarray:
        """For each of several runs."""
        values = stacked.reshape(len(stacked), -1)
        finite = np.isfinite(values)
        if finite.all():
            return np.zeros(len(values), bool)
        missing = np.isnan(values)
        if self.path[0] == "curves":
            # A run does not come back from NaN, so a curve that does has gaps.
            has_gaps = (missing[:, :-1] & ~missing[:, 1:]).any(axis=1)
            return missing[:, -1] & ~has_gaps & (not self.padded)
        is_params = "params" in self.path
        some = np.any if is_params or not self.padded else np.all
        overflowed = np.isinf(values).any(axis=1) if is_params else ~finite.any(axis=1) & ~missing.any(axis=1)
        return some(missing, axis=1) | (overflowed & (not self.bounded))
