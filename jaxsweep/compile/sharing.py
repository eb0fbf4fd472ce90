"""What the lanes of a device have in common, and where they part ways.

An input that is the same in all lanes stays out of the `vmap`, and so does all that follows from such inputs alone: a
seed's minibatches, or a step counter and the `cond` on it. That work is then done once, not once for each lane.
"""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import jax

from jaxsweep.compile import flow, jaxprs
from jaxsweep.compile.program import Program
from jaxsweep.describe.groups import Inputs

SEED = "seed"


def varying_arguments(program: Program, uniform: Collection[str]) -> tuple[Any, ...]:
    """For each leaf of the stages' inputs, shared data, own arrays and carry: whether it differs between lanes."""
    inputs = Inputs(SEED not in uniform, {name: name not in uniform for name in program.inputs.values})
    shared = jax.tree.map(lambda leaf: False, program.shared)
    if len(program.stages) == 1:
        return inputs, shared, [], []
    start, advance, _ = program.stages
    given = jax.tree.leaves((inputs, shared))
    own, carry = jax.tree.unflatten(
        jax.tree.structure(start.traced.out_info), flow.DEPENDENCE.outputs(start.traced.jaxpr, given)
    )
    return inputs, shared, own, flow.DEPENDENCE.repeated(advance.traced.jaxpr, [*given, *own], carry, [False])


class Divergence(NamedTuple):
    """Shares of the hot stage's work.

    Attributes:
        varying: That which each lane must do for itself.
        steered: That inside a loop or a `cond` whose course differs between lanes. Each lane then does all of it.
        guarded: That inside such a `cond` alone, if it holds many operations.
        largest: The bytes of the largest array that each lane has for itself.
    """

    varying: float = 1.0
    steered: float = 0.0
    guarded: float = 0.0
    largest: int | None = None


_MANY_OPERATIONS = 100


def divergence(program: Program, uniform: Collection[str]) -> Divergence:
    marked: set[int] = set()
    noting = dataclasses.replace(flow.DEPENDENCE, note=lambda eqn: marked.add(id(eqn)))
    marks = jax.tree.leaves(varying_arguments(program, uniform))
    closed = program.hot.traced.jaxpr
    noting.outputs(closed, [*marks, False][: len(closed.in_avals)])

    total, varying, largest, parted = 0, 0, 8, {jax.lax.cond_p: 0, jax.lax.while_p: 0}
    guarded = 0
    for eqn, repeats in jaxprs.equations(closed.jaxpr):
        inner = list(jaxprs.inner(eqn))
        if not inner:
            sizes = list(map(jaxprs.size, eqn.outvars))
            total += repeats * sum(sizes)
            if id(eqn) in marked:
                varying, largest = varying + repeats * sum(sizes), max([largest, *sizes])
        elif id(eqn) in marked and eqn.primitive in parted:
            costs = [jaxprs.Cost.of(each) for each in inner]
            work = repeats * sum(cost.total for cost in costs)
            parted[eqn.primitive] += work
            if eqn.primitive is jax.lax.cond_p and sum(cost.operations for cost in costs) > _MANY_OPERATIONS:
                guarded += work
    total = max(1, total)
    # A loop of unknown length counts as one turn, and may well be all of the work.
    steered = 1.0 if parted[jax.lax.while_p] else min(1.0, parted[jax.lax.cond_p] / total)
    return Divergence(varying / total, steered, min(1.0, guarded / total), largest)
