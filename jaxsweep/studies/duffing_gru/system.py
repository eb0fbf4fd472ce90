"""Equations S18 and S19: a system s, driven by an Ornstein–Uhlenbeck environment e."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep.errors import require
from jaxsweep.studies import checks

Trajectories = Float[Array, "time 2 trajectories"]


def duffing_drift(s: Array, e: Array, system: "Duffing") -> tuple[Array, Array]:
    """(ds/dt, de/dt). Any function of this form can be `system.drift`."""
    return -system.alpha_s * s - system.beta_s * s**3 + system.gamma * e, -system.alpha_e * e


@dataclasses.dataclass(frozen=True)
class Duffing:
    """Attributes:
    noise: Whether a step's noise is multiplied by Δt, as the paper writes, or by √Δt.
    start: The standard deviation of the first state. There is no burn-in.
    escape: A trajectory that goes this far from the origin has blown up.
    alpha_e_shift: The factor on `alpha_e` out of distribution, as `sigma_e_shift` is on `sigma_e`.
    """

    alpha_e: float = 0.1
    gamma: float = 1.0
    alpha_s: float = 0.5
    beta_s: float = 1.0
    sigma_s: float = 0.3
    sigma_e: float = 0.2
    dt: float = 0.05
    noise: Literal["dt", "sqrt_dt"] = "dt"
    start: float = 0.5
    escape: float = 1e3
    alpha_e_shift: float = 3.0
    sigma_e_shift: float = 2.0
    drift: Callable[..., tuple[Array, Array]] = duffing_drift

    def check(self) -> None:
        checks.positive("system", self, "sigma_s", "sigma_e", "dt", "escape", "alpha_e_shift", "sigma_e_shift")
        checks.not_negative("system", self, "start")
        require(math.isfinite(self.gamma), "system.gamma must be finite.")
        if self.drift is duffing_drift:
            require(
                0 < self.alpha_e * self.dt * max(1, self.alpha_e_shift) < 2,
                f"system.alpha_e={self.alpha_e} is unstable: alpha_e × dt must lie between 0 and 2, also when shifted.",
            )

    def shifted(self) -> "Duffing":
        return dataclasses.replace(
            self, alpha_e=self.alpha_e * self.alpha_e_shift, sigma_e=self.sigma_e * self.sigma_e_shift
        )

    def noise_scale(self) -> Float[Array, "2"]:
        """The standard deviation of one step's noise: the error that even the true dynamics make."""
        return jnp.array([self.sigma_s, self.sigma_e]) * (self.dt if self.noise == "dt" else jnp.sqrt(self.dt))

    def simulate(self, key: Array, length: int, count: int) -> Trajectories:
        """Explicit Euler. A trajectory is NaN from the step at which it escapes."""
        draws = jax.random.normal(key, (length, 2, count))

        def step(x: Array, draw: Array) -> tuple[Array, Array]:
            x = x + self.dt * jnp.stack(self.drift(x[0], x[1], self)) + self.noise_scale()[:, None] * draw
            x = jnp.where(jnp.abs(x) < self.escape, x, jnp.nan)
            return x, x

        first = self.start * draws[0]
        return jnp.concatenate([first[None], jax.lax.scan(step, first, draws[1:])[1]])
