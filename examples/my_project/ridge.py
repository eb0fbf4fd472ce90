"""A task of your own. experiment/ridge.yaml gives it a grid."""

import jax
import jax.numpy as jnp


def ridge(key, penalty: float = 1.0, noise: float = 0.5, features: int = 20, rows: int = 30):
    keys = jax.random.split(key, 3)
    x = jax.random.normal(keys[0], (rows, features))
    truth = jax.random.normal(keys[1], (features,)) / features**0.5
    y = x @ truth + noise * jax.random.normal(keys[2], (rows,))
    weights = jnp.linalg.solve(x.T @ x + penalty * jnp.eye(features), x.T @ y)
    return {"error": jnp.sum((weights - truth) ** 2), "params": weights}
