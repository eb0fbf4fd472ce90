"""The quantities of Theorems 1 to 3, and the error that soft whitening leaves."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsweep.studies.world_models.losses import covariance
from jaxsweep.studies.world_models.metrics import COUNTERFACTUAL_SCALE, Alignment, Predictive, least_squares, procrustes
from jaxsweep.studies.world_models.world import Actions, States, World, predictable_covariance

DELTA = 0.01
# γ_rep at q = 0.36 and ρ_tr at σ = 0 are zero only to rounding.
ZERO = 1e-6


def whitener(y: States) -> Callable[[States], States]:
    """The affine map that gives the sample `y` a mean of zero and a covariance of I."""
    values, vectors = jnp.linalg.eigh(covariance(y))
    matrix = vectors * jax.lax.rsqrt(jnp.maximum(values, 1e-12))[None] @ vectors.T
    return lambda codes: (codes - y.mean(0, keepdims=True)) @ matrix


def whitening_floor(world: World, weight: float | Array) -> Array:
    """E_rep of the best linear encoder: a direction of predictability λ settles at a variance under one."""
    spectrum = jnp.linalg.eigvalsh(predictable_covariance(world.A, world.B, world.policy))
    variances = jnp.maximum(0, 1 - (1 - spectrum) / (2 * len(spectrum) * weight))
    return jnp.mean((1 - jnp.sqrt(variances)) ** 2)


def _best_prediction(y: States, a: Actions, target: States) -> States:
    linear = jnp.concatenate([jnp.ones((len(y), 1)), y, a], axis=1)
    first, second = np.triu_indices(linear.shape[1])
    features = linear[:, first] * linear[:, second]
    return features @ least_squares(features, target)


def excess_risks(key: Array, world: World, model: Predictive, count: int) -> dict[str, Array]:
    """The risk beside Theorem 1's d − tr R, and Theorem 2's Δ_enc, Δ_pred and the distance E‖h − Qz‖².

    The theorem needs standard normal codes, so they are whitened first. The best predictor F* is a quadratic
    regression on (y, a), fitted to the mean code under ξ and −ξ. L* is the same estimate for the true states,
    on the same sample, so that most of the sampling error cancels in Δ_enc.
    """
    z, a, next_z = world.sample(key, count)
    states = jnp.stack([z, next_z, 2 * world.mean(z, a) - next_z])
    codes = jax.lax.map(lambda part: model.encode(world.observe(part)), states)

    def fit(three: Float[Array, "3 n d"]) -> tuple[Callable[[States], States], States, Array]:
        whiten = whitener(three[1])
        best = _best_prediction(whiten(three[0]), a, whiten(three[1:].mean(0)))
        return whiten, best, _energy(whiten(three[1]) - best)

    (whiten, best, risk), (whiten_states, _, least_risk) = fit(codes), fit(states)
    y, z = whiten(codes[1]), whiten_states(next_z)
    predicted = whiten(model.predict(codes[0], a))
    return {
        "risk": _energy(y - predicted),
        "least_risk": len(world.A) - jnp.trace(predictable_covariance(world.A, world.B, world.policy)),
        "delta_enc": risk - least_risk,
        "delta_pred": _energy(predicted - best),
        "whitened_distance": _energy(y - z @ procrustes(z, y).T),
    }


def state_only_errors(key: Array, world: World, model: Predictive, Q: Alignment, count: int) -> dict[str, Array]:
    """The best predictor that sees the code and no action, against the policy's average and against any action."""
    sample_key, action_key = jax.random.split(key)
    z, a, next_z = world.sample(sample_key, count)
    y, next_y = jax.lax.map(lambda part: model.encode(world.observe(part)), jnp.stack([z, next_z]))
    predicted = _best_prediction(y, a[:, :0], next_y) @ Q
    counterfactual = COUNTERFACTUAL_SCALE * jax.random.normal(action_key, a.shape)
    return {
        "state_only_average": jnp.mean((predicted - world.mean(z, z @ world.policy.feedback.T)) ** 2),
        "state_only_cf": jnp.mean((predicted - world.mean(z, counterfactual)) ** 2),
    }


def perturbed_predictor(world: World, delta: float) -> Callable[[States, Actions], States]:
    """Theorem 3's F_δ: the true predictor, made wrong along the least excited action direction.

    Its excess risk is δ on the policy and δ / ρ_tr off it. If ρ_tr is zero, they are 0 and 1 (Corollary 1).
    """
    values, vectors = jnp.linalg.eigh(world.policy.covariance)
    size = jnp.where(values[0] > ZERO, jnp.sqrt(delta / values[0]), 1)
    D = size * jnp.outer(jnp.eye(len(world.A))[0], vectors[:, 0])
    return lambda z, a: world.mean(z, a) + (a - z @ world.policy.feedback.T) @ D.T


def perturbed_risks(key: Array, world: World, count: int) -> dict[str, Array]:
    """Equations 5 and 6 for `perturbed_predictor`, measured on a sample."""
    sample_key, action_key = jax.random.split(key)
    z, a, _ = world.sample(sample_key, count)
    counterfactual = z @ world.policy.feedback.T + jax.random.normal(action_key, a.shape)
    predict = perturbed_predictor(world, DELTA)
    return {
        "theorem3_beh": _energy(predict(z, a) - world.mean(z, a)),
        "theorem3_cf": _energy(predict(z, counterfactual) - world.mean(z, counterfactual)),
    }


def _energy(residuals: States) -> Array:
    return jnp.sum(residuals**2) / len(residuals)
