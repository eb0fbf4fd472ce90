"""Schedules whose peak may be a traced value."""

import jax
import optax


def warmup_cosine(peak: float | jax.Array, warmup: int, steps: int) -> optax.Schedule:
    """A linear rise to `peak` over `warmup` steps, then a cosine to zero at `steps`."""
    # optax compares the peak with zero in Python, so it gets a unit schedule to build.
    unit = optax.warmup_cosine_decay_schedule(0.0, 1.0, warmup, max(steps, warmup + 1))
    return lambda step: peak * unit(step)
