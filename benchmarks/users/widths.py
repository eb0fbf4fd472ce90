"""12 widths of a Flax network"""

import flax.linen as nn
import jax
import optax

from benchmarks.users.datasets import classes as load  # noqa: F401

GRID = {"width": [8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 80, 96], "lr": [1e-3, 1e-2]}
SIZES = {"small": (GRID | {"steps": [200]}, 2), "large": (GRID | {"steps": [2000]}, 4)}
STATIC, EXPERT = ("width", "steps"), {"flat": ("width", "steps")}


def run(key, data, width: int = 32, lr: float = 3e-3, steps: int = 200):
    network = nn.Sequential([nn.Dense(width), nn.relu, nn.Dense(width), nn.relu, nn.Dense(4)])
    optimizer = optax.adam(lr)

    def loss(params, rows):
        logits = network.apply(params, data["x"][rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, data["y"][rows]).mean()

    def step(state, key):
        gradient = jax.grad(loss)(state[0], jax.random.randint(key, (64,), 0, len(data["x"])))
        updates, inner = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), inner), None

    params = network.init(key, data["x"][0])
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, steps))
    return {"y": loss(params, slice(None))}
