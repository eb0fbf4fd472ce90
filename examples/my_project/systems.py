"""Systems of your own, for the papers' studies."""

import jax.numpy as jnp
import numpy as np
from scipy.stats import ortho_group

from jaxsweep.studies.world_models import Matrices


def pendulum(s, e, system):
    """A drift for the GRU study: an overdamped pendulum, pushed by the environment."""
    return -system.alpha_s * jnp.sin(s) + system.gamma * e, -system.alpha_e * e


MIXING = np.random.default_rng(0).normal(size=(32, 8)) / 8**0.5


def sensors(z):
    """32 nonlinear readings of an 8-dimensional state. Each is monotonic, so the state can be recovered."""
    mixed = MIXING @ z
    return mixed + 0.5 * jnp.sin(1.5 * mixed)


def eight_dimensions():
    A, B, K = ortho_group.rvs(8, size=3, random_state=0)
    return Matrices(A=0.68 * A, B=0.15 * B[:, :4], K=K[:4], map=sensors)
