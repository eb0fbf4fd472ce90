"""Tasks that measure the engine rather than the arithmetic."""

import jax
import jax.numpy as jnp


def trivial(key, a: float = 0.0, b: float = 0.0):
    return {"y": a * b + jax.random.normal(key)}


def regression(key, a: float = 0.0, b: float = 0.0):
    """A user's plain function: 200 steps of gradient descent on a small network."""
    keys = jax.random.split(key, 3)
    x = jax.random.normal(keys[0], (64, 4))
    first = jax.random.normal(keys[1], (4, 16)) / 2, jax.random.normal(keys[2], (16,)) / 4

    def loss(w):
        return jnp.mean((jnp.tanh(x @ w[0]) @ w[1] - jnp.sin(x[:, 0] + b)) ** 2)

    def step(_, w):
        return jax.tree.map(lambda value, slope: value - 0.05 * (1 + a) * slope, w, jax.grad(loss)(w))

    return {"y": loss(jax.lax.fori_loop(0, 200, step, first))}
