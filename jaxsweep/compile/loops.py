"""Turning a Python loop back into a loop.

Tracing `for batch in batches: state = train_step(state, batch)` records every turn, and the compiler would then
compile every turn. Here a stretch of equations that repeats becomes a `scan`, whose body is compiled once.
"""

import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs

_LEAST_TURNS, _LEAST_SAVED_OPERATIONS = 3, 600  # Fewer compile in about a second as they are.
_LEAST_TURN_OPERATIONS = 8  # Handing a turn its operands and taking its outputs is some operations too.
_PERIODS_TRIED, _DEEPEST_NESTING = 8, 4
Place = tuple[int, int]  # An equation of a turn, and one of its operands or outputs.


class _Loop(NamedTuple):
    """Attributes:
    turns: The equations of each turn.
    carried: For an operand that comes from the turn before: the output there.
    scanned: The operands that come from outside the loop, and differ between turns.
    """

    start: int
    turns: list[Sequence[Any]]
    carried: dict[Place, Place]
    scanned: list[Place]

    @property
    def end(self) -> int:
        return self.start + len(self.turns) * len(self.turns[0])


def rolled(closed: Any) -> Any:
    """The same program with loops in place of its repeats. Inner loops come first, and then those around them."""
    for _ in range(_DEEPEST_NESTING):
        if not (loops := _found(closed.jaxpr.eqns)):
            break
        closed = _with_loops(closed, loops)
    return closed


def _operands(eqn: Any) -> list[Any]:
    """A slice's start counts as one, so that the slices of all turns are the same equation."""
    return [*eqn.invars, np.array(eqn.params["start_indices"], np.int32)] if _is_slice(eqn) else eqn.invars


def _is_slice(eqn: Any) -> bool:
    return eqn.primitive is jax.lax.slice_p and set(eqn.params["strides"] or [1]) == {1}


def _applied(eqn: Any, values: Sequence[Any]) -> Sequence[Any]:
    if _is_slice(eqn) and unstable.is_tracer(values[1]):
        return [jax.lax.dynamic_slice(values[0], list(values[1]), eqn.outvars[0].aval.shape)]
    return unstable.bind(eqn, values[: len(eqn.invars)])


def _kind(eqn: Any) -> Hashable:
    """Equal for equations that do the same to their operands. A custom derivative's rules are new each time."""
    types = tuple(
        (getattr(var.aval, "shape", None), getattr(var.aval, "dtype", None)) for var in eqn.invars + eqn.outvars
    )
    if _is_slice(eqn):
        return eqn.primitive, types
    if inner := list(jaxprs.inner(eqn)):
        if not jaxprs.can_rebuild(eqn):
            return id(eqn)
        options = [eqn.params.get(name) for name in ("length", "reverse", "cond_nconsts", "in_specs", "out_specs")]
        return eqn.primitive, types, *options, *map(forms.exactly, inner)
    return eqn.primitive, types, tuple(eqn.params.items())


def _found(eqns: Sequence[Any]) -> list[_Loop]:
    """Loops that do not overlap, in order. A shorter period is tried first."""
    sizes: dict[int, int] = {}
    weights = np.cumsum([0, *(_weight(eqn, sizes) for eqn in eqns)])
    if weights[-1] < _LEAST_SAVED_OPERATIONS:
        return []
    numbers: dict[Hashable, int] = {}
    kinds = np.array([numbers.setdefault(_kind(eqn), len(numbers)) for eqn in eqns])
    loops, taken = [], np.zeros(len(eqns), bool)
    for period in _periods(kinds, np.diff(weights)):
        free = np.where(taken, -1 - np.arange(len(eqns)), kinds)
        found = [
            loop
            for start, count in _repeats(free, period)
            if weights[start + period] - weights[start] >= _LEAST_TURN_OPERATIONS
            and (loop := _loop(eqns, start, period, count))
        ]
        if sum(weights[loop.end] - weights[loop.start + period] for loop in found) >= _LEAST_SAVED_OPERATIONS:
            for loop in found:
                taken[loop.start : loop.end] = True
            loops += found
    return sorted(loops, key=lambda loop: loop.start)


def _weight(eqn: Any, sizes: dict[int, int]) -> int:
    """How many operations the compiler gets for an equation."""
    for inner in jaxprs.inner(eqn):
        if id(inner) not in sizes:
            sizes[id(inner)] = sum(_weight(each, sizes) for each in inner.eqns)
    return 1 + sum(sizes[id(inner)] for inner in jaxprs.inner(eqn))


def _periods(kinds: np.ndarray, weights: np.ndarray) -> list[int]:
    """The distances after which most of the work comes again."""
    last: dict[int, int] = {}
    votes: collections.Counter[int] = collections.Counter()
    for place, kind in enumerate(kinds.tolist()):
        if kind in last:
            votes[place - last[kind]] += weights[place]
        last[kind] = place
    return sorted(period for period, _ in votes.most_common(_PERIODS_TRIED))


def _repeats(kinds: np.ndarray, period: int) -> Iterator[tuple[int, int]]:
    """The start and the number of turns of each stretch that repeats with this period."""
    edges = np.flatnonzero(np.diff(kinds[period:] == kinds[:-period], prepend=False, append=False))
    free = 0
    for first, last in edges.reshape(-1, 2).tolist():
        start = max(first, free)
        if (count := (last + period - start) // period) >= _LEAST_TURNS:
            yield start, count
            free = start + count * period


def _loop(eqns: Sequence[Any], start: int, period: int, count: int) -> _Loop | None:
    """None unless each operand comes from the same place in every turn."""
    turns = [eqns[first : first + period] for first in range(start, start + count * period, period)]
    made = {
        id(var): (turn, (row, place))
        for turn, equations in enumerate(turns)
        for row, eqn in enumerate(equations)
        for place, var in enumerate(eqn.outvars)
    }
    carried, scanned = {}, []
    for row, equations in enumerate(zip(*turns, strict=True)):
        for place, operands in enumerate(zip(*map(_operands, equations), strict=True)):
            sources = [made.get(id(var)) for var in operands]
            if not any(sources):
                if not all(_is_same(var, operands[0]) for var in operands):
                    scanned.append((row, place))
            elif sources[1] and sources == [None, *((turn, sources[1][1]) for turn in range(count - 1))]:
                carried[row, place] = sources[1][1]
            elif not (sources[0] and sources == [(turn, sources[0][1]) for turn in range(count)]):
                return None
    return _Loop(start, turns, carried, scanned)


def _is_same(var: Any, other: Any) -> bool:
    if isinstance(var, unstable.Literal) and isinstance(other, unstable.Literal):
        return np.asarray(var.val).tobytes() == np.asarray(other.val).tobytes()
    return var is other or (isinstance(var, np.ndarray) and np.array_equal(var, other))


class _Values(dict[Any, Any]):
    def read(self, var: Any) -> Any:
        return var if isinstance(var, np.ndarray) else var.val if isinstance(var, unstable.Literal) else self[var]


def _with_loops(closed: Any, loops: Sequence[_Loop]) -> Any:
    jaxpr = closed.jaxpr
    last_read = {id(var): place for place, eqn in enumerate(jaxpr.eqns) for var in eqn.invars}
    last_read |= dict.fromkeys(map(id, jaxpr.outvars), len(jaxpr.eqns))

    def program(*arguments: Any) -> list[Any]:
        values = _Values(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

        def apply(eqns: Sequence[Any]) -> None:
            for eqn in eqns:
                values.update(zip(eqn.outvars, unstable.bind(eqn, list(map(values.read, eqn.invars))), strict=True))

        done = 0
        for loop in loops:
            apply(jaxpr.eqns[done : loop.start])
            _scan(loop, values, last_read)
            done = loop.end
        apply(jaxpr.eqns[done:])
        return list(map(values.read, jaxpr.outvars))

    return jax.make_jaxpr(program)(
        *(jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.in_avals)
    )


def _scan(loop: _Loop, values: _Values, last_read: dict[int, int]) -> None:
    """Computes a loop, and adds to `values` what is read after it."""
    body, last = loop.turns[0], len(loop.turns) - 1
    read_later = collections.defaultdict(list)  # For an output, the turns whose values are.
    for turn, equations in enumerate(loop.turns):
        for row, eqn in enumerate(equations):
            for place, var in enumerate(eqn.outvars):
                if last_read.get(id(var), 0) >= loop.end:
                    read_later[row, place].append(turn)
    kept = [output for output, turns in read_later.items() if turns == [last]]
    stacked = [output for output in read_later if output not in kept]

    def turn_of(carry: Any, sliced: dict[Place, Any]) -> Any:
        given = carry[0] | sliced
        made: dict[int, Any] = {}
        for row, eqn in enumerate(body):
            operands = [
                given[row, place] if (row, place) in given else made[id(var)] if id(var) in made else values.read(var)
                for place, var in enumerate(_operands(eqn))
            ]
            made.update(zip(map(id, eqn.outvars), _applied(eqn, operands), strict=True))

        def output(place: Place) -> Any:
            return made[id(body[place[0]].outvars[place[1]])]

        carried = {operand: output(source) for operand, source in loop.carried.items()}
        return (carried, {each: output(each) for each in kept}), {each: output(each) for each in stacked}

    first = {(row, place): values.read(body[row].invars[place]) for row, place in loop.carried}
    shapes = {(row, place): body[row].outvars[place].aval for row, place in kept}
    empty = {each: jnp.zeros(shape.shape, shape.dtype) for each, shape in shapes.items()}
    scanned = {
        (row, place): _stacked([_operands(turn[row])[place] for turn in loop.turns], values)
        for row, place in loop.scanned
    }
    (_, final), history = jax.lax.scan(turn_of, (first, empty), scanned, length=len(loop.turns))
    for (row, place), value in final.items():
        values[loop.turns[last][row].outvars[place]] = value
    for (row, place), stack in history.items():
        values.update(zip((turn[row].outvars[place] for turn in loop.turns), jnp.unstack(stack), strict=True))


def _stacked(operands: Sequence[Any], values: _Values) -> Any:
    parts = list(map(values.read, operands))
    dtype = getattr(operands[0], "aval", operands[0]).dtype
    if any(map(unstable.is_tracer, parts)) or jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        return jnp.stack(parts)
    return np.stack([np.asarray(part, dtype) for part in parts])
