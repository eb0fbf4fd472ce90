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
from jaxsweep.compile.cost import Cost, made
from jaxsweep.compile.program import Program
from jaxsweep.describe.groups import Inputs

SEED = "seed"
_STEERING = (jax.lax.cond_p, jax.lax.while_p)
_MOSTLY = 0.5
_GUARDED = 0.9  # The share of the work from which it counts as guarded by a `cond`.
_MANY_OPERATIONS = 100  # A `cond` with fewer guards nothing.
_DRAWING = 16  # Drawing a number takes so many times the work of another operation.
_TURNS = 32  # What a loop of unknown length is taken to make.
_RARE = 0.15  # The largest arrays are rare while they are this share of all bytes.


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


class Profile(NamedTuple):
    """What each lane of a batch must do and hold for itself.

    Attributes:
        varying: Its share of the hot stage's work.
        parts_ways: Most of that work is inside a loop or a `cond` whose course differs between lanes.
        is_guarded: Nearly all of it is inside such a `cond`, so that each lane would do what most of them skip.
        largest: The bytes of its largest array, apart from rare ones.
        held: The most bytes that it holds at once, in any stage. The compiler may well need fewer.
    """

    varying: float
    parts_ways: bool
    is_guarded: bool
    largest: int
    held: int

    @classmethod
    def of(cls, program: Program, uniform: Collection[str]) -> "Profile":
        marked: set[int] = set()
        noting = dataclasses.replace(flow.DEPENDENCE, note=lambda eqn: marked.add(id(eqn)))
        marks, held = [*jax.tree.leaves(varying_arguments(program, uniform)), False], 1
        for stage in program.stages:
            jaxpr = stage.traced.jaxpr
            own = marks[: len(jaxpr.in_avals)]
            noting.outputs(jaxpr, own)
            given = sum(jaxprs.size(var) for var, mark in zip(jaxpr.jaxpr.invars, own, strict=True) if mark)
            held = max(held, given + _peak(jaxpr, marked))

        total, made_by_lane = 1, collections.Counter({8: 0})  # The bytes that each lane makes, by the array's size.
        loops = branches = guarded = 0
        for eqn, repeats in jaxprs.equations(program.hot.traced.jaxpr):
            costs = [Cost.of(inner.eqns) for inner in jaxprs.inner(eqn)] if eqn.primitive in _STEERING else []
            times = repeats * _DRAWING if eqn.primitive.name == "random_bits" else repeats
            for size in () if any(jaxprs.inner(eqn)) else made(eqn):
                total += times * size
                made_by_lane[size] += times * size if id(eqn) in marked else 0
            work = repeats * sum(cost.total for cost in costs) if id(eqn) in marked else 0
            if eqn.primitive is jax.lax.while_p:
                loops += work
            else:
                branches += work
                guarded += work if sum(cost.operations for cost in costs) > _MANY_OPERATIONS else 0
        steered = (branches + _TURNS * loops) / (total + (_TURNS - 1) * loops)
        varying = made_by_lane.total() / total
        return cls(varying, steered > _MOSTLY, guarded / total > _GUARDED, _usual_largest(made_by_lane), held)


def _peak(closed: Any, marked: Collection[int]) -> int:
    """The most bytes that are alive at once, of the arrays that the `marked` equations make."""
    jaxpr = jaxprs.opened(closed)
    last_read = {id(var): place for place, eqn in enumerate(jaxpr.eqns) for var in eqn.invars}
    last_read |= dict.fromkeys(map(id, jaxpr.outvars), len(jaxpr.eqns))
    freed, alive, peak = collections.Counter[int](), 0, 0
    for place, eqn in enumerate(jaxpr.eqns):
        inside = max((_peak(inner, marked) for inner in jaxprs.inner(eqn)), default=0)
        before = alive
        for var in eqn.outvars if inside or id(eqn) in marked else ():
            alive += jaxprs.size(var)
            freed[last_read.get(id(var), place)] += jaxprs.size(var)
        peak, alive = max(peak, before + inside, alive), alive - freed[place]
    return peak


def _usual_largest(made: collections.Counter[int]) -> int:
    skipped = 0
    for size in sorted(made, reverse=True):
        skipped += made[size]
        if skipped > _RARE * made.total():
            return size
    return 8
