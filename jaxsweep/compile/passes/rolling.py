"""Turning a Python loop back into a loop.

Tracing `for batch in batches: state = train_step(state, batch)` records every turn, and the compiler would then
compile every turn. Here a stretch of equations that repeats becomes a `scan`, whose body is compiled once.
"""

import collections
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs
from jaxsweep.compile.passes import pieces
from jaxsweep.compile.passes.pieces import Piece
from jaxsweep.compile.rewriting import retraced

_LEAST_TURNS = 3
LEAST_SAVED_OPERATIONS = 600  # Fewer compile in about a second as they are.
_PERIODS_TRIED = 8
_DEEPEST_NESTING = 4
Place = tuple[int, int]  # An equation of a turn, and one of its operands or outputs.


class _Loop(NamedTuple):
    """Attributes:
    turns: The equations of each turn.
    carried: For an operand that comes from an earlier turn: the output there, and after which turns it is renewed. A
        weight is renewed after each, and a target network now and then.
    scanned: The operands that come from outside the loop, and differ between turns.
    """

    start: int
    turns: list[Sequence[Any]]
    carried: dict[Place, tuple[Place, list[bool]]]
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
    if weights[-1] < LEAST_SAVED_OPERATIONS:
        return []
    numbers: dict[Hashable, int] = {}
    kinds = np.array([numbers.setdefault(_kind(eqn), len(numbers)) for eqn in eqns])
    loops, taken = [], np.zeros(len(eqns), bool)
    for period in _periods(kinds, np.diff(weights)):
        free = np.where(taken, -1 - np.arange(len(eqns)), kinds)
        found = [
            loop
            for start, count in _repeats(free, period)
            if weights[start + period] > weights[start] and (loop := _loop(eqns, start, period, count))
        ]
        if sum(weights[loop.end] - weights[loop.start + period] for loop in found) >= LEAST_SAVED_OPERATIONS:
            for loop in found:
                taken[loop.start : loop.end] = True
            loops += found
    return sorted(loops, key=lambda loop: loop.start)


def _weight(eqn: Any, sizes: dict[int, int]) -> int:
    """How many operations the compiler gets for an equation. One that may only gather a loop's outputs is none."""
    if eqn.primitive.name in pieces.GATHERING:
        return 0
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
            elif carry := _carry(operands, sources):
                carried[row, place] = carry
            elif not (sources[0] and sources == [(turn, sources[0][1]) for turn in range(count)]):
                return None
    return _Loop(start, turns, carried, scanned)


def _carry(operands: Sequence[Any], sources: Sequence[Any]) -> tuple[Place, list[bool]] | None:
    """For an operand that is always what it was in the last turn, or else one particular output of that turn."""
    output = next(source[1] for source in sources if source)
    renewed = [source == (turn, output) for turn, source in enumerate(sources[1:])]
    is_kept = (_is_same(var, last) for var, last in zip(operands[1:], operands, strict=False))
    return (output, [*renewed, True]) if not sources[0] and all(map(operator.or_, renewed, is_kept)) else None


def _is_same(var: Any, other: Any) -> bool:
    if isinstance(var, unstable.Literal) and isinstance(other, unstable.Literal):
        return np.asarray(var.val).tobytes() == np.asarray(other.val).tobytes()
    return var is other or (isinstance(var, np.ndarray) and np.array_equal(var, other))


class _Values(dict[Any, Any]):
    def held(self, var: Any) -> Any:
        """Its value, or the `Piece` that it is."""
        return var if isinstance(var, np.ndarray) else var.val if isinstance(var, unstable.Literal) else self[var]

    def read(self, var: Any) -> Any:
        return value.array() if isinstance(value := self.held(var), Piece) else value

    def apply(self, eqns: Sequence[Any]) -> None:
        for eqn in eqns:
            piece = pieces.gathered(eqn, list(map(self.held, eqn.invars)))
            outputs = [piece] if piece else unstable.bind(eqn, list(map(self.read, eqn.invars)))
            self.update(zip(eqn.outvars, outputs, strict=True))

    def stacked(self, operands: Sequence[Any]) -> Any:
        aval = getattr(operands[0], "aval", operands[0])
        if piece := pieces.joined(list(map(self.held, operands)), (len(operands), *aval.shape)):
            return piece.array()
        parts = list(map(self.read, operands))
        if any(map(unstable.is_tracer, parts)) or jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
            return jnp.stack(parts)
        return np.stack([np.asarray(part, aval.dtype) for part in parts])


def _with_loops(closed: Any, loops: Sequence[_Loop]) -> Any:
    jaxpr = closed.jaxpr
    last_read = {id(var): place for place, eqn in enumerate(jaxpr.eqns) for var in eqn.invars}
    last_read |= dict.fromkeys(map(id, jaxpr.outvars), len(jaxpr.eqns))

    def program(*arguments: Any) -> list[Any]:
        values, done = _Values(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True)), 0
        for loop in loops:
            values.apply(jaxpr.eqns[done : loop.start])
            _scan(loop, values, _read_later(loop, last_read))
            done = loop.end
        values.apply(jaxpr.eqns[done:])
        return list(map(values.read, jaxpr.outvars))

    return retraced(program, closed)


def _read_later(loop: _Loop, last_read: dict[int, int]) -> dict[Place, list[int]]:
    """For each output of a turn, the turns whose values of it are read after the loop."""
    found = collections.defaultdict(list)
    for turn, equations in enumerate(loop.turns):
        for row, eqn in enumerate(equations):
            for place, var in enumerate(eqn.outvars):
                if last_read.get(id(var), 0) >= loop.end:
                    found[row, place].append(turn)
    return found


def _scan(loop: _Loop, values: _Values, read_later: dict[Place, list[int]]) -> None:
    """Computes a loop, and adds to `values` what is read after it.

    Each such output has a stack with a row for each turn that is read. Other turns write the next row, or a spare one.
    """
    body, count = loop.turns[0], len(loop.turns)
    of_the_last = {output for output, turns in read_later.items() if turns == [count - 1]}
    rows = {
        each: np.searchsorted(turns, range(count)).astype(np.int32)
        for each, turns in read_later.items()
        if each not in of_the_last
    }
    renewed = {operand: np.array(flags) for operand, (_, flags) in loop.carried.items() if not all(flags)}
    scanned = {at: values.stacked([_operands(turn[at[0]])[at[1]] for turn in loop.turns]) for at in loop.scanned}

    def turn_of(carry: Any, sliced: Any) -> Any:
        (carried, kept), (own, rows, renewed) = carry, sliced
        outputs = _turn(body, carried | own, values)
        carried = {
            operand: jax.lax.select(renewed[operand], outputs[source], carried[operand])
            if operand in renewed
            else outputs[source]
            for operand, (source, _) in loop.carried.items()
        }
        stacks = {each: jax.lax.dynamic_update_index_in_dim(kept[each], outputs[each], rows[each], 0) for each in rows}
        return (carried, stacks | {each: outputs[each] for each in of_the_last}), None

    def empty(output: Place) -> jax.Array:
        aval, stack = body[output[0]].outvars[output[1]].aval, [rows[output][-1] + 1] if output in rows else []
        return jnp.zeros((*stack, *aval.shape), aval.dtype)

    first = {(row, place): values.read(body[row].invars[place]) for row, place in loop.carried}
    empties = {output: empty(output) for output in read_later}
    (_, kept), _ = jax.lax.scan(turn_of, (first, empties), (scanned, rows, renewed), length=count)
    for (row, place), turns in read_later.items():
        for number, turn in enumerate(turns):
            var, value = loop.turns[turn][row].outvars[place], kept[row, place]
            values[var] = value if (row, place) in of_the_last else Piece(value, number, number + 1, var.aval.shape)


def _turn(body: Sequence[Any], given: dict[Place, Any], values: _Values) -> dict[Place, Any]:
    """All outputs of one turn, in which some operands are `given`."""
    made: dict[int, Any] = {}
    for row, eqn in enumerate(body):
        operands = [
            given[row, place] if (row, place) in given else made[id(var)] if id(var) in made else values.read(var)
            for place, var in enumerate(_operands(eqn))
        ]
        made.update(zip(map(id, eqn.outvars), _applied(eqn, operands), strict=True))
    return {(row, place): made[id(var)] for row, eqn in enumerate(body) for place, var in enumerate(eqn.outvars)}
