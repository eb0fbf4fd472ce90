"""`x.T @ y`, the gradient of a dense layer's weights, which XLA gives to a slower kernel than `x @ y`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep.compile.rewriting import Rule

# A product of narrower or longer operands, or a batch of them, does not repay a transpose.
_WIDE, _LONGEST = 32, 4096


def _applies(eqn: Any) -> bool:
    if eqn.primitive is not jax.lax.dot_general_p:
        return False
    left, right = (var.aval.shape for var in eqn.invars)
    rows = tuple(range(len(left) - 1))
    over_rows = len(right) == len(left) > 1 and eqn.params["dimension_numbers"] == ((rows, rows), ((), ()))
    return over_rows and max(left[-1], right[-1]) >= _WIDE and math.prod(left[:-1]) <= _LONGEST


def _faster(eqn: Any, operands: Sequence[Any], around: Any) -> list[jax.Array]:
    """Transposes one operand in memory."""
    (left, right), params = map(jnp.asarray, operands), eqn.params
    transposed = any(each.primitive is jax.lax.transpose_p and each.invars[0] is eqn.outvars[0] for each in around.eqns)
    rows, columns = left.shape[-1], right.shape[-1]
    # A thin operand is the cheap one to transpose. Of two wide ones, take that which leaves the result in place.
    swap = columns < rows if min(rows, columns) < _WIDE else transposed
    first, second = (jax.lax.collapse(operand, 0, -1) for operand in ((right, left) if swap else (left, right)))
    plain = params | {"dimension_numbers": (((1,), (0,)), ((), ()))}
    # The barriers keep XLA from folding the transposes back into the product.
    product = jax.lax.dot_general_p.bind(jax.lax.optimization_barrier(first.T), second, **plain)
    product = jax.lax.optimization_barrier(product)
    return [product.T if swap else product]


RULE = Rule(_applies, _faster)
