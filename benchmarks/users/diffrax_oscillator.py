"""diffrax: Van der Pol's oscillator with adaptive steps, as it grows stiff"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

SIZES = {
    "small": ({"damping": np.geomspace(0.1, 100, 16).tolist()}, 4),
    "large": ({"damping": np.geomspace(0.1, 100, 256).tolist()}, 32),
}
STATIC, EXPERT = (), {"loop": ()}


def run(key, damping: float = 1.0):
    term = diffrax.ODETerm(lambda t, y, _: jnp.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]]))
    options = {"stepsize_controller": diffrax.PIDController(1e-5, 1e-5), "max_steps": 100_000}
    solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 50, 0.01, jax.random.normal(key, (2,)), **options)
    return {"y": jnp.abs(solution.ys[0, 0])}
