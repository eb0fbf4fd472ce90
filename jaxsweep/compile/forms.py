"""A traced program as a form and its constants. Programs of one form differ only in numbers, and can be one."""

import enum
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import jaxprs
from jaxsweep.values import digests

_PLAIN = (type(None), bool, int, float, str, enum.Enum, np.number, np.dtype, type)


class Ticket(np.ndarray):
    """A constant that stands for a print or a callback, so that programs which differ in those can be one."""

    callback: Callable[..., Any]
    eqn: Any

    @classmethod
    def of(cls, eqn: Any, callback: Callable[..., Any] | None = None) -> "Ticket":
        """For an equation's own callback, unless another is given."""
        callback = callback or eqn.params.get("callback") or functools.partial(_printed, eqn)
        ticket = np.array(next(_ticket_numbers), np.int32).view(cls)
        ticket.eqn = eqn
        ticket.callback = _callbacks[int(ticket)] = callback
        return ticket


def slot_name(slot: int, constant: np.ndarray) -> str:
    """That of the input which takes a constant's place. A callback that is given nothing is the same in every run."""
    eqn = constant.eqn if isinstance(constant, Ticket) else None
    logs_a_run = eqn is not None and jaxprs.only_logs(eqn) and (eqn.invars or "callback" not in eqn.params)
    return f"{LOGGING if logs_a_run else '_constant'} {slot}"


LOGGING = "_logging"
NO_TICKET = 0  # That of a lane which only fills a chunk.
_ticket_numbers = itertools.count(1)
_callbacks: "weakref.WeakValueDictionary[int, Callable[..., Any]]" = weakref.WeakValueDictionary()
_CALLBACK = -1  # The place of an equation's ticket among its operands.


def _printed(eqn: Any, *values: Any) -> None:
    unstable.bind(eqn, values)


def _redeemed(ticket: Any, *values: Any) -> Any:
    return None if int(ticket) == NO_TICKET else _callbacks[int(ticket)](*values)


def _with_ticket(eqn: Any, ticket: Any, values: Sequence[Any]) -> Sequence[Any]:
    if not jaxprs.only_logs(eqn):
        return jax.pure_callback(_redeemed, [var.aval for var in eqn.outvars], ticket, *values)
    jax.debug.callback(_redeemed, ticket, *values, ordered=unstable.is_ordered(eqn))
    return []


class Form(NamedTuple):
    """Attributes:
    digest: Of everything that the program computes, apart from its `constants`.
    constants: The finite numbers and arrays in it that could be inputs. A place in this list is a slot.
    sites: Where each constant stands, or each inner program that has some: its owner, its place there, and its form.
    calls_out: Whether it has a callback whose code neither the digest nor a `Ticket` covers.
    """

    digest: str
    constants: list[np.ndarray]
    sites: list[tuple[Any, int, "Form | None"]]
    calls_out: bool


_inner_forms: "weakref.WeakKeyDictionary[Any, Form]" = weakref.WeakKeyDictionary()
_lowered: dict[Any, str] = {}


def of(closed: Any, names: Sequence[str] | None = None) -> Form:
    """`names` stand for the inputs. One that the program does not read then makes no difference."""
    walk = _Walk(closed, names)
    for eqn in walk.jaxpr.eqns:
        walk.add(eqn)
    walk.parts.append([walk.atom(var, "output", place) for place, var in enumerate(walk.jaxpr.outvars)])
    return Form(digests.digest(repr(walk.parts)), walk.constants, walk.sites, walk.calls_out)


def constants_digest(constants: Sequence[Any]) -> str:
    digest = hashlib.sha256()
    for constant in constants:
        if not isinstance(constant, Ticket):
            digest.update(np.ascontiguousarray(constant).reshape(-1).view(np.uint8).data)
    return digests.short(digest)


def computation(closed: Any) -> tuple[str, str]:
    """Equal for two inner programs that give the same outputs."""
    form = _inner_form(closed)
    return form.digest, constants_digest(form.constants)


def exactly(closed: Any) -> Hashable:
    """Equal for two inner programs that compute the same, constants included."""
    form = _inner_form(closed)
    if form.calls_out:
        return id(jaxprs.opened(closed))
    return form.digest, b"".join(constant.tobytes() for constant in form.constants)


def _inner_form(closed: Any) -> Form:
    if len(getattr(closed, "consts", ())):
        return of(closed)
    jaxpr = jaxprs.opened(closed)
    if jaxpr not in _inner_forms:  # JAX keeps one program for each of its jitted functions.
        _inner_forms[jaxpr] = of(closed)
    return _inner_forms[jaxpr]


class _Walk:
    def __init__(self, closed: Any, names: Sequence[str] | None) -> None:
        self.jaxpr = jaxprs.opened(closed)
        # A library's own primitive may hold a program whose constants it passes in as operands. Newer JAX leaves
        # their tracers attached to it.
        consts = getattr(closed, "consts", ())
        consts = () if any(map(unstable.is_tracer, consts)) else consts
        inputs = [*self.jaxpr.constvars[len(consts) :], *self.jaxpr.invars]
        self.parts: list[Any] = [[unstable.type_of(var) for var in inputs] if names is None else []]
        self.constants: list[np.ndarray] = []
        self.sites: list[tuple[Any, int, Form | None]] = []
        self.calls_out = False
        types = list(map(unstable.type_of, inputs))
        self._names: dict[Any, Any] = {
            var: -1 - place if names is None else (names[place], types[place]) for place, var in enumerate(inputs)
        }
        self._consts = dict(zip(self.jaxpr.constvars, enumerate(consts), strict=False))
        self._count = 0

    def _next(self) -> int:
        self._count += 1
        return self._count

    def atom(self, var: Any, owner: Any, place: int) -> Any:
        if isinstance(var, unstable.Literal):
            return self._constant(var.val, var, owner, place)
        if var not in self._names:
            index, value = self._consts[var]
            kind = value if isinstance(value, jaxprs.Handed) else self._constant(value, var, "const", index)
            self._names[var] = self._next(), kind, unstable.type_of(var)
        return self._names[var]

    def _constant(self, value: Any, var: Any, owner: Any, place: int) -> tuple[str, ...]:
        aval, kind = var.aval, unstable.type_of(var)
        if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended):
            return kind, constants_digest([jax.random.key_data(value)])
        array = np.asarray(value, aval.dtype)
        if array.dtype.kind in "fcV" and not (array.size and array.dtype.itemsize and np.isfinite(array).all()):
            return kind, constants_digest([array])  # Where NaN and infinity stand decides a run's status.
        self.constants.append(array)
        self.sites.append((owner, place, None))
        return (kind,)

    def add(self, eqn: Any) -> None:
        inputs = [self.atom(var, id(eqn), place) for place, var in enumerate(eqn.invars)]
        inner, steers = [], jaxprs.can_rebuild(eqn)
        for place, program in enumerate(jaxprs.inner(eqn)):
            form = _inner_form(program)
            has_fixed_ticket = not steers and any(isinstance(constant, Ticket) for constant in form.constants)
            self.calls_out |= form.calls_out or has_fixed_ticket
            inner.append(form.digest if steers else (form.digest, constants_digest(form.constants)))
            if steers and form.constants:
                self.constants += form.constants
                self.sites.append((id(eqn), place, form))
        if jaxprs.only_logs(eqn) or (jaxprs.is_opaque(eqn) and eqn.primitive.name == "pure_callback"):
            self.constants.append(Ticket.of(eqn))
            self.sites.append((id(eqn), _CALLBACK, None))
        else:
            self.calls_out |= jaxprs.is_opaque(eqn)
        self._names.update((var, self._next()) for var in eqn.outvars)
        types = list(map(unstable.type_of, eqn.outvars))
        self.parts.append((eqn.primitive.name, parameters(eqn), inputs, inner, types))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN) or hasattr(value, "eqns")


def _shown(value: Any) -> Any:
    return tuple(map(_shown, value)) if isinstance(value, tuple) else None if hasattr(value, "eqns") else value


def parameters(eqn: Any) -> Any:
    """What tells this use of a primitive from another. If its parameters cannot be read, that is what it lowers to."""
    name, params = eqn.primitive.name, eqn.params
    if eqn.primitive is jax.lax.scan_p:
        return params["length"], params["reverse"]
    if name == "shard_map":
        return [repr(value) for key, value in params.items() if key != "jaxpr"]
    if jaxprs.calls_out(eqn):
        return unstable.equinox_messages(eqn), unstable.is_ordered(eqn)
    if jaxprs.called(eqn) is not None or name in ("custom_vmap_call", "while"):
        return None
    if name.startswith("random_"):  # A key's type names its generator.
        params = {key: value for key, value in params.items() if key != "impl"} | unstable.random_context(eqn)
    if unstable.is_jax_primitive(eqn.primitive) and all(map(_is_plain, params.values())):
        return [(key, _shown(value)) for key, value in params.items()]
    shapes = tuple(jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars)
    key = eqn.primitive, tuple(params.items()), shapes
    if key not in _lowered:  # JAX requires that parameters can be hashed.
        lowered = jax.jit(lambda *values: unstable.bind(eqn, values), keep_unused=True).lower(*shapes)
        _lowered[key] = digests.digest(lowered.as_text())
    return _lowered[key]


def forget() -> None:
    """Clears the caches, JAX's own too. They would miss a change to a global that an inner function reads."""
    jax.clear_caches()
    _inner_forms.clear()
    _lowered.clear()


def replay(
    closed: Any, form: Form, slots: Mapping[int, Any], arguments: Sequence[Any], constants: Sequence[Any] | None = None
) -> list[Any]:
    """Evaluates a program with other values in some of its slots."""
    constants = list(getattr(closed, "consts", ()) if constants is None else constants)
    operands: dict[Any, dict[int, Any]] = {}
    inner: dict[Any, dict[int, tuple[Form, dict[int, Any]]]] = {}
    first = 0
    for owner, place, nested in form.sites:
        count = 1 if nested is None else len(nested.constants)
        own = {slot - first: value for slot, value in slots.items() if first <= slot < first + count}
        if own and nested is None:
            operands.setdefault(owner, {})[place] = jnp.asarray(own[0])
        elif own and nested is not None:
            inner.setdefault(owner, {})[place] = nested, own
        first += count

    def replaced(owner: Any, values: Sequence[Any]) -> list[Any]:
        return [operands.get(owner, {}).get(place, value) for place, value in enumerate(values)]

    def apply(eqn: Any, values: Sequence[Any]) -> Sequence[Any]:
        if _CALLBACK in operands.get(id(eqn), ()):
            return _with_ticket(eqn, operands[id(eqn)][_CALLBACK], replaced(id(eqn), values))
        if id(eqn) not in inner:
            return unstable.bind(eqn, replaced(id(eqn), values))

        def run(place: int, program: Any, *given: Any) -> list[Any]:
            if place not in inner[id(eqn)]:
                return jaxprs.evaluate(program, given)
            return replay(program, *inner[id(eqn)][place], given)

        return jaxprs.rebuilt(eqn, replaced(id(eqn), values), run)

    return replaced("output", jaxprs.evaluate(closed, arguments, apply, replaced("const", constants)))
