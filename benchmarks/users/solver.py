"""Value iteration to a tolerance, whose length grows with the discount"""

import jax
import jax.numpy as jnp
import numpy as np

DISCOUNTS = (1 - np.geomspace(0.5, 0.001, 16)).tolist()
SIZES = {"small": ({"discount": DISCOUNTS}, 2), "large": ({"discount": DISCOUNTS}, 16)}
STATIC, EXPERT = (), {"loop": ()}


def run(key, discount: float = 0.9):
    moves_key, rewards_key = jax.random.split(key)
    moves = jax.nn.softmax(3 * jax.random.normal(moves_key, (4, 128, 128)))
    rewards = jax.random.uniform(rewards_key, (4, 128))

    def improve(state):
        values = ((1 - discount) * rewards + discount * moves @ state[0]).max(0)
        return values, jnp.abs(values - state[0]).max()

    values, _ = jax.lax.while_loop(lambda state: state[1] > 1e-3 * (1 - discount), improve, (jnp.zeros(128), 1.0))
    return {"y": values.mean()}
