"""Dropout rates × peak rates of optax's own schedule"""

import flax.linen as nn
import jax
import optax

from benchmarks.users.datasets import classes as load  # noqa: F401

GRID = {"dropout": [0.1, 0.2, 0.3, 0.5], "peak": [1e-3, 3e-3, 1e-2]}
SIZES = {"small": (GRID | {"steps": [300]}, 2), "large": (GRID | {"steps": [2000]}, 6)}
STATIC, EXPERT = ("dropout", "peak", "steps"), {"flat": ("steps",), "nested": ("steps",)}


def train(key, data, drop, schedule, steps):
    hidden, head, optimizer = nn.Dense(64), nn.Dense(4), optax.adamw(schedule)

    def loss(params, rows, key=None):
        units = nn.relu(hidden.apply(params[0], data["x"][rows]))
        logits = head.apply(params[1], units if key is None else drop(key, units))
        return optax.softmax_cross_entropy_with_integer_labels(logits, data["y"][rows]).mean()

    def step(state, key):
        rows_key, drop_key = jax.random.split(key)
        gradient = jax.grad(loss)(state[0], jax.random.randint(rows_key, (64,), 0, len(data["x"])), drop_key)
        updates, inner = optimizer.update(gradient, state[1], state[0])
        return (optax.apply_updates(state[0], updates), inner), None

    params = hidden.init(key, data["x"][0]), head.init(key, jax.numpy.zeros(64))
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, steps))
    return {"y": loss(params, slice(None))}


def run(key, data, dropout: float = 0.1, peak: float = 3e-3, steps: int = 300):
    def drop(key, units):
        return nn.Dropout(dropout, deterministic=False).apply({}, units, rng=key)

    return train(key, data, drop, optax.warmup_cosine_decay_schedule(0.0, peak, 20, steps), steps)


def by_hand(key, data, dropout, peak, steps):
    """The same, written again so that both floats can be traced."""

    def drop(key, units):
        return units * jax.random.bernoulli(key, 1 - dropout, units.shape) / (1 - dropout)

    unit = optax.warmup_cosine_decay_schedule(0.0, 1.0, 20, steps)
    return train(key, data, drop, lambda step: peak * unit(step), steps)
