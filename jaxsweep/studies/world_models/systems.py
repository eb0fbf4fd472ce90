"""Worlds as groups of fields. Any dataclass with `world` and `own_key` methods can stand in for these."""

import dataclasses
from collections.abc import Callable
from typing import Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep.errors import require
from jaxsweep.studies import checks
from jaxsweep.studies.closed_form import floats
from jaxsweep.studies.world_models.maps import MAPS, identity, pixels
from jaxsweep.studies.world_models.world import Actions, Simulation, States, World, each_state, exploring, numbered

MapName = jaxsweep.Batched[Literal["spiral", "parabolic", "sinusoidal", "wave"]]


class ControlledSystem(Protocol):
    def world(self) -> Simulation: ...

    def own_key(self, key: Array) -> Array:
        """The key for this system's data and first weights. Systems that return the same one are paired."""


def rotation(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def named_map(chosen: str) -> Callable[[States], Array]:
    return each_state(lambda z: jaxsweep.select(chosen, {name: function(z) for name, function in MAPS.items()}))


def check_sigma(sigma: float) -> None:
    require(0 <= sigma <= 1, f"system.sigma={sigma} must lie between 0 and 1.")


@dataclasses.dataclass(frozen=True)
class Rotations:
    """The paper's family (equations 14 and 15). At σ = 1, R has the eigenvalues 0.6 and `q`."""

    q: float = 0.5
    sigma: float = 1.0
    map: MapName = "spiral"

    def check(self) -> None:
        checks.not_negative("system", self, "q")
        check_sigma(self.sigma)
        self.world().check(f"system.q={self.q} and system.sigma={self.sigma}")

    def world(self) -> World:
        scales = floats([0.3**0.5, (self.q / 2) ** 0.5])
        A, B = (scales * rotation(30) @ rotation(degrees).T for degrees in (20, -20))
        return World(A, B, exploring(rotation(45), self.sigma), named_map(self.map))

    def own_key(self, key: Array) -> Array:
        """Each map draws anew, as in the paper. Values of q and σ share their draws."""
        return jax.random.fold_in(key, jaxsweep.select(self.map, {name: i for i, name in enumerate(MAPS)}))


@dataclasses.dataclass(frozen=True)
class Matrices:
    """Any (A, B) under the policy a = √(1 − σ²) Kz + σ N(0, `exploration`), seen through any `map` of one state."""

    A: Float[Array, "d d"]
    B: Float[Array, "d m"]
    K: Float[Array, "m d"]
    sigma: float = 1.0
    exploration: Float[Array, "m m"] | None = None
    map: Callable[[Array], Array] = identity

    def check(self) -> None:
        (d, m), given = self.B.shape, {"A": self.A, "B": self.B, "K": self.K, "exploration": self.exploration}
        for (name, matrix), shape in zip(given.items(), [(d, d), (d, m), (m, d), (m, m)], strict=True):
            valid = matrix is None or (matrix.shape == shape and np.isfinite(matrix).all())
            require(valid, f"system.{name} must be a finite {shape[0]} × {shape[1]} matrix, as B is {d} × {m}.")
        if (noise := self.exploration) is not None:
            valid = np.allclose(noise, noise.T) and np.linalg.eigvalsh(noise)[0] > -1e-9
            require(valid, "system.exploration must be symmetric and positive semi-definite.")
        check_sigma(self.sigma)
        self.world().check(f"system.sigma={self.sigma} and these system.A, system.B and system.K")

    def world(self) -> World:
        policy = exploring(self.K, self.sigma, self.exploration)
        return World(self.A, self.B, policy, each_state(self.map))

    def own_key(self, key: Array) -> Array:
        return key


def pendulum(z: Float[Array, "2"], a: Float[Array, "1"]) -> Float[Array, "2"]:
    """A damped pendulum's angle and speed, under a torque."""
    angle, speed = z
    next_speed = 0.8 * speed - 0.4 * jnp.sin(angle) + 0.4 * a[0]
    return jnp.stack([0.9 * angle + 0.4 * next_speed, next_speed])


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """With a variance of one."""
    return jax.random.uniform(key, shape, minval=-(3**0.5), maxval=3**0.5)


def brake(z: Float[Array, " d"]) -> Float[Array, "1"]:
    return -z[-1:]


@dataclasses.dataclass(frozen=True)
class Nonlinear:
    """z' = `dynamics`(z, a) + `noise` ξ under a = √(1 − σ²) `policy`(z) + ση, where ξ and η are standard normal.

    `states` draws the first states from a key and a shape. The other functions take one state.
    """

    dynamics: Callable[[Array, Array], Array] = pendulum
    policy: Callable[[Array], Array] = brake
    states: Callable[[Array, tuple[int, ...]], Array] = uniform
    map: Callable[[Array], Array] = identity
    dimensions: int = 2
    sigma: float = 1.0
    noise: float = 0.3

    def check(self) -> None:
        checks.positive("system", self, "dimensions")
        checks.not_negative("system", self, "noise")
        is_planar = self.dynamics is pendulum or self.map is pixels
        require(self.dimensions == 2 or not is_planar, "The pendulum and `pixels` need system.dimensions=2.")
        check_sigma(self.sigma)

    def world(self) -> Simulation:
        return self

    def own_key(self, key: Array) -> Array:
        return key

    @property
    def factors(self) -> tuple[str, ...]:
        return numbered(self.dimensions)

    @property
    def actions(self) -> int:
        return len(jax.eval_shape(self.policy, np.zeros(self.dimensions)))

    @property
    def observe(self) -> Callable[[States], Array]:
        return each_state(self.map)

    def mean(self, z: States, a: Actions) -> States:
        return jnp.vectorize(self.dynamics, signature="(d),(m)->(d)")(z, a)

    def sample(self, key: Array, count: int, z: States | None = None) -> tuple[States, Actions, States]:
        keys = jax.random.split(key, 3)
        z = self.states(keys[0], (count, self.dimensions)) if z is None else z
        usual = jax.vmap(self.policy)(z)
        a = (1 - self.sigma**2) ** 0.5 * usual + self.sigma * jax.random.normal(keys[1], usual.shape)
        return z, a, self.mean(z, a) + self.noise * jax.random.normal(keys[2], z.shape)
