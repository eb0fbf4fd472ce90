"""What a recording computes, as a graph that is the same with stand-ins as with the numbers themselves.

Calls are inlined, and prints have no part in it. Numbers that are merely put into an array stay numbers, because JAX
does that on the host if it has them. No arithmetic is folded, so two graphs agree only if they would for any values.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs
from jaxsweep.compile.recording import Recording

_MOST_NUMBERS = 256  # A larger array is a `Digested`.


class Input(NamedTuple):
    """One of a program's inputs, with the types that it is converted to in turn."""

    name: str
    types: tuple[Any, ...]


class Numbers(NamedTuple):
    """A small array. If some of its items are an `Input`, it holds objects."""

    items: np.ndarray
    dtype: Any


class Digested(NamedTuple):
    digest: str


class Output(NamedTuple):
    node: int
    place: int


Value = Input | Numbers | Digested | Output | str  # Text names what a loop or a method is given, or an array of data.


class Node(NamedTuple):
    operation: str
    operands: Sequence[Value]


class Graph:
    """Attributes:
    nodes: Each after those that it uses.
    training: What decides a task's states and curves. It is empty for a run without steps.
    results: What the run returns.
    scans: The outputs of each `scan`, by the id of its equation.
    """

    def __init__(self, recording: Recording) -> None:
        self.nodes: list[Node] = []
        self.scans: dict[int, Sequence[Value]] = {}
        named = zip(recording.names, recording.setup.jaxpr.invars, strict=True)
        outputs = self._replayed(recording.setup, [_argument(recording, name, var.aval) for name, var in named], 0)
        first, handed = outputs[: recording.state_size], outputs[recording.state_size :]
        found = {}
        for name, method in recording.methods.items():
            pairs = zip(method.program.consts, method.program.jaxpr.constvars, strict=True)
            constants = [handed[c.place] if isinstance(c, jaxprs.Handed) else _constant(c, v.aval) for c, v in pairs]
            found[name] = self._replayed(method.program, ["index", *_fresh("state", first)], 0, constants)
        self.training = [*first, *found.get("step", ()), *found.get("validate", ())]
        self.results = found.get("evaluate", outputs)

    def leading_to(self, values: Sequence[Value]) -> Iterator[tuple[int, Node]]:
        """The nodes that some values need, in order, and at last one that has those values as its operands."""
        needed = {value.node for value in values if isinstance(value, Output)}
        for number in reversed(range(len(self.nodes))):
            if number in needed:
                needed.update(value.node for value in self.nodes[number].operands if isinstance(value, Output))
        yield from ((number, self.nodes[number]) for number in sorted(needed))
        yield -1, Node("outputs", values)

    def _added(self, operation: Any, operands: Sequence[Value], outputs: int = 1) -> list[Value]:
        self.nodes.append(Node(repr(operation), operands))
        return [Output(len(self.nodes) - 1, place) for place in range(outputs)]

    def _replayed(self, closed: Any, arguments: Sequence[Value], depth: int, constants: Any = None) -> list[Value]:
        if constants is None:
            pairs = zip(getattr(closed, "consts", ()), jaxprs.opened(closed).constvars, strict=True)
            constants = [_constant(value, var.aval) for value, var in pairs]
        return jaxprs.evaluate(closed, arguments, functools.partial(self._applied, depth), constants, _constant)

    def _applied(self, depth: int, eqn: Any, given: Sequence[Value]) -> Sequence[Value]:
        def inside(program: Any, *arguments: Value) -> list[Value]:
            return self._replayed(program, arguments, depth + 1)

        if not eqn.outvars:
            return []
        if (program := jaxprs.called(eqn)) is not None:
            return self._replayed(program, given, depth)
        if (moved := _moved(eqn, given)) is not None:
            return [moved]
        operation = [eqn.primitive.name, forms.parameters(eqn), *map(unstable.type_of, eqn.outvars)]
        if eqn.primitive is jax.lax.scan_p:
            used, carry, scanned = jaxprs.scan_parts(eqn, given)
            sliced = [self._added(("slice", depth), [each])[0] for each in scanned]
            given = [*carry, *inside(eqn.params["jaxpr"], *used, *_fresh(f"carry {depth}", carry), *sliced)]
            self.scans[id(eqn)] = self._added(operation, given, len(eqn.outvars))
            return self.scans[id(eqn)]
        if eqn.primitive is jax.lax.while_p:
            tested, used, carry = jaxprs.while_parts(eqn, given)
            (test, body), fresh = jaxprs.inner(eqn), _fresh(f"carry {depth}", carry)
            given = [*carry, *inside(test, *tested, *fresh), *inside(body, *used, *fresh)]
        elif eqn.primitive is jax.lax.cond_p:
            given = [given[0], *(value for branch in eqn.params["branches"] for value in inside(branch, *given[1:]))]
        else:
            operation += map(forms.computation, jaxprs.inner(eqn))
        return self._added(operation, given, len(eqn.outvars))


def _argument(recording: Recording, name: str, aval: Any) -> Value:
    if name in recording.arithmetic.inputs:
        return Numbers(_objects([Input(name, (aval.dtype,))], ()), aval.dtype)
    return Input(name, (aval.dtype,)) if name == "seed" or name in recording.inputs.values else f"{name} {aval.dtype}"


def _objects(items: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _constant(value: Any, aval: Any) -> Value:
    if value is None:
        return "unread"
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
        return Digested(f"{unstable.type_name(aval)} {forms.constants_digest([jax.random.key_data(value)])}")
    with np.errstate(over="ignore"):
        array = np.asarray(value, aval.dtype)
    if array.size > _MOST_NUMBERS or array.dtype.kind == "c" or not array.itemsize:
        return Digested(f"{unstable.type_name(aval)} {forms.constants_digest([array])}")
    return Numbers(array, array.dtype)


def _fresh(kind: str, values: Sequence[Value]) -> list[str]:
    return [f"{kind} {place}" for place in range(len(values))]


def _broadcast(value: np.ndarray, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any) -> Any:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(value, added), shape)


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *values, dimension: np.concatenate(values, dimension),
    "stack": lambda *values, axis: np.stack(values, axis),
}


def _moved(eqn: Any, given: Sequence[Any]) -> Value | None:
    """The result of an equation that only moves numbers, or changes their type."""
    converts = eqn.primitive is jax.lax.convert_element_type_p
    if not (converts or eqn.primitive.name in _MOVES):
        return None
    result = eqn.outvars[0].aval
    if converts and eqn.invars[0].aval.dtype == result.dtype:  # Only the weak type changes.
        return given[0]
    if result.size > _MOST_NUMBERS or not all(isinstance(value, Numbers) for value in given):
        return None
    if not converts:
        return Numbers(_MOVES[eqn.primitive.name](*(value.items for value in given), **eqn.params), result.dtype)
    # Cutting a float to a whole number may give another in single precision than in double.
    cuts = given[0].dtype.kind not in "biu" and not jax.dtypes.issubdtype(result.dtype, np.floating)
    return None if cuts or result.dtype.kind == "c" else _converted(given[0], result.dtype)


def _converted(numbers: Numbers, dtype: Any) -> Numbers:
    if numbers.items.dtype != object:
        return Numbers(numbers.items.astype(dtype), dtype)
    items = [
        item._replace(types=(*item.types, dtype)) if isinstance(item, Input) else np.asarray(item).astype(dtype).item()
        for item in numbers.items.flat
    ]
    return Numbers(_objects(items, numbers.items.shape), dtype)
