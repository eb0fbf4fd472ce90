"""A job's jitted calls. A long one is handed to the launcher, and comes back computed with those of other jobs."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep import platforms, unstable
from jaxsweep.compile import forms, jaxprs, obstacles, states
from jaxsweep.compile.catalog import software
from jaxsweep.compile.cost import Cost
from jaxsweep.errors import one_line
from jaxsweep.launcher import jobs, messages
from jaxsweep.launcher.messages import Line, Operands
from jaxsweep.launcher.team import Team
from jaxsweep.values.digests import digest

_LONG_OPERATIONS = 100_000  # So many take a CPU some hundredths of a second, however small they are.
_LONG_BYTES = 2**30  # And a call that makes so many bytes takes it some tenths.
_WORK_FOR_A_BYTE = 200  # The bytes that a call must make for each one that goes to another process or comes back.
_FREE_BYTES = 2**20  # So many go there in about a millisecond.


class Call(NamedTuple):
    """What is known of a long program. It has no `form` if it cannot be batched, and then a `reason`."""

    form: forms.Form | None
    constants: Operands
    reason: str = ""


class Calls:
    """`settings` are the launcher's."""

    def __init__(self, line: Line, settings: Any) -> None:
        self._line, self._team, self._is_inside = line, Team(line, settings), False
        self._known: weakref.WeakKeyDictionary[Any, Call | None] = weakref.WeakKeyDictionary()

    def __call__(self, closed: Any, arguments: Sequence[Any], shardings: Sequence[Any]) -> list[Any] | None:
        if self._is_inside or threading.current_thread() is not threading.main_thread():
            return None
        self._is_inside = True
        try:
            if closed not in self._known:
                self._known[closed] = _examined(closed)
            if (call := self._known[closed]) is None:
                return None
            if call.form is None or any(len(each.devices()) > 1 for each in arguments if isinstance(each, jax.Array)):
                self._line.send(messages.Unbatched(call.reason or "their arguments are on several devices"))
                return None
            outputs = self._asked(closed, call.form, call.constants, arguments)
            return outputs and list(map(_restored, outputs, closed.out_avals, shardings))
        finally:
            self._is_inside = False

    def _asked(self, closed: Any, form: forms.Form, constants: Operands, arguments: Sequence[Any]) -> list[Any] | None:
        given = _operands([_on_host(*each) for each in zip(arguments, closed.in_avals, strict=True)])
        operands = Operands(constants.digests + given.digests, constants.arrays + given.arrays)
        platform = platforms.current()
        shared = digest(repr((software(platform.name), form.digest)))
        identity = digest(repr((shared, operands.digests)))
        self._line.send(messages.Asked(shared, identity, operands, not platform.shares_host_memory, jobs.peak_memory()))
        errors: list[Exception] = []

        def hear(slot: int, values: Sequence[Any]) -> None:
            """An error is this job's alone, so it waits until the others have their outputs."""
            ticket: Any = form.constants[slot]
            try:
                if not errors:
                    pairs = zip(
                        jax.device_put(list(values), platforms.host_devices()[0]), ticket.eqn.invars, strict=True
                    )
                    ticket.callback(*(states.typed(value, var.aval) for value, var in pairs))
            except Exception as error:
                errors.append(error)

        while not isinstance(message := self._line.receive(), messages.Answer):
            if isinstance(message, messages.Lead):
                self._line.send(self._team.computed(closed, form, shared, message.lanes, hear))
            else:
                hear(message.slot, message.values)
        for error in errors:
            raise error
        return message.outputs


def _examined(closed: Any) -> Call | None:
    """None for a short program."""
    cost, nothing = Cost.of(closed.jaxpr.eqns), Operands([], [])
    moved = sum(map(jaxprs.size, [*closed.jaxpr.constvars, *closed.jaxpr.invars, *closed.jaxpr.outvars]))
    if (cost.operations < _LONG_OPERATIONS and cost.total < _LONG_BYTES) or cost.total < _WORK_FOR_A_BYTE * (
        moved - _FREE_BYTES
    ):
        return None
    equations = [eqn for eqn, _ in jaxprs.equations(closed.jaxpr)]
    if reason := obstacles.solitary(equations) or obstacles.opaque(equations):
        return Call(None, nothing, reason)
    try:
        if not all(type(aval) is unstable.ShapedArray for aval in (*closed.in_avals, *closed.out_avals)):
            return Call(None, nothing, "they change a ref in place")
        form = forms.of(closed)
    except Exception as error:
        return Call(None, nothing, one_line(error))
    if form.calls_out:
        return Call(None, nothing, "they have a callback inside a library's own operation")
    # Copies, because JAX too would have kept the constants as they are now.
    constants = [np.zeros((), np.int32) if isinstance(each, forms.Ticket) else each.copy() for each in form.constants]
    return Call(form, _operands(constants))


def _operands(arrays: list[np.ndarray]) -> Operands:
    return Operands([forms.constants_digest([array]) for array in arrays], arrays)


def _on_host(value: Any, aval: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(value)) if states.is_key(aval) else np.asarray(value, aval.dtype)


def _restored(array: np.ndarray, aval: Any, sharding: Any) -> Any:
    """An output as JAX would have returned it."""
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    output = states.typed(jnp.asarray(array), aval)
    output = unstable.weakened(output) if aval.weak_type else output
    return jax.device_put(output, sharding) if isinstance(sharding, jax.sharding.Sharding) else output
