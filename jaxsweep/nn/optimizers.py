"""A training state, and a schedule whose peak may be a traced value."""

from typing import Any, NamedTuple

import jax
import optax


class State(NamedTuple):
    params: Any
    optimizer: optax.OptState

    @classmethod
    def create(cls, optimizer: optax.GradientTransformation, params: Any) -> "State":
        return cls(params, optimizer.init(params))

    def updated(self, optimizer: optax.GradientTransformation, gradient: Any) -> "State":
        updates, state = optimizer.update(gradient, self.optimizer, self.params)
        return State(optax.apply_updates(self.params, updates), state)


def warmup_cosine(peak: float | jax.Array, warmup: int, steps: int) -> optax.Schedule:
    """A linear rise to `peak` over `warmup` steps, then a cosine to zero at `steps`."""
    # optax compares the peak with zero in Python, so it gets a unit schedule to build.
    unit = optax.warmup_cosine_decay_schedule(0.0, 1.0, warmup, max(steps, warmup + 1))
    return lambda step: peak * unit(step)
