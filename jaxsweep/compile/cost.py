"""Rough sizes of a program, from which its layout and the compiler's effort are chosen."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jaxsweep.compile import jaxprs
from jaxsweep.platforms import Platform

_THICK = 16  # A product with fewer rows or columns than this gains from being batched.
_OPERATION_BYTES = 64  # An operation takes as long as making so many bytes, however small it is.


class Cost(NamedTuple):
    """Attributes:
    largest: The bytes of the largest array that it makes.
    total: The bytes of all the arrays that it makes.
    multiplications: Those in its thick products and its convolutions.
    open_ended: It has a loop whose length is not known, and which counts as one turn.
    calls_out: It gets values from outside JAX, which may take any time.
    """

    operations: int
    largest: int
    total: int
    multiplications: int
    convolves: bool = False
    open_ended: bool = False
    calls_out: bool = False

    @classmethod
    def of(cls, eqns: Sequence[Any]) -> "Cost":
        found = list(jaxprs.equations(eqns))
        sizes = [(size, repeats) for eqn, repeats in found for size in made(eqn)]
        return cls(
            operations=max(1, sum(repeats for _, repeats in found)),
            largest=max([8, *(size for size, _ in sizes)]),
            total=max(8, sum(size * repeats for size, repeats in sizes)),
            multiplications=sum(_multiplications(eqn) * repeats for eqn, repeats in found),
            convolves=any(eqn.primitive is jax.lax.conv_general_dilated_p for eqn, _ in found),
            open_ended=any(eqn.primitive is jax.lax.while_p for eqn, _ in found),
            calls_out=any(jaxprs.is_opaque(eqn) for eqn, _ in found),
        )

    @property
    def is_bounded(self) -> bool:
        """Whether its time can be guessed at all."""
        return not (self.open_ended or self.calls_out)

    @property
    def work(self) -> float:
        """One number to compare two parts of a program by."""
        return self.total + _OPERATION_BYTES * self.operations + self.multiplications / 4

    def seconds(self, platform: Platform, lanes: float = 1) -> float:
        """A guess for so many lanes on one device."""
        each = self.total / platform.bytes_per_second + self.multiplications / platform.multiplications_per_second
        return lanes * each + self.operations * _OPERATION_BYTES / platform.bytes_per_second


def made(eqn: Any) -> list[int]:
    """The bytes of each array that an equation writes. An update in a loop writes only its own part."""
    updates = eqn.primitive is jax.lax.dynamic_update_slice_p
    return list(map(jaxprs.size, eqn.invars[1:2] if updates else eqn.outvars))


def _multiplications(eqn: Any) -> int:
    if eqn.primitive is jax.lax.conv_general_dilated_p:
        kernel = eqn.invars[1].aval
        return (
            eqn.outvars[0].aval.size * kernel.size // max(1, kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]])
        )
    if eqn.primitive is not jax.lax.dot_general_p:
        return 0
    (summed, _), (batched, _) = eqn.params["dimension_numbers"]
    left, right = (var.aval for var in eqn.invars)
    inner = math.prod(left.shape[axis] for axis in (*summed, *batched))
    return left.size * right.size // inner if min(left.size, right.size) >= _THICK * inner > 0 else 0
