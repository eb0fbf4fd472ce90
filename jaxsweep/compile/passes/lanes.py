"""Keeping the runs in a `vmap`, its lanes, from affecting each other.

Under `vmap`, a lane also executes the branches that it did not take, and the turns of a loop that it has left. A
loop in there may never end, and a callback may raise. Some random generators draw all lanes from the first one's
key, and a `custom_vmap` rule is other code than the run's own. `independent` ends all of these.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep import unstable
from jaxsweep.compile import jaxprs
from jaxsweep.compile.rewriting import Rule

_DRAWS = {"random_bits", "random_fold_in", "random_gamma", "random_seed", "random_split"}
_STEERING = (jax.lax.cond_p, jax.lax.while_p)
Active = jax.Array | None  # Whether this lane really gets here, or None where all do.


def batches_wrongly(eqn: Any) -> bool:
    """Whether `vmap` would not give each lane what this equation gives alone."""
    name = eqn.primitive.name
    if name in _DRAWS:
        types = {str(var.aval.dtype) for var in (*eqn.invars, *eqn.outvars)}
        return any(text.startswith("key<") and text != "key<fry>" for text in types)
    if name in ("pure_callback", "ffi_call", "buffer_callback"):
        return eqn.params.get("vmap_method") is None
    return name in ("rng_bit_generator", "custom_vmap_call", "io_callback") or jaxprs.only_logs(eqn)


def must_be_reached(eqn: Any) -> bool:
    return eqn.primitive is jax.lax.while_p or jaxprs.calls_out(eqn)


def _rule(active: Active) -> Rule:
    def applies(eqn: Any) -> bool:
        if jaxprs.can_rebuild(eqn) and eqn.primitive not in _STEERING:
            return False  # The rewriter looks inside.
        steered = active is not None or eqn.primitive in _STEERING
        inside = [each for each, _ in jaxprs.equations([eqn])][1:]
        is_open = active is not None and must_be_reached(eqn)
        return is_open or any(map(batches_wrongly, [eqn, *inside])) or (steered and any(map(must_be_reached, inside)))

    return Rule(applies, lambda eqn, values, around: _apply(active, eqn, values))


def _evaluate(closed: Any, active: Active, *arguments: Any) -> list[Any]:
    return _rule(active).replayed(closed, *arguments)


independent = _rule(None)


def _both(active: Active, condition: jax.Array) -> jax.Array:
    return condition if active is None else active & condition


def _apply(active: Active, eqn: Any, values: Sequence[Any]) -> Sequence[Any]:
    if not jaxprs.can_rebuild(eqn):
        return _lane_by_lane(active, eqn, values)
    if eqn.primitive is jax.lax.cond_p:
        index, *operands = values
        branches = [
            functools.partial(_evaluate, branch, _both(active, index == number))
            for number, branch in enumerate(eqn.params["branches"])
        ]
        return jax.lax.switch(index, branches, *operands)
    return _while(active, eqn, values)


def _while(active: Active, eqn: Any, values: Sequence[Any]) -> list[Any]:
    tested, used, first = jaxprs.while_parts(eqn, values)

    def goes_on(active: Active, carry: list[Any]) -> jax.Array:
        return _both(active, _evaluate(eqn.params["cond_jaxpr"], active, *tested, *carry)[0])

    def turn(state: tuple[jax.Array, list[Any]]) -> tuple[jax.Array, list[Any]]:
        going, carry = state
        carry = _evaluate(eqn.params["body_jaxpr"], going, *used, *carry)
        return goes_on(going, carry), carry

    return jax.lax.while_loop(lambda state: state[0], turn, (goes_on(active, first), first))[1]


def _lane_by_lane(active: Active, eqn: Any, values: Sequence[Any]) -> Sequence[Any]:
    def skipped() -> list[Any]:
        return [jnp.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars]

    @jax.custom_batching.sequential_vmap
    def alone(active: Active, values: Sequence[Any]) -> Sequence[Any]:
        compute = functools.partial(unstable.bind, eqn, values)
        return compute() if active is None else jax.lax.cond(active, compute, skipped)

    return alone(active, values)
