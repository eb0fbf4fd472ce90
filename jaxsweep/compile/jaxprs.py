"""Reading and replaying a traced program: its equations, the arrays that it closes over, and what it costs."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxsweep import unstable

T = TypeVar("T")

_PRODUCTS = {"dot_general", "conv_general_dilated"}
_THICK = 16
_OPAQUE = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}


def opened(closed: Any) -> Any:
    """A program without the values of its constants."""
    return getattr(closed, "jaxpr", closed)


def inner(eqn: Any) -> Iterator[Any]:
    """The programs inside an equation."""
    for parameter in eqn.params.values():
        for item in parameter if isinstance(parameter, tuple | list) else [parameter]:
            if hasattr(item, "eqns"):
                yield item


def called(eqn: Any) -> Any:
    """The program that an equation does nothing but call, or None."""
    return next(inner(eqn)) if eqn.primitive in unstable.CALLS else None


def is_opaque(eqn: Any) -> bool:
    """Whether it calls out of JAX, to code that the lowered text does not show."""
    return eqn.primitive.name in _OPAQUE


def calls_out(eqn: Any) -> bool:
    """The same, or a debugging callback, which changes no result but may raise."""
    return is_opaque(eqn) or eqn.primitive.name == "debug_callback"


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
    outputs: Sequence[int] | None = None,
) -> list[Any]:
    """Replays a program, with `apply` for each equation. If `outputs` lists some, only what they need is done."""
    jaxpr = opened(closed)
    constants = getattr(closed, "consts", ()) if constants is None else constants
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
    wanted = jaxpr.outvars if outputs is None else [jaxpr.outvars[place] for place in outputs]

    def read(var: Any) -> Any:
        return var.val if isinstance(var, unstable.Literal) else values[var]

    for eqn in jaxpr.eqns if outputs is None else _leading_to(wanted, jaxpr.eqns):
        values.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, wanted))


def _leading_to(wanted: Sequence[Any], eqns: Sequence[Any]) -> list[Any]:
    needed, kept = set(map(id, wanted)), []
    for eqn in reversed(eqns):
        if needed.intersection(map(id, eqn.outvars)):
            needed.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Each equation at any depth, with the number of times that scans repeat it."""
    for eqn in jaxpr.eqns:
        yield eqn, repeats
        for nested in inner(eqn):
            yield from equations(nested, repeats * eqn.params.get("length", 1))


def constants(closed: Any) -> Iterator[Any]:
    """The arrays that a program closes over, which JAX may keep out of the lowered text."""
    yield from getattr(closed, "consts", ())
    variables = [*opened(closed).outvars]
    for eqn in closed.eqns:
        variables += eqn.invars
        for nested in inner(eqn):
            yield from constants(nested)
    yield from (var.val for var in variables if isinstance(var, unstable.Literal) and np.ndim(var.val))


def add_array(digest: Any, value: Any) -> None:
    if jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    digest.update(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def outline(programs: Sequence[Any]) -> str:
    """A digest of programs' equations and numbers. It is far quicker to get than their lowered text."""
    digest = hashlib.sha256()

    def add(closed: Any) -> None:
        jaxpr = opened(closed)
        numbers = {var: number for number, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def named(variables: Sequence[Any]) -> list[int | None]:
            for var in variables:
                if isinstance(var, unstable.Literal):
                    add_array(digest, var.val)
            return [None if isinstance(var, unstable.Literal) else numbers[var] for var in variables]

        for value in getattr(closed, "consts", ()):
            if not unstable.is_tracer(value):
                add_array(digest, value)
        for eqn in jaxpr.eqns:
            plain = [value for value in eqn.params.values() if _is_plain(value)]
            digest.update(repr((eqn.primitive.name, named(eqn.invars), plain)).encode())
            numbers.update((var, len(numbers)) for var in eqn.outvars)
            for nested in inner(eqn):
                add(nested)
        digest.update(repr(named(jaxpr.outvars)).encode())

    for program in programs:
        add(program)
    return digest.hexdigest()


def _is_plain(parameter: Any) -> bool:
    if isinstance(parameter, tuple):
        return all(map(_is_plain, parameter))
    return isinstance(parameter, int | float | np.number | np.dtype)


def precision(jaxpr: Any) -> str:
    """The float type that a program computes in, and any narrower one that it multiplies in."""
    products = [eqn for eqn, _ in equations(jaxpr) if eqn.primitive.name in _PRODUCTS]
    narrow = {str(eqn.invars[0].aval.dtype) for eqn in products} & {"bfloat16", "float16"}
    return str(jax.dtypes.canonicalize_dtype(float)) + "".join(f", with {t} products" for t in sorted(narrow))


class Cost(NamedTuple):
    """Rough sizes of a program.

    Attributes:
        largest: The bytes of the largest array that it makes.
        total: The bytes of all the arrays that it makes.
        multiplications: Those in its products of two matrices. Thin ones, which batching thickens, do not count.
        open_ended: It has a loop whose length is not known, and which counts as one turn.
        calls_out: It always calls out of JAX, which may take any time.
    """

    operations: int
    largest: int
    total: int
    multiplications: int
    convolves: bool = False
    open_ended: bool = False
    calls_out: bool = False

    @classmethod
    def of(cls, jaxpr: Any, own_loops: int) -> "Cost":
        """`own_loops` is one for a task, whose steps the engine loops over."""
        found = list(equations(jaxpr))
        sizes = [(_bytes(var), repeats) for eqn, repeats in found for var in eqn.outvars]
        return cls(
            operations=max(1, sum(repeats for _, repeats in found)),
            largest=max([8, *(size for size, _ in sizes)]),
            total=max(8, sum(size * repeats for size, repeats in sizes)),
            multiplications=sum(_multiplications(eqn) * repeats for eqn, repeats in found),
            convolves=any(eqn.primitive is jax.lax.conv_general_dilated_p for eqn, _ in found),
            open_ended=sum(eqn.primitive is jax.lax.while_p for eqn, _ in found) > own_loops,
            calls_out=_always_calls_out(jaxpr),
        )


def _always_calls_out(jaxpr: Any) -> bool:
    certain = [eqn for eqn in jaxpr.eqns if eqn.primitive is not jax.lax.cond_p]
    return any(is_opaque(eqn) or any(map(_always_calls_out, inner(eqn))) for eqn in certain)


def _bytes(var: Any) -> int:
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0


def _multiplications(eqn: Any) -> int:
    if eqn.primitive is not jax.lax.dot_general_p:
        return 0
    (summed, _), (batched, _) = eqn.params["dimension_numbers"]
    left, right = (var.aval for var in eqn.invars)
    inner = math.prod(left.shape[axis] for axis in (*summed, *batched))
    return left.size * right.size // inner if min(left.size, right.size) >= _THICK * inner > 0 else 0
