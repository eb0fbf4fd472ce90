"""The errors of Appendix D, for anything that can `encode` and `predict`."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep.studies.world_models import planning
from jaxsweep.studies.world_models.world import Actions, States, World

Alignment = Float[Array, "d d"]
COUNTERFACTUAL_SCALE = 2.0


class Predictive(Protocol):
    def encode(self, x: Any) -> States: ...

    def predict(self, y: States, a: Actions) -> States: ...


def procrustes(z: States, y: States) -> Alignment:
    """The orthogonal Q, with reflections allowed, that minimises Σ‖y − Qz‖². It neither centres nor scales."""
    left, _, right = jnp.linalg.svd(y.T @ z)
    return left @ right


def least_squares(features: Float[Array, "n k"], targets: Float[Array, "n d"]) -> Float[Array, "k d"]:
    """With no intercept. Collinear features, as a deterministic policy gives, share their weight."""
    return jnp.linalg.pinv(features.T @ features, rtol=1e-6, hermitian=True) @ (features.T @ targets)


def _relative(estimate: Array, truth: Array) -> Array:
    return jnp.sum((estimate - truth) ** 2) / jnp.sum(truth**2)


def errors(key: Array, world: World, model: Predictive, Q: Alignment, count: int) -> dict[str, Array]:
    """Equations 13, 17 and 18, on `count` fresh transitions."""
    sample_key, probe_key = jax.random.split(key)
    z, behaviour, _ = world.sample(sample_key, count)
    y = model.encode(world.observe(z))
    # The paper draws these once, for all runs.
    counterfactual = COUNTERFACTUAL_SCALE * jax.random.normal(jax.random.key(0), behaviour.shape)
    probe = jax.random.normal(probe_key, behaviour.shape)
    actions = jnp.stack([behaviour, counterfactual, probe])
    predicted, true = jax.lax.map(lambda a: (model.predict(y, a), world.mean(z, a) @ Q.T), actions)
    e_beh, e_cf, _ = jnp.mean((predicted - true) ** 2, axis=(1, 2))
    M, N = jnp.split(least_squares(jnp.concatenate([y, probe], axis=1), predicted[2]).T, [len(Q)], axis=1)
    return {
        "e_rep": _relative(y, z @ Q.T),
        "e_tr": _relative(predicted[0], true[0]),
        "e_beh": e_beh,
        "e_cf": e_cf,
        "amplification": e_cf / e_beh,
        "e_a": jnp.sqrt(_relative(M, Q @ world.A @ Q.T)),
        "e_b": jnp.sqrt(_relative(N, Q @ world.B)),
    }


def reachable(world: World, model: Predictive) -> tuple[States, States]:
    """Where each candidate leads from the origin: truly, and in the model's own coordinates."""
    bank, origin = planning.candidates(world.B.shape[1]), jnp.zeros(len(world.A))
    imagined = planning.endpoints(model.predict, model.encode(world.observe(origin)), bank)
    return planning.endpoints(world.mean, origin, bank), imagined


def planning_error(world: World, model: Predictive) -> Array:
    """The mean distance from a goal at which the chosen plan ends, over the reachable goals but the origin."""
    ends, imagined = reachable(world, model)
    goals = ends[planning.DIRECTIONS :]
    chosen = planning.nearest(imagined, model.encode(world.observe(goals)))
    return jnp.linalg.norm(ends[chosen] - goals, axis=1).mean()
