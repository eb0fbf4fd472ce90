"""A stationary linear-Gaussian process x' = Ax + N(0, Q), split into system and environment."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsweep.errors import require
from jaxsweep.studies.closed_form import closed_form, floats, in_run

Split = int | Sequence[int]
Matrix = Float[Array, "n n"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Process:
    A: Matrix
    Q: Matrix
    covariance: Matrix
    system: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def environment(self) -> tuple[int, ...]:
        return tuple(index for index in range(len(self.A)) if index not in self.system)

    @property
    def lagged(self) -> Matrix:
        """AΣ + ΣAᵀ, whose quadratic form is twice the covariance of y and y'."""
        product = self.A @ self.covariance
        return product + product.T


def _system(split: Split) -> tuple[int, ...]:
    return tuple(range(split) if isinstance(split, int | np.integer) else split)


def check(A: Any, Q: Any, split: Split) -> None:
    A, Q, system = np.asarray(A, float), np.asarray(Q, float), _system(split)
    square = A.ndim == 2 and A.shape == A.T.shape == Q.shape
    require(square, f"A and Q must be square and of one size, not {A.shape} and {Q.shape}.")
    require(np.isfinite(A).all() and np.isfinite(Q).all(), "A and Q must be finite.")
    radius = np.abs(np.linalg.eigvals(A)).max()
    require(radius < 1, f"A is unstable: its spectral radius is {radius:.4g}, and must be under 1.")
    require(
        np.allclose(Q, Q.T, atol=0) and np.linalg.eigvalsh(Q)[0] > 0,
        "Q must be symmetric and positive definite.",
    )
    valid = set(system) < set(range(len(A))) and 0 < len(system) == len(set(system))
    require(valid, f"split must count or list some, but not all, of the {len(A)} coordinates, not {split!r}.")


@closed_form
def stationary_covariance(A: Matrix, Q: Matrix) -> Matrix:
    """Solves Σ = AΣAᵀ + Q (S4), doubling the number of terms of Σₖ AᵏQAᵏᵀ each time. NaN if A is unstable."""

    def unfinished(carry: tuple[Array, Matrix, Matrix]) -> Array:
        return (carry[0] < 64) & (jnp.abs(carry[1]).max() > jnp.finfo(A.dtype).eps)

    def double(carry: tuple[Array, Matrix, Matrix]) -> tuple[Array, Matrix, Matrix]:
        count, power, total = carry
        return count + 1, power @ power, total + power @ total @ power.T

    _, power, total = jax.lax.while_loop(unfinished, double, (jnp.int32(0), A, Q))
    return jnp.where(jnp.abs(power).max() < 1e-3, (total + total.T) / 2, jnp.nan)


def stationary_process(A: Any, Q: Any, split: Split = 1) -> Process:
    """The process whose system is the first `split` coordinates, or those that `split` lists.

    >>> stationary_process([[0.05, -0.9], [0, 0.98]], [[0.05, 0], [0, 0.1]]).covariance.round(3).tolist()
    [[2.312, -2.342], [-2.342, 2.525]]
    """
    if not in_run():
        check(A, Q, split)
    A, Q = floats(A), floats(Q)
    return Process(A, Q, stationary_covariance(A, Q), _system(split))
