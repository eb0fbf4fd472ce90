"""The planning probe of Appendix D.3: choose among constant action sequences."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsweep.studies.world_models.world import Actions, States

HORIZON, RADII, DIRECTIONS, REACH = 6, 7, 30, 1.4


def candidates(actions: int) -> np.ndarray:
    """Seven radii × 30 directions: evenly spaced in a plane, and fixed random ones in other dimensions."""
    angles = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if actions != 2:
        directions = np.random.default_rng(0).normal(size=(DIRECTIONS, actions))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return (np.linspace(0, REACH, RADII)[:, None, None] * directions).reshape(-1, actions)


def endpoints(
    step: Callable[[States, Actions], States], start: Float[Array, " d"], bank: Any, horizon: int = HORIZON
) -> Float[Array, "candidates d"]:
    first, bank = jnp.broadcast_to(start, (len(bank), len(start))), jnp.asarray(bank, float)
    return jax.lax.fori_loop(0, horizon, lambda _, states: step(states, bank), first)


def nearest(ends: Float[Array, "candidates d"], goals: States) -> Int[Array, "*n"]:
    return jnp.vectorize(lambda goal: jnp.sum((ends - goal[None]) ** 2, axis=1).argmin(), signature="(d)->()")(goals)
