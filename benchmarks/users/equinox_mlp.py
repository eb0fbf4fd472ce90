"""Equinox: 3 depths × 4 rates × 2 weight decays"""

import equinox as eqx
import jax
import optax

from benchmarks.users.datasets import classes as load  # noqa: F401

GRID = {"depth": [1, 2, 3], "lr": [3e-4, 1e-3, 3e-3, 1e-2], "decay": [0.0, 0.1]}
SIZES = {"small": (GRID | {"steps": [200]}, 2), "large": (GRID | {"steps": [1500]}, 4)}
STATIC, EXPERT = ("depth", "steps"), {"nested": ("depth", "steps")}


def run(key, data, depth: int = 2, lr: float = 1e-3, decay: float = 0.0, steps: int = 200):
    params, static = eqx.partition(eqx.nn.MLP(32, 4, 48, depth, key=key), eqx.is_array)
    optimizer = optax.adamw(lr, weight_decay=decay)

    def loss(params, rows):
        logits = jax.vmap(eqx.combine(params, static))(data["x"][rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, data["y"][rows]).mean()

    def step(state, key):
        gradient = jax.grad(loss)(state[0], jax.random.randint(key, (64,), 0, len(data["x"])))
        updates, inner = optimizer.update(gradient, state[1], state[0])
        return (eqx.apply_updates(state[0], updates), inner), None

    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, steps))
    return {"y": loss(params, slice(None))}
