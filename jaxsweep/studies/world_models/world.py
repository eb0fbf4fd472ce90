"""What a world offers, and the linear-Gaussian one z' = Az + Ba + ξ with its policy and its two margins."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsweep.errors import require
from jaxsweep.studies.closed_form import closed_form, floats

States = Float[Array, "*n d"]
Actions = Float[Array, "*n m"]
Dynamics = Float[Array, "d d"]
Control = Float[Array, "d m"]


class Simulation(Protocol):
    """A world whose states are known, so that a model can be scored against them."""

    @property
    def factors(self) -> tuple[str, ...]:
        """A name for each coordinate of the state."""

    @property
    def actions(self) -> int: ...

    @property
    def observe(self) -> Callable[[States], Array]: ...

    def mean(self, z: States, a: Actions) -> States: ...

    def sample(self, key: Array, count: int, z: States | None = None) -> tuple[States, Actions, States]:
        """Transitions (z, a, z') under the behaviour policy, from independent states unless they are given."""


def numbered(count: int) -> tuple[str, ...]:
    return tuple(f"z{index + 1}" for index in range(count))


def each_state(function: Callable[[Array], Array]) -> Callable[[States], Array]:
    """A function of one state, with a result of any shape, as a function of many."""

    def mapped(z: States) -> Array:
        values = jax.vmap(function)(jnp.reshape(z, (-1, z.shape[-1])))
        return values.reshape(*z.shape[:-1], *values.shape[1:])

    return mapped


class Policy(NamedTuple):
    """a = `feedback` z + N(0, `covariance`)."""

    feedback: Float[Array, "m d"]
    covariance: Float[Array, "m m"]


def exploring(K: Any, sigma: Any, covariance: Any = None) -> Policy:
    """Equation 15: a = √(1 − σ²) Kz + ση, where η is standard unless its `covariance` is given."""
    covariance = np.eye(len(K)) if covariance is None else covariance
    return Policy((1 - sigma**2) ** 0.5 * floats(K), sigma**2 * floats(covariance))


def _predictable(A: Any, B: Any, policy: Policy) -> Any:
    closed_loop = A + B @ policy.feedback
    return closed_loop @ closed_loop.T + B @ policy.covariance @ B.T


@closed_form
def predictable_covariance(A: Dynamics, B: Control, policy: Policy) -> Float[Array, "d d"]:
    """R = Cov(Az + Ba) for standard normal states (equation 2)."""
    return _predictable(A, B, policy)


@closed_form
def representation_margin(A: Dynamics, B: Control, policy: Policy) -> Array:
    """γ_rep = λ_min(R) − λ_max(R)². Above zero, every state beats every nonlinear feature in predictability.

    >>> round(float(representation_margin([[0.5]], [[0.5]], exploring([[1.0]], sigma=1.0))), 6)
    0.25
    """
    spectrum = jnp.linalg.eigvalsh(_predictable(A, B, policy))
    return spectrum[0] - spectrum[-1] ** 2


@closed_form
def transition_margin(policy: Policy) -> Array:
    """ρ_tr: the variance of the least excited action direction once the state is known (equation 3)."""
    return jnp.maximum(jnp.linalg.eigvalsh(policy.covariance)[0], 0)


def _normal(key: Array, count: int, covariance: Float[Array, "k k"]) -> Float[Array, "count k"]:
    """Draws through the symmetric root, which exists for a singular covariance and varies smoothly with it."""
    values, vectors = jnp.linalg.eigh(covariance)
    root = vectors * jnp.sqrt(jnp.maximum(values, 0)) @ vectors.T
    return jax.random.normal(key, (count, len(root))) @ root


@dataclasses.dataclass(frozen=True)
class World:
    """The noise has covariance I − R, which keeps the states standard normal. `observe` is the map g."""

    A: Dynamics
    B: Control
    policy: Policy
    observe: Callable[[States], Array]
    names: tuple[str, ...] = ()

    @property
    def factors(self) -> tuple[str, ...]:
        return self.names or numbered(len(self.A))

    @property
    def actions(self) -> int:
        return self.B.shape[1]

    def check(self, cause: str) -> None:
        """Refuses a world that cannot be stationary. `cause` names the values that made it."""
        largest = np.linalg.eigvalsh(_predictable(self.A, self.B, self.policy))[-1]
        require(
            largest <= 1 + 1e-9,
            f"With {cause}, the noise covariance I − R is not positive semi-definite: "
            f"the largest eigenvalue of R is {largest:.4g}, and must be at most 1.",
        )

    def mean(self, z: States, a: Actions) -> States:
        return z @ self.A.T + a @ self.B.T

    def sample(self, key: Array, count: int, z: States | None = None) -> tuple[States, Actions, States]:
        keys, identity = jax.random.split(key, 3), jnp.eye(len(self.A))
        z = jax.random.normal(keys[0], (count, len(self.A))) if z is None else z
        a = z @ self.policy.feedback.T + _normal(keys[1], count, self.policy.covariance)
        noise = _normal(keys[2], count, identity - _predictable(self.A, self.B, self.policy))
        return z, a, self.mean(z, a) + noise
