"""What keeps a run from being traced or batched, and the line of the user's code at which it stands."""

import contextlib
import inspect
import linecache
import os
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import jax

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs
from jaxsweep.compile.recording import Recording
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import one_line
from jaxsweep.values.fingerprints import is_library_file

_NEEDS_A_VALUE = jax.errors.JAXTypeError, jax.errors.JAXIndexError
_OURS = os.path.dirname(__file__)
_DOUBLE = "float64", "complex128", "int64", "uint64"
Frame = tuple[str, int]


def _at(frames: Iterable[Frame]) -> str:
    """The innermost line that is the user's own. `frames` go from the inside out."""
    frames = list(frames)
    outside_jax = [frame for frame in frames if not (unstable.is_jax_file(frame[0]) or frame[0].startswith(_OURS))]
    for file, line in [*(frame for frame in frames if not is_library_file(frame[0])), *outside_jax][:1]:
        code = linecache.getline(file, line).strip()
        return f"{os.path.basename(file)}, line {line}" + (f", `{code}`," if code else ",")
    return "It"


def is_due_to_tracing(error: BaseException | None) -> bool:
    """Whether it surely is. A library may have raised an error of its own in place of JAX's."""
    if error is None:
        return False
    return isinstance(error, _NEEDS_A_VALUE) or "Tracer" in str(error) or is_due_to_tracing(error.__context__)


def raised(error: Exception) -> str:
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    what = "needs the value of an array" if is_due_to_tracing(error) else f"cannot be traced ({one_line(error)})"
    return f"{_at(reversed(frames))} {what}"


@contextlib.contextmanager
def none_caught() -> Iterator[None]:
    """Raises again what a tracer raised and the user's code caught, as a plain loop would not have gone that way."""
    errors: list[Exception] = []
    with unstable.noting_tracer_errors(errors.append), unstable.refusing_barriers():
        yield
    for error in errors:
        if error.__traceback__ and not is_library_file(error.__traceback__.tb_frame.f_code.co_filename):
            raise error


def unreplayable(recording: Recording) -> str:
    """Where a run does something that its recording cannot stand for. Empty if it does not."""
    for eqn in recording.equations():
        if eqn.primitive.name == "io_callback" and eqn.outvars:
            return f"{_at(unstable.frames(eqn))} gets values from a callback"
        if not jax.enable_x64.value and any(unstable.type_of(var).startswith(_DOUBLE) for var in eqn.outvars):
            return f"{_at(unstable.frames(eqn))} switches to double precision by itself"
    return ""


def opaque(equations: Iterable[Any]) -> str:
    """Where a program gets values from outside JAX. Empty if it does not."""
    return next(
        (f"{_at(unstable.frames(eqn))} gets values from outside JAX" for eqn in equations if jaxprs.is_opaque(eqn)), ""
    )


def solitary(equations: Iterable[Any]) -> str:
    """Where a program does what no lane of a batch can. Empty if it does not."""
    for eqn in equations:
        if unstable.devices_named(eqn) > 1:
            return f"{_at(unstable.frames(eqn))} spreads its own work over devices"
        if unstable.is_ordered(eqn) and not any(jaxprs.inner(eqn)):
            return f"{_at(unstable.frames(eqn))} has an ordered effect"
    return ""


def changing(first: Recording, second: Recording | Exception, schema: Schema) -> str:
    """Where two traces of the same values first differ."""
    if isinstance(second, Exception):
        return f"{raised(second)} when it is called again"
    differing = (_first_difference(*pair) for pair in zip(first.programs, second.programs, strict=False))
    frames = next(map(unstable.frames, filter(None, differing)), None) or _definition(schema)
    return f"{_at(frames)} computes with other numbers in each call, as from a generator, a counter or the clock"


def _definition(schema: Schema) -> list[Frame]:
    code = getattr(inspect.unwrap(getattr(schema.origin, "evaluate", schema.origin)), "__code__", None)
    return [(code.co_filename, code.co_firstlineno)] if code else []


def _first_difference(first: Any, second: Any) -> Any:
    constants = {
        var: value
        for closed in (first, second)
        for var, value in zip(jaxprs.opened(closed).constvars, getattr(closed, "consts", ()), strict=False)
    }

    def numbers(eqn: Any) -> list[str]:
        values = [var.val if isinstance(var, unstable.Literal) else constants.get(var) for var in eqn.invars]
        return [forms.constants_digest([v]) for v in values if not isinstance(v, jaxprs.Handed | jax.Array | None)]

    for one, other in zip(jaxprs.opened(first).eqns, jaxprs.opened(second).eqns, strict=False):
        if one.primitive is not other.primitive or numbers(one) != numbers(other):
            return one
        for pair in zip(jaxprs.inner(one), jaxprs.inner(other), strict=False):
            if found := _first_difference(*pair):
                return found
    return None
