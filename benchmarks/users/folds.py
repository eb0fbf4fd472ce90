"""Cross-validation: 5 folds × 4 warm-up lengths of a Flax network"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from benchmarks.users.datasets import classes as load  # noqa: F401

GRID = {"fold": [0, 1, 2, 3, 4], "warmup": [10, 25, 50, 100]}
SIZES = {"small": (GRID | {"steps": [300]}, 2), "large": (GRID | {"lr": [1e-3, 3e-3, 1e-2], "steps": [1000]}, 4)}
STATIC, EXPERT = ("fold", "warmup", "steps"), {"flat": ("steps",), "nested": ("steps",)}


def run(key, data, fold: int = 0, warmup: int = 10, lr: float = 3e-3, steps: int = 300):
    network, held_out = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(4)]), jnp.arange(len(data["x"])) % 5 == fold
    optimizer = optax.adam(lambda step: lr * jnp.minimum(1, (step + 1) / warmup))

    def loss(params, rows, counted):
        losses = optax.softmax_cross_entropy_with_integer_labels(
            network.apply(params, data["x"][rows]), data["y"][rows]
        )
        return losses.mean(where=counted[rows])

    def step(state, key):
        gradient = jax.grad(loss)(state[0], jax.random.randint(key, (64,), 0, len(data["x"])), ~held_out)
        updates, inner = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), inner), None

    params = network.init(key, data["x"][0])
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, steps))
    return {"y": loss(params, slice(None), held_out)}
