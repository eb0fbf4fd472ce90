"""Computing one long call for several jobs. A program cannot be sent to another process, so one of them does it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep.compile import forms, states
from jaxsweep.compile.forms import Ticket
from jaxsweep.compile.health import Health
from jaxsweep.compile.identity import Identity
from jaxsweep.compile.numbers import Arithmetic
from jaxsweep.compile.outputs import Outputs
from jaxsweep.compile.program import Member, Program
from jaxsweep.compile.recording import of_function
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.settings import Settings
from jaxsweep.errors import one_line
from jaxsweep.launcher import messages
from jaxsweep.launcher.messages import Line, Operands
from jaxsweep.schedule import events
from jaxsweep.schedule.assignment import Assignment, Span
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.machine import Machine
from jaxsweep.schedule.scheduler import Scheduler
from jaxsweep.values.digests import digest

_KEPT_PROGRAMS = 8


class Team:
    """It keeps what it has compiled, as an application may make the same call again and again."""

    def __init__(self, line: Line, settings: Any) -> None:
        self._line, self._settings = line, settings
        self._compiled: dict[str, tuple[Program, Scheduler]] = {}

    def computed(
        self, closed: Any, form: forms.Form, name: str, lanes: Sequence[Operands], hear: Callable[[int, Any], None]
    ) -> messages.Computed:
        """`hear` takes the callbacks of the first lane, which is this job's own."""

        def forward(lane: int, slot: int, *given: Any) -> None:
            values = [np.asarray(states.untyped(value)) for value in given]
            self._line.send(messages.Heard(lane, slot, values))
            if not lane:
                hear(slot, values)

        tickets = {
            slot: [Ticket.of(own.eqn, functools.partial(forward, lane, slot)) for lane in range(len(lanes))]
            for slot, own in enumerate(form.constants)
            if isinstance(own, Ticket)
        }
        try:
            return messages.Computed(self._outputs(closed, form, name, lanes, tickets))
        except Exception as error:
            return messages.Computed([one_line(error)] * len(lanes))

    def _outputs(
        self, closed: Any, form: forms.Form, name: str, lanes: Sequence[Operands], tickets: dict[int, list[Ticket]]
    ) -> list[Any]:
        count, own = len(form.constants), lanes[0]
        varying = _varying(closed, count, lanes) | set(tickets)
        differing: dict[int, Any] = {place: [each.arrays[place] for each in lanes] for place in varying} | tickets
        names = {place: forms.slot_name(place, column[0]) for place, column in differing.items()}
        columns = {names[place]: np.stack(column) for place, column in differing.items()}
        shared = {place: own.arrays[place] for place in range(count, len(own.arrays)) if place not in varying}
        key = digest(repr((name, sorted(varying), [own.digests[at] for at in range(count) if at not in varying])))
        inputs = Inputs(np.zeros(len(lanes), np.uint32), columns)
        if key not in self._compiled:
            self._compiled = dict(list(self._compiled.items())[1 - _KEPT_PROGRAMS :])
            program = _program(key, closed, form, names, inputs, shared)
            self._compiled[key] = program, Scheduler(shared, self._settings["chunk_size"], watched=False)
        program, scheduler = self._compiled[key]
        found: list[Any] = [None] * len(lanes)

        def collect(event: events.Event) -> None:
            if isinstance(event, events.Finished):
                for row, lane in enumerate(event.identities):
                    found[int(lane)] = [event.arrays["outputs", place][row] for place in range(len(closed.out_avals))]
            elif isinstance(event, events.Failed):
                for lane in event.identities:
                    found[int(lane)] = event.cause

        scheduler.share(shared)
        line = events.Line(collect, lambda *state: None)
        scheduler.run([self._assignment(program, inputs)], line, keep=True, tolerant=True)
        return found

    def _assignment(self, program: Program, inputs: Inputs) -> Assignment:
        count, span = len(inputs.seed), Span(0, 0, 0, 0)
        member = Member(program, {}, "", Arithmetic(), 0, Identity(program.key, np.zeros(2, np.uint64), {}))
        names = np.array([f"{lane:08}" for lane in range(count)], "S32")
        lanes = Chunk(names, names, np.zeros(count, int), inputs, np.zeros(count))
        machine = Machine.of(self._settings["devices"], self._settings["memory"], float64=False)
        return Assignment("", program, [member], machine, lanes, span, "never", lanes, span, is_patient=True)


def _varying(closed: Any, constants: int, lanes: Sequence[Operands]) -> set[int]:
    """The operands that differ between lanes. One that looks like an output may well be that output next time."""
    differing = {
        place
        for place, digests in enumerate(zip(*(each.digests for each in lanes), strict=True))
        if len(set(digests)) > 1
    }
    returned = {(aval.shape, aval.dtype) for aval in closed.out_avals if aval.size > 1}
    fed_back = {place for place, aval in enumerate(closed.in_avals, constants) if (aval.shape, aval.dtype) in returned}
    return differing | fed_back


def _program(key: str, closed: Any, form: forms.Form, names: dict[int, str], inputs: Inputs, shared: Any) -> Program:
    count = len(form.constants)

    def lane(given: Inputs, shared: Any) -> dict[str, Any]:
        operands = shared | {place: given.values[name] for place, name in names.items()}
        arguments = [states.typed(operands[place], aval) for place, aval in enumerate(closed.in_avals, count)]
        outputs = forms.replay(closed, form, {slot: operands[slot] for slot in names if slot < count}, arguments)
        return {"outputs": [np.zeros(0) if each.dtype == jax.dtypes.float0 else each for each in map(_array, outputs)]}

    one = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[1:], column.dtype), inputs)
    whole = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), shared)
    settings = Settings(0, None, False, False, (), 0, 0)
    return Program(key, settings, of_function(lane, one, whole), Health([], [], []), Outputs([], {}), whole)


def _array(output: Any) -> Any:
    return output if hasattr(output, "dtype") and output.dtype == jax.dtypes.float0 else states.untyped(output)
