"""BlackJAX: NUTS on a logistic regression, at 8 step sizes"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.users import datasets

GRID = {"step_size": np.geomspace(0.003, 0.1, 8).tolist()}
SIZES = {"small": (GRID | {"draws": [100]}, 2), "large": (GRID | {"draws": [500]}, 4)}
STATIC, EXPERT = ("draws",), {"loop": ("draws",)}


def load():
    return datasets.classes(rows=500, features=16, count=2)


def run(key, data, step_size: float = 0.01, draws: int = 100):
    def density(w):
        return jax.nn.log_sigmoid((2 * data["y"] - 1) * (data["x"] @ w)).sum() - w @ w / 2

    sampler = blackjax.nuts(density, step_size, jnp.ones(16))

    def step(state, key):
        state, _ = sampler.step(key, state)
        return state, state.logdensity

    _, densities = jax.lax.scan(step, sampler.init(jnp.zeros(16)), jax.random.split(key, draws))
    return {"y": densities[draws // 2 :].mean()}
