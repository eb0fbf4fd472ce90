"""Calling an application that was not written to be traced.

Most of them print their config and their losses, and return `float(loss)`. None of that changes a result, so here it
passes. Whatever else needs the value of an array is refused, with its line.
"""

import builtins
import contextlib
import io
import logging
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from omegaconf._utils import get_omega_conf_dumper

from jaxsweep import unstable
from jaxsweep.errors import ConfigError as UntraceableError
from jaxsweep.errors import one_line
from jaxsweep.launcher import patches, stand_ins
from jaxsweep.values.fingerprints import is_library_file

_UNKNOWN = "(traced value)"
_NEEDS_VALUE = jax.errors.JAXTypeError, jax.errors.JAXIndexError
_REMEDIES = {
    jax.errors.TracerBoolConversionError: "Choose with jnp.where or jax.lax.cond in place of `if`, `while` and `min`.",
    jax.errors.TracerArrayConversionError: "Use jax.numpy in place of NumPy here, or return the array as a result.",
    jax.errors.NonConcreteBooleanIndexError: "Use jnp.where in place of a mask, so that shapes stay the same.",
}
_REMEDY = "Keep it a JAX array, or compute it with NumPy from the config alone. To see a value, return it in a dict."


class _LikeFloat(type):
    def __call__(cls, value: Any = 0.0, /) -> Any:
        if not unstable.is_tracer(value):
            return float(value)
        is_one_already = value.aval.weak_type and value.dtype.kind == "f" and not value.ndim
        return value if is_one_already else jnp.reshape(value.astype(float), ())

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is float

    def __hash__(cls) -> int:
        return hash(float)


class _Float(float, metaclass=_LikeFloat):
    """Stands for `float` in the application's own modules, and leaves a traced number traced."""

    dtype = np.dtype(float)


def _item(tracer: Any, *index: Any) -> Any:
    if index or not patches.called_by_application():
        return float(tracer)  # Which raises JAX's own error.
    return tracer.reshape(())


@contextlib.contextmanager
def _lenient() -> Iterator[None]:
    dumper, disabled = get_omega_conf_dumper(), logging.root.manager.disable
    as_text = {unstable.Tracer: lambda dumper, tracer: dumper.represent_str(_UNKNOWN)}
    methods = {
        "item": _item,
        "block_until_ready": lambda tracer: tracer,
        "__format__": lambda tracer, form: _UNKNOWN,
        "__str__": lambda tracer: _UNKNOWN,
    }
    with (
        patches.replaced(unstable.Tracer, methods),
        patches.replaced(dumper, {"yaml_multi_representers": dumper.yaml_multi_representers | as_text}),
        patches.shadowed({"float": _Float}),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        logging.disable()
        try:
            yield
        finally:
            logging.disable(disabled)


@contextlib.contextmanager
def _nothing_caught() -> Iterator[None]:
    """Raises again what a tracer raised and the application caught, as that path is not the one that it would take."""
    raised: list[Exception] = []

    def noting(usual: Callable[..., None]) -> dict[str, Any]:
        def create(error: Exception, *arguments: Any) -> None:
            raised.append(error)
            usual(error, *arguments)

        return {"__init__": create}

    with contextlib.ExitStack() as stack:
        for kind in _NEEDS_VALUE:
            stack.enter_context(patches.replaced(kind, noting(kind.__init__)))
        yield
    for error in raised:
        if error.__traceback__ and not is_library_file(error.__traceback__.tb_frame.f_code.co_filename):
            raise error


@contextlib.contextmanager
def _no_result_written() -> Iterator[None]:
    written, usual = {}, io.open

    def noting(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if stand_ins.is_for_writing(file, mode):
            written[Path(os.fsdecode(file)).absolute()] = traceback.extract_stack()
        return usual(file, mode, *arguments, **options)

    with patches.replaced(io, {"open": noting}), patches.replaced(builtins, {"open": noting}):
        yield
    for path, frames in written.items():
        if path.is_file() and any(mark in path.read_bytes() for mark in (_UNKNOWN.encode(), b"Tracer<", b"Traced<")):
            fault = f"wrote a result to {path} before it was computed."
            raise _refusal(frames, fault, "Return the result instead, and it is stored.")


def call(function: Callable[[Any], Any], config: Any, traced: Sequence[Any]) -> Any:
    """`traced` stand in for values of several jobs. With any, the engine answers an error by trying the jobs' own."""
    try:
        with _lenient(), _nothing_caught(), stand_ins.watched(traced) if traced else _no_result_written():
            returned = function(config)
    except Exception as error:
        needs_value = isinstance(error, _NEEDS_VALUE) or "Tracer" in str(error) or _UNKNOWN in str(error)
        if traced or not needs_value:
            raise
        fault = f"needs the value of an array, which a traced run does not have yet. {one_line(error)}"
        raise _refusal(traceback.extract_tb(error.__traceback__), fault, _REMEDIES.get(type(error), _REMEDY)) from error
    return returned


def _refusal(frames: Any, fault: str, remedy: str) -> UntraceableError:
    own = [frame for frame in frames if not is_library_file(frame.filename)] or frames
    where = f"{own[-1].filename}, line {own[-1].lineno}:\n\n    {own[-1].line}\n"
    return UntraceableError(
        f"jaxsweep cannot trace this application at {where}\nThat line {fault}\n"
        f"{remedy} Or use hydra/launcher=basic, which runs one job at a time."
    )
