"""32 rates of a linear classifier, on each seed's noisy minibatches"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.users import datasets

GRID = {"lr": np.geomspace(1e-3, 1, 32).tolist()}
SIZES = {"small": (GRID | {"steps": [300]}, 2), "large": (GRID | {"steps": [1000]}, 4)}
STATIC, EXPERT = ("steps",), {"nested": ("steps",)}


def load():
    return datasets.classes(rows=10_000, features=256, count=10)


def run(key, data, lr: float = 0.1, steps: int = 300):
    def loss(w, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(x @ w, y).mean()

    def step(w, key):
        rows_key, noise_key = jax.random.split(key)
        rows = jax.random.randint(rows_key, (64,), 0, len(data["x"]))
        x = data["x"][rows] + 0.1 * jax.random.normal(noise_key, (64, 256))
        return w - lr * jax.grad(loss)(w, x, data["y"][rows]), None

    w, _ = jax.lax.scan(step, jnp.zeros((256, 10)), jax.random.split(key, steps))
    return {"y": loss(w, data["x"], data["y"])}
