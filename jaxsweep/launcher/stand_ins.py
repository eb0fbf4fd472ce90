"""Noticing when an application takes a traced value of its config for the Python number that it would have been.

A tracer raises where Python needs its value, but not where it is formatted, asked for its type, or used in arithmetic
that Python would have done in more than 32 bits. Here those raise too, and the engine then traces each value apart.
"""

import builtins
import contextlib
import io
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from jaxsweep import unstable
from jaxsweep.launcher import patches

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "xor", "and", "or")


class _NeedsOwnValueError(BaseException):
    """The application's own `except Exception` must not catch it."""


@contextlib.contextmanager
def watched(stand_ins: Sequence[Any]) -> Iterator[None]:
    """Raises `ValueError` if the code inside needs a job's own values, or writes a file, which each job must do."""
    needs: list[str] = []

    def stands_in(value: Any) -> bool:
        return any(value is each for each in stand_ins)

    def refuse(what: str) -> NoReturn:
        needs.append(what)
        raise _NeedsOwnValueError

    def unless_asked(usual: Callable[..., Any]) -> Callable[..., Any]:
        return lambda value, *rest: refuse("a value's text or type") if stands_in(value) else usual(value, *rest)

    def operator(usual: Callable[..., Any]) -> Callable[..., Any]:
        def apply(value: Any, other: Any) -> Any:
            among_numbers = stands_in(value) and (stands_in(other) or isinstance(other, numbers.Number))
            if among_numbers and (value.dtype.kind != "f" or patches.called_by_application()):
                refuse("Python's arithmetic")
            return usual(value, other)

        return apply

    def reading_only(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        return (
            refuse("files of its own") if is_for_writing(file, mode) else usual_open(file, mode, *arguments, **options)
        )

    tracer, usual_open = unstable.Tracer, io.open
    methods = {name: unless_asked(getattr(tracer, name)) for name in ("__format__", "__str__")}
    methods["__deepcopy__"] = lambda value, memo: value  # A config is copied often, and its stand-ins must stay known.
    for name in (f"__{side}{operation}__" for operation in _OPERATORS for side in ("", "r")):
        methods[name] = operator(getattr(tracer, name))
    with (
        contextlib.suppress(_NeedsOwnValueError),
        patches.replaced(tracer, methods),
        patches.shadowed({"isinstance": unless_asked(isinstance), "type": unless_asked(type)}),
        patches.replaced(io, {"open": reading_only}),
        patches.replaced(builtins, {"open": reading_only}),
    ):
        yield
    if needs:
        raise ValueError(f"The application needs {needs[0]}, so these jobs cannot share a trace.")


def is_for_writing(file: Any, mode: str) -> bool:
    return bool(set(mode) & set("wax+")) and not isinstance(file, int)
