"""Keeping batched linear algebra from hanging a CPU.

jaxlib spreads a large batch of LAPACK calls over XLA's threads, and waits for them on one of those
threads. When as many batches as threads do so at once, none is left to do the work.
"""

import math
from collections.abc import Iterable
from typing import Any

_PRIMITIVES = {
    "cholesky",
    "eig",
    "eigh",
    "geqp3",
    "geqrf",
    "hessenberg",
    "householder_product",
    "lu",
    "ormqr",
}
_PRIMITIVES |= {"qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"}
# jaxlib spreads a batch from 200,000 operations up, and counts at most about 25 mn² for an m × n matrix.
_SPREAD_FROM = 200_000 // 25
ANY_WIDTH = 2**31


def safe_lanes(equations: Iterable[Any]) -> int:
    """How many runs can be batched before jaxlib spreads a call. Zero if it would for one run alone."""
    lanes = ANY_WIDTH
    for equation in equations:
        if equation.primitive.name in _PRIMITIVES:
            shapes = [var.aval.shape for var in equation.invars if var.aval.ndim >= 2]
            cost = max([1, *(math.prod(shape) for shape in shapes)]) * min(shapes[0][-2:])
            lanes = min(lanes, max(_SPREAD_FROM // max(1, cost), math.prod(shapes[0][:-2]) == 1))
    return int(lanes)
