"""Bandits: 3 rules × 6 exploration rates"""

import jax
import jax.numpy as jnp

GRID = {"rule": ["greedy", "ucb", "softmax"], "explore": [0.02, 0.05, 0.1, 0.2, 0.5, 1.0]}
SIZES = {"small": (GRID | {"pulls": [500]}, 20), "large": (GRID | {"pulls": [4000]}, 200)}
STATIC, EXPERT = ("rule", "pulls"), {"nested": ("rule", "pulls")}


def run(key, rule: str = "ucb", explore: float = 0.1, pulls: int = 500):
    means_key, key = jax.random.split(key)
    means = jax.random.normal(means_key, (10,))

    def pull(state, key):
        (totals, counts), keys = state, jax.random.split(key, 3)
        values = totals / counts
        if rule == "greedy":
            arm = jnp.where(
                jax.random.uniform(keys[0]) < explore, jax.random.randint(keys[1], (), 0, 10), values.argmax()
            )
        elif rule == "ucb":
            arm = jnp.argmax(values + 3 * explore * jnp.sqrt(jnp.log(counts.sum()) / counts))
        else:
            arm = jax.random.categorical(keys[0], values / explore)
        reward = means[arm] + jax.random.normal(keys[2])
        return (totals.at[arm].add(reward), counts.at[arm].add(1)), means.max() - means[arm]

    return {"y": jax.lax.scan(pull, (jnp.zeros(10), jnp.ones(10)), jax.random.split(key, pulls))[1].mean()}
