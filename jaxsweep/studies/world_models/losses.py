"""The three terms of equation 12."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Codes = Float[Array, "n d"]

_KNOTS = np.linspace(0, 3, 17)
# The trapezoid rule on [0, 3], doubled because the integrand is even.
_WEIGHTS = np.array([3 / 16, *[3 / 8] * 15, 3 / 16])


def covariance(y: Codes) -> Float[Array, "d d"]:
    centred = y - y.mean(0)
    return centred.T @ centred / len(y)


def prediction(predicted: Codes, target: Codes) -> Array:
    return jnp.mean((predicted - target) ** 2)


def whitening(y: Codes) -> Array:
    return jnp.sum((covariance(y) - jnp.eye(y.shape[1])) ** 2) + jnp.sum(y.mean(0) ** 2)


def gaussianity(y: Codes, directions: Float[Array, "slices d"]) -> Array:
    """The weighted distance of each unit slice's characteristic function from a standard normal's."""
    phases = (y @ directions.T)[..., None] * _KNOTS
    normal = np.exp(-(_KNOTS**2) / 2)[None]
    distance = (jnp.cos(phases).mean(0) - normal) ** 2 + jnp.sin(phases).mean(0) ** 2
    return len(y) * jnp.mean(jnp.sum(_WEIGHTS * normal * distance, axis=1))
