"""What a two-dimensional run keeps for Figures 2, 4 and 6, so that a report needs no parameters."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsweep.studies.world_models import metrics, planning
from jaxsweep.studies.world_models.world import World

RINGS, SPOKES, FIELD_POINTS, FIELD_REACH = 12, 72, 23, 2.2
FIELD_STATE, GOAL = np.array([1.0, 0.0]), np.array([0.85, 0.55])


def polar_grid() -> np.ndarray:
    angles = 2 * np.pi * np.arange(SPOKES) / SPOKES
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (np.linspace(0.2, 2.4, RINGS)[:, None, None] * circle).reshape(-1, 2)


def views(world: World, model: metrics.Predictive, Q: metrics.Alignment) -> dict[str, Array]:
    """All in the true coordinates, but for `observed`."""
    observed = world.observe(jnp.asarray(polar_grid()))
    side = np.linspace(-FIELD_REACH, FIELD_REACH, FIELD_POINTS)
    actions = jnp.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    states = jnp.broadcast_to(FIELD_STATE, actions.shape)
    missed = model.predict(model.encode(world.observe(states)), actions) @ Q - world.mean(states, actions)
    ends, imagined = metrics.reachable(world, model)
    return {
        "observed": observed,
        "recovered": model.encode(observed) @ Q,
        "field": jnp.linalg.norm(missed, axis=1).reshape(FIELD_POINTS, FIELD_POINTS),
        "mean_action": world.policy.feedback @ FIELD_STATE,
        "reachable": ends,
        "imagined": imagined @ Q,
        "chosen": planning.nearest(imagined, model.encode(world.observe(jnp.asarray(GOAL)))),
    }
