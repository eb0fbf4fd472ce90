"""Cutting a function at its main loop, which gives it a task's first state, step and evaluation.

What the loop scans over is made again from the run's inputs, so it is no part of the state. What it stacks is.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep.compile import jaxprs
from jaxsweep.compile.cost import Cost
from jaxsweep.compile.recording import Recording, with_methods
from jaxsweep.compile.rewriting import Rule
from jaxsweep.describe.groups import Inputs


def main_loop(closed: Any) -> list[Any]:
    """The calls that lead to the `scan` which does most of a program's work, and that `scan`. Empty without one."""
    jaxpr, path = jaxprs.opened(closed), []
    half = Cost.of(jaxpr.eqns).work / 2
    while eqn := next((eqn for eqn in jaxpr.eqns if any(jaxprs.inner(eqn)) and Cost.of([eqn]).work > half), None):
        path.append(eqn)
        if eqn.primitive is jax.lax.scan_p:
            holds_arrays = all(jaxprs.size(var) or not var.aval.size for var in eqn.outvars)
            return path if eqn.params["length"] > 1 and eqn.outvars and holds_arrays else []
        if (jaxpr := jaxprs.opened(jaxprs.called(eqn))) is None:
            break
    return []


def cut(recording: Recording, shared: Any) -> Recording:
    """Its `evaluate` takes the number of steps so far, and acts as if the last of them had been repeated to the end."""
    calls = set(map(id, main_loop(recording.setup)[:-1]))
    inlining: Rule = Rule(
        lambda eqn: id(eqn) in calls, lambda eqn, values, _: inlining.replayed(jaxprs.called(eqn), *values)
    )
    flat = inlining(recording.setup)
    jaxpr, (loop,) = flat.jaxpr, main_loop(flat)
    place, length = next(at for at, eqn in enumerate(jaxpr.eqns) if eqn is loop), loop.params["length"]

    def stages(inputs: Inputs, given: Any) -> tuple[list[Any], dict[str, Callable[..., Any]]]:
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*flat.consts, *jax.tree.leaves((inputs, given))], strict=True)
        )
        used, first, scanned = jaxprs.scan_parts(loop, jaxprs.computed(jaxpr.eqns[:place], known, loop.invars))
        carried, turn = (
            len(first),
            (lambda index: length - 1 - index) if loop.params["reverse"] else lambda index: index,
        )

        def step(index: jax.Array, state: Sequence[Any]) -> list[Any]:
            sliced = [jax.lax.dynamic_index_in_dim(each, turn(index), **_IN_RANGE, keepdims=False) for each in scanned]
            outputs = jaxprs.evaluate(loop.params["jaxpr"], [*used, *state[:carried], *sliced])
            rows = zip(state[carried:], outputs[carried:], strict=True)
            stacks = [jax.lax.dynamic_update_index_in_dim(*each, turn(index), 0, **_IN_RANGE) for each in rows]
            return [*outputs[:carried], *stacks]

        def evaluate(steps: jax.Array, state: Sequence[Any]) -> list[Any]:
            rows = turn(jnp.minimum(turn(jnp.arange(length)), steps - 1))
            outputs = [*state[:carried], *(stack[rows] for stack in state[carried:])]
            after = known | dict(zip(loop.outvars, outputs, strict=True))
            return jaxprs.computed(jaxpr.eqns[place + 1 :], after, jaxpr.outvars)

        empty = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in loop.outvars[carried:]]
        return [*first, *empty], {"step": step, "evaluate": evaluate}

    return with_methods(recording, stages, recording.inputs, shared)


_IN_RANGE = {"allow_negative_indices": False}
