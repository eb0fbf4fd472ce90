"""What the lanes of a device have in common, and where they part ways.

An input that is the same in all lanes stays out of the `vmap`, and so does all that follows from such inputs alone: a
seed's minibatches, or a step counter and the `cond` on it. That work is then done once, not once for each lane.
"""

import collections
import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import jax

from jaxsweep.compile import flow, jaxprs
from jaxsweep.compile.program import Program
from jaxsweep.describe.groups import Inputs

SEED = "seed"
_MOSTLY = 0.5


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
        largest: The bytes of the largest array that each lane has for itself, apart from rare ones.
    """

    varying: float = 1.0
    steered: float = 0.0
    guarded: float = 0.0
    largest: int | None = None

    @property
    def parts_ways(self) -> bool:
        return self.steered > _MOSTLY


_MANY_OPERATIONS = 100
_DRAWING = 16  # Drawing a number takes so many times the work of another operation.
_TURNS = 32  # What a loop of unknown length is taken to make.
_RARE = 0.15  # The largest arrays are rare while they are this share of all bytes.


def divergence(program: Program, uniform: Collection[str]) -> Divergence:
    marked: set[int] = set()
    noting = dataclasses.replace(flow.DEPENDENCE, note=lambda eqn: marked.add(id(eqn)))
    marks = jax.tree.leaves(varying_arguments(program, uniform))
    closed = program.hot.traced.jaxpr
    noting.outputs(closed, [*marks, False][: len(closed.in_avals)])

    total, own = 1, collections.Counter({8: 0})  # The bytes that each lane makes, by the size of the array.
    loops = branches = guarded = 0
    for eqn, repeats in jaxprs.equations(closed.jaxpr):
        inner = list(jaxprs.inner(eqn))
        times = repeats * _DRAWING if eqn.primitive.name == "random_bits" else repeats
        for size in () if inner else map(jaxprs.size, eqn.outvars):
            total += times * size
            own[size] += times * size if id(eqn) in marked else 0
        if id(eqn) in marked and eqn.primitive in (jax.lax.cond_p, jax.lax.while_p):
            costs = list(map(jaxprs.Cost.of, inner))
            work = repeats * sum(cost.total for cost in costs)
            if eqn.primitive is jax.lax.while_p:
                loops += work
            else:
                branches += work
                guarded += work if sum(cost.operations for cost in costs) > _MANY_OPERATIONS else 0
    steered = (branches + _TURNS * loops) / (total + (_TURNS - 1) * loops)
    return Divergence(own.total() / total, min(1.0, steered), min(1.0, guarded / total), _usual_largest(own))


def _usual_largest(made: collections.Counter[int]) -> int:
    skipped = 0
    for size in sorted(made, reverse=True):
        skipped += made[size]
        if skipped > _RARE * made.total():
            return size
    return 8
