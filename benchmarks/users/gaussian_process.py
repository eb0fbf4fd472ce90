"""A Gaussian process: 8 length scales × 4 noise levels × 5 folds"""

import jax
import jax.numpy as jnp
import numpy as np

GRID = {"scale": np.geomspace(0.3, 5, 8).tolist(), "noise": [0.03, 0.1, 0.3, 1.0], "fold": [0, 1, 2, 3, 4]}
SIZES = {"small": (GRID | {"points": [100]}, 2), "large": (GRID | {"points": [500]}, 6)}
STATIC, EXPERT = ("fold", "points"), {"loop": ("points",)}
PLAIN_DEVICES = 1  # With one for each core, batched Cholesky factorisations deadlock XLA's threads.


def run(key, scale: float = 1.0, noise: float = 0.1, fold: int = 0, points: int = 100):
    x_key, y_key = jax.random.split(key)
    x = jax.random.normal(x_key, (points, 3))
    y = jnp.sin(x).prod(1) + 0.1 * jax.random.normal(y_key, (points,))
    held_out = points // 5
    x, y = jnp.roll(x, fold * held_out, 0), jnp.roll(y, fold * held_out)
    kernel = jnp.exp(-((x[:, None] - x[held_out:]) ** 2).sum(-1) / (2 * scale**2))
    factor = jax.scipy.linalg.cho_factor(kernel[held_out:] + noise**2 * jnp.eye(points - held_out))
    return {"y": jnp.mean((kernel[:held_out] @ jax.scipy.linalg.cho_solve(factor, y[held_out:]) - y[:held_out]) ** 2)}
