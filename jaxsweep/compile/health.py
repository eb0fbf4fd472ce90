"""Telling a run that diverged from one that uses NaN as padding, or infinity as a bound.

Padding and bounds are constants that the code or its data hold, and divergence comes out of arithmetic. `flow` finds
the arrays that such a constant can reach. Anywhere else, a number that is not finite means that the run diverged.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.compile import flow
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.recording import Recording


class Written(NamedTuple):
    """Whether an array may hold a NaN that the code wrote, and whether an infinity."""

    nan: bool = False
    infinity: bool = False

    def faults(self, values: Any) -> Any:
        """Which of its numbers show that a run diverged."""
        numpy = np if isinstance(values, np.ndarray) else jnp
        if all(self) or not jax.dtypes.issubdtype(values.dtype, np.inexact):
            return numpy.zeros(values.shape, bool)
        return numpy.isinf(values) if self.nan else numpy.isnan(values) if self.infinity else ~numpy.isfinite(values)


class Health(NamedTuple):
    """What is written in each leaf of the state, each metric of `step`, and each result."""

    state: Sequence[Written]
    metrics: Sequence[Written]
    results: Sequence[Written]

    @classmethod
    def of(cls, recording: Recording, shared: Shared) -> "Health":
        nans, infinities = (
            _reach(recording, flow.PADDING, shared.padded),
            _reach(recording, flow.BOUNDS, shared.bounded),
        )
        return cls(*(list(map(Written, *marks)) for marks in zip(nans, infinities, strict=True)))


def _reach(recording: Recording, kind: flow.Flow, in_data: Sequence[bool]) -> tuple[flow.Marks, ...]:
    inputs = [False] * (len(recording.setup.jaxpr.invars) - len(in_data))
    outputs = kind.outputs(recording.setup, [*inputs, *in_data])
    step, evaluate, size = recording.step, recording.evaluate, recording.state_size
    if step is None or evaluate is None:
        return [], [], outputs
    first, handed = outputs[:size], outputs[size:]
    stepped = kind.repeated(step.program, [False], first, [], step.constants(handed, kind.marks))
    results = kind.outputs(evaluate.program, [False, *stepped[:size]], evaluate.constants(handed, kind.marks))
    return stepped[:size], stepped[size:], results


def is_sound(leaves: Sequence[jax.Array], written: Sequence[Written]) -> jax.Array:
    sound = jnp.bool(True)
    for leaf, own in zip(leaves, written, strict=True):
        if jax.dtypes.issubdtype(leaf.dtype, np.inexact):
            sound &= ~own.faults(leaf).any()
    return sound


def has_diverged(stacked: np.ndarray, written: Written, is_curve: bool) -> np.ndarray:
    """For each of several runs, by one of its results."""
    values = stacked.reshape(len(stacked), -1)
    faulty = written.faults(values).any(axis=1)
    if is_curve and faulty.any():  # A run does not come back from an overflow, so a curve that does has gaps.
        finite = np.isfinite(values)
        return faulty & ~(~finite[:, :-1] & finite[:, 1:]).any(axis=1)
    return faulty
