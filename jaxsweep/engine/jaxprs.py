"""Reading a traced program: its equations, the arrays that it closes over, and what it costs."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

_PRODUCTS = {"dot_general", "conv_general_dilated"}
_THICK = 16


def _inner(eqn: Any) -> Iterator[Any]:
    for parameter in eqn.params.values():
        for item in parameter if isinstance(parameter, tuple | list) else [parameter]:
            if hasattr(item, "eqns"):
                yield item


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Each equation at any depth, with the number of times that scans repeat it."""
    for eqn in jaxpr.eqns:
        yield eqn, repeats
        for inner in _inner(eqn):
            yield from equations(inner, repeats * eqn.params.get("length", 1))


def constants(closed: Any) -> Iterator[Any]:
    """The arrays that a program closes over, which JAX may keep out of the lowered text."""
    yield from getattr(closed, "consts", ())
    variables = [*getattr(closed, "jaxpr", closed).outvars]
    for eqn in closed.eqns:
        variables += eqn.invars
        for inner in _inner(eqn):
            yield from constants(inner)
    yield from (var.val for var in variables if isinstance(var, core.Literal) and np.ndim(var.val))


def precision(jaxpr: Any) -> str:
    """The float type that a program computes in, and any narrower one that it multiplies in."""
    products = [eqn for eqn, _ in equations(jaxpr) if eqn.primitive.name in _PRODUCTS]
    narrow = {str(eqn.invars[0].aval.dtype) for eqn in products} & {"bfloat16", "float16"}
    return str(jax.dtypes.canonicalize_dtype(float)) + "".join(f", with {t} products" for t in sorted(narrow))


class Cost(NamedTuple):
    """Rough sizes of a program.

    Attributes:
        largest: The bytes of the largest array that it makes.
        total: The bytes of all the arrays that it makes.
        multiplications: Those in its products of two matrices. Thin ones, which batching thickens, do not count.
    """

    operations: int
    largest: int
    total: int
    multiplications: int
    convolves: bool

    @classmethod
    def of(cls, jaxpr: Any) -> "Cost":
        found = list(equations(jaxpr))
        sizes = [(_bytes(var), repeats) for eqn, repeats in found for var in eqn.outvars]
        return cls(
            operations=max(1, sum(repeats for _, repeats in found)),
            largest=max([8, *(size for size, _ in sizes)]),
            total=max(8, sum(size * repeats for size, repeats in sizes)),
            multiplications=sum(_multiplications(eqn) * repeats for eqn, repeats in found),
            convolves=any(eqn.primitive is jax.lax.conv_general_dilated_p for eqn, _ in found),
        )


def _bytes(var: Any) -> int:
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0


def _multiplications(eqn: Any) -> int:
    if eqn.primitive is not jax.lax.dot_general_p:
        return 0
    (summed, _), (batched, _) = eqn.params["dimension_numbers"]
    left, right = (var.aval for var in eqn.invars)
    inner = math.prod(left.shape[axis] for axis in (*summed, *batched))
    return left.size * right.size // inner if min(left.size, right.size) >= _THICK * inner > 0 else 0
