"""Rows of what a rolled loop has stacked. Gathering them again, as `jnp.array(losses)` does, is then one slice."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

GATHERING = {"broadcast_in_dim", "concatenate", "convert_element_type", "reshape", "squeeze", "stack"}


class Piece(NamedTuple):
    """The rows from `start` to `stop` of a stack, in another `shape`."""

    stack: Any
    start: int
    stop: int
    shape: tuple[int, ...]

    def array(self) -> jax.Array:
        return jax.lax.slice_in_dim(self.stack, self.start, self.stop).reshape(self.shape)


def joined(parts: Sequence[Any], shape: tuple[int, ...]) -> Piece | None:
    """Pieces that follow each other as one."""
    if not (parts and all(isinstance(part, Piece) for part in parts)):
        return None
    follow = all(one.stack is other.stack and one.stop == other.start for one, other in itertools.pairwise(parts))
    return Piece(parts[0].stack, parts[0].start, parts[-1].stop, shape) if follow else None


def gathered(eqn: Any, operands: Sequence[Any]) -> Piece | None:
    """The result of an equation that leaves the numbers of some pieces as they are, and in their order."""
    if eqn.primitive.name not in GATHERING:
        return None
    result, params = eqn.outvars[0].aval, eqn.params
    same_numbers = result.size == sum(var.aval.size for var in eqn.invars) and result.dtype == eqn.invars[0].aval.dtype
    reorders = (
        params.get("dimension") or params.get("axis") or (eqn.primitive is jax.lax.reshape_p and params["dimensions"])
    )
    return joined(operands, result.shape) if same_numbers and not reorders else None
