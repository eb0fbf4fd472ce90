"""Planners: from a key, a model's step, a first code, goal codes and the number of actions, to a plan for each goal."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsweep.studies.world_models.world import Actions, States

HORIZON, RADII, DIRECTIONS, REACH = 6, 7, 30, 1.4
_POPULATION, _ELITE, _ROUNDS = 64, 8, 5
Step = Callable[[States, Actions], States]
Plans = Float[Array, "horizon goals m"]


def candidates(actions: int) -> np.ndarray:
    """Seven radii × 30 directions: evenly spaced in a plane, and fixed random ones in other dimensions."""
    angles = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if actions != 2:
        directions = np.random.default_rng(0).normal(size=(DIRECTIONS, actions))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return (np.linspace(0, REACH, RADII)[:, None, None] * directions).reshape(-1, actions)


def endpoints(step: Step, start: Float[Array, " d"], bank: Any, horizon: int = HORIZON) -> Float[Array, "candidates d"]:
    bank = jnp.asarray(bank, float)
    return rollout(step, start, jnp.broadcast_to(bank, (horizon, *bank.shape)))[-1]


def nearest(ends: Float[Array, "candidates d"], goals: States) -> Int[Array, "*n"]:
    return jnp.vectorize(lambda goal: jnp.sum((ends - goal[None]) ** 2, axis=1).argmin(), signature="(d)->()")(goals)


def rollout(step: Step, start: States, plans: Float[Array, "horizon *n m"]) -> Float[Array, "horizon *n d"]:
    """The state after each action."""
    first = jnp.broadcast_to(start, (*plans.shape[1:-1], start.shape[-1]))
    return jax.lax.scan(lambda states, a: (step(states, a),) * 2, first, plans)[1]


def bank(key: Array, step: Step, start: States, goals: States, actions: int) -> Plans:
    """Appendix D.3: the best of the `candidates`, held throughout."""
    constant = jnp.asarray(candidates(actions), float)
    chosen = constant[nearest(endpoints(step, start, constant), goals)]
    return jnp.broadcast_to(chosen, (HORIZON, *chosen.shape))


def cross_entropy(key: Array, step: Step, start: States, goals: States, actions: int) -> Plans:
    """Refits a Gaussian over plans to its best draws, some times over. Actions are no longer than the bank's."""

    def plan(key: Array, goal: Array) -> Array:
        def refit(gaussian: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
            mean, spread = gaussian
            drawn = mean + spread * jax.random.normal(key, (HORIZON, _POPULATION, actions))
            drawn /= jnp.maximum(1, jnp.linalg.norm(drawn, axis=-1, keepdims=True) / REACH)
            misses = jnp.sum((rollout(step, start, drawn)[-1] - goal[None]) ** 2, axis=1)
            elite = drawn[:, jax.lax.top_k(-misses, _ELITE)[1]]
            return (elite.mean(1, keepdims=True), elite.std(1, keepdims=True)), None

        first = jnp.zeros((HORIZON, 1, actions)), jnp.full((HORIZON, 1, actions), REACH / 2)
        (mean, _), _ = jax.lax.scan(refit, first, jax.random.split(key, _ROUNDS))
        return mean[:, 0]

    return jax.vmap(plan, out_axes=1)(jax.random.split(key, len(goals)), goals)
