"""Reading and replaying a traced program: its equations, and the arrays that it closes over."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax

from jaxsweep import unstable

T = TypeVar("T")

_PRODUCTS = {"dot_general", "conv_general_dilated"}
_OPAQUE = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}


class Closed(NamedTuple):
    """A program with the values of its constants."""

    jaxpr: Any
    consts: Sequence[Any]


class Handed(NamedTuple):
    """Stands for a constant that another program hands on, as its output at this place."""

    place: int


def opened(closed: Any) -> Any:
    """A program without the values of its constants."""
    return getattr(closed, "jaxpr", closed)


def inner(eqn: Any) -> Iterator[Any]:
    """The programs inside an equation. A loop's test comes before its body."""
    is_loop = eqn.primitive is jax.lax.while_p
    for parameter in (eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]) if is_loop else eqn.params.values():
        for item in parameter if isinstance(parameter, tuple | list) else [parameter]:
            if hasattr(item, "eqns"):
                yield item


def called(eqn: Any) -> Any:
    """The program that an equation does nothing but call, or None."""
    return next(inner(eqn)) if eqn.primitive in unstable.CALLS else None


def only_logs(eqn: Any) -> bool:
    """Whether it is a print, or a callback that gives nothing back."""
    return eqn.primitive.name in ("debug_print", "debug_callback", "io_callback") and not eqn.outvars


def is_opaque(eqn: Any) -> bool:
    """Whether it gets a value from outside JAX, from code that the lowered text does not show."""
    return eqn.primitive.name in _OPAQUE and not only_logs(eqn) and unstable.equinox_messages(eqn) is None


def calls_out(eqn: Any) -> bool:
    """The same, or a check or a callback that logs, which changes no result but may raise."""
    return eqn.primitive.name in _OPAQUE or only_logs(eqn)


def runs_python(eqn: Any) -> bool:
    """Whether it calls the user's own Python code."""
    return (only_logs(eqn) or is_opaque(eqn)) and "callback" in eqn.params


def while_parts(eqn: Any, values: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """A loop's inputs as the constants of its test, those of its body, and its carry."""
    tested = eqn.params["cond_nconsts"]
    used = tested + eqn.params["body_nconsts"]
    return list(values[:tested]), list(values[tested:used]), list(values[used:])


def scan_parts(eqn: Any, values: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """A scan's inputs as its constants, its carry and what it scans over, which has one more axis than in the body."""
    body = opened(eqn.params["jaxpr"])

    def unstacked(outer: Sequence[Any], within: Sequence[Any]) -> int:
        return sum(a.aval.shape == b.aval.shape for a, b in zip(outer, within, strict=True))

    scanned = unstacked(eqn.invars, body.invars)
    carried = scanned - unstacked(eqn.outvars, body.outvars)
    return list(values[:carried]), list(values[carried:scanned]), list(values[scanned:])


def evaluate(
    closed: Any,
    arguments: Sequence[Any],
    apply: Callable[[Any, Sequence[Any]], Sequence[Any]] = unstable.bind,
    constants: Sequence[Any] | None = None,
    literal: Callable[[Any, Any], Any] = lambda value, aval: value,
) -> list[Any]:
    """Replays a program, with `apply` for each equation."""
    jaxpr = opened(closed)
    constants = getattr(closed, "consts", ()) if constants is None else constants
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
    return computed(jaxpr.eqns, values, jaxpr.outvars, apply, literal)


def computed(
    eqns: Sequence[Any],
    values: dict[Any, Any],
    wanted: Sequence[Any],
    apply: Callable[[Any, Sequence[Any]], Sequence[Any]] = unstable.bind,
    literal: Callable[[Any, Any], Any] = lambda value, aval: value,
) -> list[Any]:
    """Adds what some equations compute to `values`, and returns those of the `wanted` variables."""

    def read(var: Any) -> Any:
        return literal(var.val, var.aval) if isinstance(var, unstable.Literal) else values[var]

    for eqn in eqns:
        values.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, wanted))


def can_rebuild(eqn: Any) -> bool:
    plain_cond = eqn.primitive is jax.lax.cond_p and not eqn.params.get("branches_platforms")
    is_loop = eqn.primitive in (jax.lax.scan_p, jax.lax.while_p)
    return plain_cond or is_loop or eqn.primitive.name == "shard_map" or called(eqn) is not None


def rebuilt(eqn: Any, values: Sequence[Any], run: Callable[..., list[Any]]) -> list[Any]:
    """Applies a call, a `cond` or a loop, with `run(place, program, *arguments)` for each of its `inner` programs."""
    if (program := called(eqn)) is not None:
        return run(0, program, *values)
    if eqn.primitive.name == "shard_map":
        return list(unstable.sharded(eqn, functools.partial(run, 0, eqn.params["jaxpr"]))(*values))
    if eqn.primitive is jax.lax.cond_p:
        branches = [functools.partial(run, *each) for each in enumerate(eqn.params["branches"])]
        return jax.lax.switch(values[0], branches, *values[1:])
    if eqn.primitive is jax.lax.while_p:
        tested, used, first = while_parts(eqn, values)
        test, body = (functools.partial(run, *each) for each in enumerate(inner(eqn)))
        return jax.lax.while_loop(lambda c: test(*tested, *c)[0], lambda c: body(*used, *c), first)
    used, first, scanned = scan_parts(eqn, values)

    def turn(carry: list[Any], sliced: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = run(0, eqn.params["jaxpr"], *used, *carry, *sliced)
        return outputs[: len(first)], outputs[len(first) :]

    options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = jax.lax.scan(turn, first, scanned, **options)
    return [*last, *stacked]


def read_variables(jaxpr: Any) -> set[int]:
    """The ids of those that the program reads."""
    return {id(var) for eqn in jaxpr.eqns for var in eqn.invars} | set(map(id, jaxpr.outvars))


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Each equation at any depth, with the number of times that scans repeat it. A list stands for a program."""
    for eqn in getattr(jaxpr, "eqns", jaxpr):
        yield eqn, repeats
        for nested in inner(eqn):
            yield from equations(nested, repeats * eqn.params.get("length", 1))


def precision(jaxpr: Any, rounded_products: str | None) -> str:
    """The float type that a program computes in, and any narrower ones that it multiplies in on a platform."""

    def multiplied_in(eqn: Any) -> str | None:
        dtype, asked = str(eqn.invars[0].aval.dtype), eqn.params["precision"]
        if dtype != "float32":
            return dtype if dtype in ("bfloat16", "float16") else None
        if isinstance(asked, jax.lax.DotAlgorithmPreset):
            return asked.name
        is_exact = isinstance(asked, tuple) and set(asked) == {jax.lax.Precision.HIGHEST}
        return None if is_exact else rounded_products

    narrow = {multiplied_in(eqn) for eqn, _ in equations(jaxpr) if eqn.primitive.name in _PRODUCTS}
    return str(jax.dtypes.canonicalize_dtype(float)) + "".join(
        f", with {t} products" for t in sorted(filter(None, narrow))
    )


def size(var: Any) -> int:
    """In bytes."""
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0
