"""The errors of Appendix D, and those of a linear probe, for anything that can `encode` and `predict`."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep.studies.world_models import planning
from jaxsweep.studies.world_models.world import Actions, Simulation, States, World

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


def planning_error(key: Array, world: Simulation, model: Predictive, planner: Callable[..., planning.Plans]) -> Array:
    """The mean distance from a goal at which its plan truly ends. The goals are where the moving candidates lead."""
    origin = jnp.zeros(len(world.factors))
    goals = planning.endpoints(world.mean, origin, planning.candidates(world.actions)[planning.DIRECTIONS :])
    codes = model.encode(world.observe(jnp.concatenate([origin[None], goals])))
    plans = planner(key, model.predict, codes[0], codes[1:], world.actions)
    return jnp.linalg.norm(planning.rollout(world.mean, origin, plans)[-1] - goals, axis=1).mean()


def linear_probe(y: States, z: States) -> Callable[[States], States]:
    """The affine least-squares map from codes to states."""
    centre, scale = y.mean(0, keepdims=True), y.std(0, keepdims=True)
    scale = jnp.where(scale > 0, scale, 1)
    weights = least_squares((y - centre) / scale, z - z.mean(0, keepdims=True))
    return lambda codes: (codes - centre) / scale @ weights + z.mean(0, keepdims=True)


def probed(key: Array, world: Simulation, model: Predictive, fitted: int, tested: int) -> dict[str, Array]:
    """Each factor's R² under a linear probe, and the probe's error along a rollout as a share of the variance."""
    states_key, actions_key = jax.random.split(key)
    states = world.sample(states_key, fitted + tested)[0]
    codes = model.encode(world.observe(states))
    probe, y, z = linear_probe(codes[:fitted], states[:fitted]), codes[fitted:], states[fitted:]
    r2 = 1 - jnp.mean((probe(y) - z) ** 2, axis=0) / z.var(0)
    plans = jax.random.normal(actions_key, (planning.HORIZON, tested, world.actions))
    imagined, true = planning.rollout(model.predict, y, plans), planning.rollout(world.mean, z, plans)
    missed = jnp.mean((jax.vmap(probe)(imagined) - true) ** 2, axis=(0, 1)) / z.var(0)
    each = {f"r2_{name}": value for name, value in zip(world.factors, r2, strict=True)}
    return each | {"r2": r2.mean(), "rollout_error": missed.mean()}
