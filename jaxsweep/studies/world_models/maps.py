"""The observation maps of Appendix D.1, and a picture. Each takes one state."""

import jax.numpy as jnp
from jaxtyping import Array, Float

Point = Float[Array, "2"]
_PIXELS, _VIEW, _BLUR = 12, 3.0, 0.6


def spiral(z: Point) -> Point:
    angle = 0.8 * jnp.pi * jnp.linalg.norm(z)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    u = jnp.stack([cos * z[0] - sin * z[1], sin * z[0] + cos * z[1]])
    return (1 + 0.45 * jnp.tanh(u[0])) * u


def parabolic(z: Point) -> Point:
    return jnp.stack([z[0], z[1] + 0.75 * z[0] ** 2])


def sinusoidal(z: Point) -> Point:
    return jnp.stack([z[0] + 1.75 * jnp.sin(1.5 * z[1]), z[1]])


def wave(z: Point) -> Point:
    u_1 = z[0] + 0.65 * jnp.sin(1.4 * z[1])
    u_2 = z[1] + 0.55 * jnp.sin(1.2 * u_1 + 0.4)
    return jnp.stack([u_1 + 0.4 * jnp.sin(1.7 * u_2 - 0.3), u_2])


def pixels(z: Point) -> Float[Array, "12 12 1"]:
    """A blurred spot at the state, in a picture of the square from −3 to 3."""
    rows, columns = jnp.exp(-0.5 * ((jnp.linspace(-_VIEW, _VIEW, _PIXELS)[None] - z[:, None]) / _BLUR) ** 2)
    return jnp.outer(rows, columns)[..., None]


def identity(z: Float[Array, " d"]) -> Float[Array, " d"]:
    return z


MAPS = {function.__name__: function for function in (spiral, parabolic, sinusoidal, wave)}
