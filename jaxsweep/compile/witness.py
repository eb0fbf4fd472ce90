"""What a recording does to its arrays, in a form that is the same with stand-ins as with the numbers themselves.

It is evaluated on symbols: each value is named by a digest of how it was made. Numbers that are merely put into an
array stay numbers, because JAX does that on the host if it has them. No arithmetic is folded, so two recordings agree
only if they would for any values.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs
from jaxsweep.compile.recording import Recording
from jaxsweep.values.digests import digest

Symbol = str | np.ndarray
_LARGEST_KNOWN = 4096  # A larger array is named by its digest.


def _broadcast(value: np.ndarray, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any) -> Any:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(value, added), shape)


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *values, dimension: np.concatenate(values, dimension),
    "stack": lambda *values, axis: np.stack(values, axis),
}


def meaning(recording: Recording, values: Mapping[str, Any]) -> tuple[str, list[list[str]]]:
    """For a run whose float fields have these `values`."""
    numbers = recording.arithmetic.columns(values)
    arguments = [
        _constant(numbers[name], var.aval) if name in numbers else name
        for name, var in zip(recording.names, recording.setup.jaxpr.invars, strict=True)
    ]
    outputs = _symbols(recording.setup, arguments)
    first, handed = outputs[: recording.state_size], outputs[recording.state_size :]
    found = [first if recording.methods else outputs]
    for method in recording.methods.values():
        pairs = zip(method.program.consts, method.program.jaxpr.constvars, strict=True)
        constants = [handed[c.place] if isinstance(c, jaxprs.Handed) else _constant(c, var.aval) for c, var in pairs]
        found.append(_symbols(method.program, ["key", *_fresh("state", first)], constants=constants))
    return recording.interface, [list(map(_name, symbols)) for symbols in found]


def _name(symbol: Symbol) -> str:
    return symbol if isinstance(symbol, str) else f"{symbol.dtype}{symbol.shape}{forms.constants_digest([symbol])}"


def _constant(value: Any, aval: Any) -> Symbol:
    if value is None:
        return "unread"
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
        return f"{aval.dtype}{_name(np.asarray(jax.random.key_data(value)))}"
    with np.errstate(over="ignore"):
        array = np.asarray(value, aval.dtype)
    return array if array.size <= _LARGEST_KNOWN else _name(array)


def _fresh(kind: str, values: Sequence[Symbol]) -> list[str]:
    return [f"{kind} {place}" for place in range(len(values))]


def _symbols(
    closed: Any, arguments: Sequence[Symbol], depth: int = 0, constants: Sequence[Symbol] | None = None
) -> list[Symbol]:
    jaxpr = jaxprs.opened(closed)
    if constants is None:
        pairs = zip(getattr(closed, "consts", ()), jaxpr.constvars, strict=True)
        constants = [_constant(value, var.aval) for value, var in pairs]
    return jaxprs.evaluate(closed, arguments, functools.partial(_applied, depth), constants, literal=_constant)


def _applied(depth: int, eqn: Any, given: Sequence[Symbol]) -> Sequence[Symbol]:
    def inside(program: Any, *arguments: Symbol) -> list[str]:
        return list(map(_name, _symbols(program, arguments, depth + 1)))

    if (program := jaxprs.called(eqn)) is not None:
        return _symbols(program, given, depth)
    if (moved := _moved(eqn, given)) is not None:
        return [moved]
    made: list[Any] = [eqn.primitive.name, forms.parameters(eqn)]
    if eqn.primitive is jax.lax.scan_p:
        used, carry, scanned = jaxprs.scan_parts(eqn, given)
        sliced = [f"slice {depth} {_name(each)}" for each in scanned]
        made += [*map(_name, carry), inside(eqn.params["jaxpr"], *used, *_fresh(f"carry {depth}", carry), *sliced)]
    elif eqn.primitive is jax.lax.while_p:
        tested, used, carry = jaxprs.while_parts(eqn, given)
        (test, body), fresh = jaxprs.inner(eqn), _fresh(f"carry {depth}", carry)
        made += [*map(_name, carry), inside(test, *tested, *fresh), inside(body, *used, *fresh)]
    elif eqn.primitive is jax.lax.cond_p:
        made += [_name(given[0]), *(inside(branch, *given[1:]) for branch in eqn.params["branches"])]
    else:
        made += [*map(_name, given), *map(forms.computation, jaxprs.inner(eqn))]
    name = digest(repr(made))
    return [f"{name} {place} {unstable.type_of(var)}" for place, var in enumerate(eqn.outvars)]


def _moved(eqn: Any, given: Sequence[Symbol]) -> Symbol | None:
    """The result of an equation that only moves numbers, or changes their type."""
    converts, are_known = eqn.primitive is jax.lax.convert_element_type_p, not any(isinstance(x, str) for x in given)
    if not (converts or eqn.primitive.name in _MOVES):
        return None
    result = eqn.outvars[0].aval
    if converts and eqn.invars[0].aval.dtype == result.dtype:  # Only the weak type changes.
        return given[0]
    if not are_known or result.size > _LARGEST_KNOWN:
        return None
    if not converts:
        return _MOVES[eqn.primitive.name](*given, **eqn.params)
    # Cutting a float to a whole number may give another in single precision than in double.
    is_exact = jax.dtypes.issubdtype(result.dtype, np.floating) or eqn.invars[0].aval.dtype.kind in "biu"
    return np.asarray(given[0]).astype(result.dtype) if is_exact and eqn.invars[0].aval.dtype.kind != "c" else None
