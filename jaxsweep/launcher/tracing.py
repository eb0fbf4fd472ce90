"""Calling an application that was not written to be traced.

Most of them print their config and their losses, and return `float(loss)`. None of that changes a result, so here it
passes. Whatever else needs the value of an array is refused, with its line.
"""

import builtins
import contextlib
import io
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from omegaconf._utils import get_omega_conf_dumper

from jaxsweep import unstable
from jaxsweep.compile.diagnosis import UntraceableError
from jaxsweep.errors import one_line
from jaxsweep.values.fingerprints import is_library_file

_UNKNOWN = "(traced value)"
_REMEDIES = {
    jax.errors.TracerBoolConversionError: "Choose with jnp.where or jax.lax.cond in place of `if`, `while` and `min`.",
    jax.errors.TracerArrayConversionError: "Use jax.numpy in place of NumPy here, or return the array as a result.",
    jax.errors.NonConcreteBooleanIndexError: "Use jnp.where in place of a mask, so that shapes stay the same.",
}
_REMEDY = "Keep it a JAX array, or compute it with NumPy from the config alone. To see a value, return it in a dict."


class _NeedsOwnJobError(BaseException):
    """The application's own `except Exception` must not catch it."""


class _LikeFloat(type):
    def __call__(cls, value: Any = 0.0, /) -> Any:
        if not unstable.is_tracer(value):
            return float(value)
        return jnp.reshape(value * 1.0 if value.aval.weak_type else value.astype(float), ())

    def __instancecheck__(cls, value: Any) -> bool:
        is_traced_float = unstable.is_tracer(value) and value.aval.weak_type and value.dtype.kind == "f"
        return isinstance(value, float) or (is_traced_float and not value.ndim)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is float

    def __hash__(cls) -> int:
        return hash(float)


class _Float(float, metaclass=_LikeFloat):
    """Stands for `float` in the application's own modules, and leaves a traced number traced."""

    dtype = np.dtype(float)


def _item(tracer: Any, *index: Any) -> Any:
    if index or is_library_file(sys._getframe(1).f_code.co_filename):
        return float(tracer)  # Which raises JAX's own error.
    return tracer.reshape(())


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)


@contextlib.contextmanager
def _lenient() -> Iterator[None]:
    dumper = get_omega_conf_dumper()
    as_text = {unstable.Tracer: lambda dumper, tracer: dumper.represent_str(_UNKNOWN)}
    methods = {
        "item": _item,
        "block_until_ready": lambda tracer: tracer,
        "__format__": lambda tracer, form: _UNKNOWN,
        "__str__": lambda tracer: _UNKNOWN,
    }
    with contextlib.ExitStack() as stack:
        for name, method in methods.items():
            stack.enter_context(_replaced(unstable.Tracer, name, method))
        stack.enter_context(_replaced(dumper, "yaml_multi_representers", dumper.yaml_multi_representers | as_text))
        for module in list(sys.modules.values()):
            members = getattr(module, "__dict__", {})
            if members.get("__file__") and not is_library_file(members["__file__"]) and "float" not in members:
                stack.enter_context(_replaced(module, "float", _Float))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield


@contextlib.contextmanager
def _noting_writes(stands_in: bool) -> Iterator[dict[Path, Any]]:
    """Gives each file that is opened for writing, with the stack. A trace for several jobs stops before that."""
    written, usual, thread = {}, io.open, threading.current_thread()

    def noting(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if set(mode) & set("wax+") and not isinstance(file, int) and threading.current_thread() is thread:
            if stands_in:
                raise _NeedsOwnJobError
            written[Path(os.fsdecode(file)).absolute()] = traceback.extract_stack()
        return usual(file, mode, *arguments, **options)

    with _replaced(io, "open", noting), _replaced(builtins, "open", noting):
        yield written


def call(function: Callable[[Any], Any], config: Any, stands_in: bool) -> Any:
    """If the config `stands_in` for several jobs, the engine answers any error by trying each job's own values."""
    try:
        with _lenient(), _noting_writes(stands_in) as written:
            returned = function(config)
    except _NeedsOwnJobError:
        raise ValueError("Each job must write its own files.") from None
    except Exception as error:
        needs_value = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError) or "Tracer" in str(error)
        if stands_in or not needs_value:
            raise
        fault = f"needs the value of an array, which a traced run does not have yet. {one_line(error)}"
        raise _refusal(traceback.extract_tb(error.__traceback__), fault, _REMEDIES.get(type(error), _REMEDY)) from error
    for path, frames in written.items():
        if path.is_file() and any(mark in path.read_bytes() for mark in (_UNKNOWN.encode(), b"Tracer<", b"Traced<")):
            fault = f"wrote a result to {path} before it was computed."
            raise _refusal(frames, fault, "Return the result instead, and it is stored.")
    return returned


def _refusal(frames: Any, fault: str, remedy: str) -> UntraceableError:
    own = [frame for frame in frames if not is_library_file(frame.filename)] or frames
    where = f"{own[-1].filename}, line {own[-1].lineno}:\n\n    {own[-1].line}\n"
    return UntraceableError(
        f"jaxsweep cannot trace this application at {where}\nThat line {fault}\n"
        f"{remedy} Or use hydra/launcher=basic, which runs one job at a time."
    )
