"""A Flax GRU on a delayed copy: 4 delays × 4 rates"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

GRID = {"delay": [1, 2, 4, 8], "lr": [1e-3, 3e-3, 1e-2, 3e-2]}
SIZES = {"small": (GRID | {"steps": [100]}, 2), "large": (GRID | {"steps": [600]}, 4)}
STATIC, EXPERT = ("delay", "steps"), {"flat": ("steps",), "loop": ("steps",)}
TOLERANCE = 0.1


def run(key, delay: int = 1, lr: float = 1e-2, steps: int = 100):
    network, optimizer = nn.Sequential([nn.RNN(nn.GRUCell(16)), nn.Dense(1)]), optax.adam(lr)

    def loss(params, key):
        x = jax.random.normal(key, (16, 24, 1))
        return jnp.mean((network.apply(params, x) - jnp.roll(x, delay, 1))[:, 8:] ** 2)

    def step(state, key):
        updates, inner = optimizer.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], updates), inner), None

    params = network.init(key, jnp.zeros((1, 24, 1)))
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, steps))
    return {"y": loss(params, key)}
