"""Risks of a linear encoder y = w·x, and the encoders that other objectives choose."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxsweep.studies.closed_form import closed_form
from jaxsweep.studies.linear_theory.optimum import canonical, minimize
from jaxsweep.studies.linear_theory.process import Process

Encoder = Float[Array, " n"]


@closed_form
def latent_risk(process: Process, w: Encoder) -> Array:
    """The error of the best linear prediction of y' from y (S10), as a sum of two terms that cannot cancel."""
    alpha = w @ process.A @ process.covariance @ w / (w @ process.covariance @ w)
    missed = w @ process.A - alpha * w
    return w @ process.Q @ w + missed @ process.covariance @ missed


@closed_form
def system_risk(process: Process, w: Encoder) -> Array:
    """The error of the best linear prediction of the next system state from y (S16)."""
    system = np.array(process.system)
    explained = (process.A @ process.covariance @ w)[system]
    return jnp.diag(process.covariance)[system].sum() - explained @ explained / (w @ process.covariance @ w)


def _best_within(process: Process, coordinates: tuple[int, ...]) -> Encoder:
    block = np.ix_(coordinates, coordinates)
    found = minimize(process.covariance[block], process.lagged[block], process.Q[block], 0.0)
    return jnp.zeros(len(process.A)).at[np.array(coordinates)].set(found.encoder)


@closed_form
def nz_risk(process: Process) -> Array:
    """The latent risk of the NZ encoder (S11): the best one that reads only the system."""
    return latent_risk(process, _best_within(process, process.system))


@closed_form
def environment_risk(process: Process) -> Array:
    """The latent risk of the best encoder that reads only the environment (S12)."""
    return latent_risk(process, _best_within(process, process.environment))


@closed_form
def suboptimality(process: Process) -> Array:
    """Δ (S20): the NZ encoder's variance times its excess risk over the environment's encoder."""
    w = _best_within(process, process.system)
    return w @ process.covariance @ w * (latent_risk(process, w) - environment_risk(process))


def _best_predictor(process: Process, targets: Array) -> Encoder:
    root = jnp.linalg.cholesky(process.covariance)
    reach = targets @ root
    return canonical(solve_triangular(root.T, jnp.linalg.eigh(reach.T @ reach)[1][:, -1]))


@closed_form
def system_encoder(process: Process) -> Encoder:
    """The encoder that minimises `system_risk`."""
    return _best_predictor(process, process.A[np.array(process.system)])


@closed_form
def bayes_encoder(process: Process) -> Encoder:
    """The encoder that best predicts the whole next state (S23)."""
    return _best_predictor(process, process.A)


@closed_form
def compression_encoder(process: Process) -> Encoder:
    """The direction of least variance."""
    return canonical(jnp.linalg.eigh(process.covariance)[1][:, 0])


@closed_form
def slowest_encoder(process: Process) -> tuple[Encoder, Array]:
    """The best encoder of unit variance, and its risk 1 − ρ², from ½(AΣ + ΣAᵀ)w = ρΣw with the largest |ρ|."""
    root = jnp.linalg.cholesky(process.covariance)
    whitened = solve_triangular(root, process.A @ root, lower=True)
    correlations, vectors = jnp.linalg.eigh((whitened + whitened.T) / 2)
    top = jnp.abs(correlations).argmax()
    return canonical(solve_triangular(root.T, vectors[:, top])), 1 - correlations[top] ** 2


def _norms(process: Process, w: Array) -> tuple[Array, Array]:
    system, environment = (w[..., np.array(part)] for part in (process.system, process.environment))
    return jnp.linalg.norm(system, axis=-1), jnp.linalg.norm(environment, axis=-1)


@closed_form
def fidelity(process: Process, w: Float[Array, "*points n"]) -> Float[Array, "*points"]:
    """‖w_s‖ / (‖w_s‖ + ‖w_e‖): the share of an encoder's, or a gradient's, sensitivity that is to the system."""
    system, environment = _norms(process, w)
    return system / (system + environment)


@closed_form
def angle(process: Process, w: Encoder) -> Array:
    """Degrees from the system: in (−90, 90] in two dimensions, and in [0, 90] in more."""
    system, environment = _norms(process, w)
    degrees = jnp.degrees(jnp.arctan2(environment, system))
    return jnp.where((len(w) == 2) & (w.prod() < 0) & (degrees < 90), -degrees, degrees)
