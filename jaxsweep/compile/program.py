"""A program is what runs of one form compute. A member is one group's use of it, with that group's constants."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import cutting, forms, jaxprs, lapack, obstacles
from jaxsweep.compile.constants import Held
from jaxsweep.compile.cost import Cost
from jaxsweep.compile.health import Health, Written
from jaxsweep.compile.identity import Identity
from jaxsweep.compile.numbers import Arithmetic
from jaxsweep.compile.outputs import Outputs
from jaxsweep.compile.recording import Recording, with_slots
from jaxsweep.compile.stages import Stepped, Whole
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.settings import Settings
from jaxsweep.values import rounding
from jaxsweep.values.digests import digest


@dataclasses.dataclass(frozen=True)
class Stage:
    """One of a run's functions, with the shapes of its arguments and its `lapack.safe_lanes`."""

    name: str
    arguments: tuple[Any, ...]
    traced: Any
    safe_lanes: int

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> "Stage":
        traced = jax.jit(lambda *given: function(*given), keep_unused=True).trace(*arguments)
        equations = [eqn for eqn, _ in jaxprs.equations(traced.jaxpr.jaxpr)]
        return cls(function.__name__, arguments, traced, lapack.safe_lanes(equations))


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """It serves runs of any length, so of its `settings` the `steps` say only whether it has any.

    Attributes:
        key: Tells it from the other programs of this sweep.
        shared: The shapes of the data that it is given.
        slots: Those of its constants that are inputs, with their names.
        is_cut: It is a function's, and its steps are the turns of that function's main loop.
        steps_at_once: The fixed length of the inner loop in which it takes its steps.
    """

    key: str
    settings: Settings
    recording: Recording
    health: Health
    outputs: Outputs
    shared: Any
    slots: Mapping[int, str] = dataclasses.field(default_factory=dict)
    is_cut: bool = False
    steps_at_once: int = 1

    @property
    def inputs(self) -> Inputs:
        return self.recording.inputs

    @functools.cached_property
    def solitary(self) -> str:
        """Why its runs go alone, each under a plain `jax.jit`. Empty if they can be batched."""
        return obstacles.solitary(self.recording.equations())

    @functools.cached_property
    def tickets(self) -> list[int]:
        """The slots of its prints and logging callbacks. They are always inputs, so that each run logs just once."""
        return [slot for slot in range(len(self.recording.constants)) if self.slot_name(slot).startswith(forms.LOGGING)]

    def slot_name(self, slot: int) -> str:
        return forms.slot_name(slot, self.recording.constants[slot])

    @functools.cached_property
    def places_itself(self) -> bool:
        """Whether it needs the devices as a plain `jax.jit` has them, so that its lanes can only be on the first."""
        return bool(self.solitary) or any(map(unstable.devices_named, self.recording.equations()))

    @functools.cached_property
    def run(self) -> Stepped | Whole:
        if not self.settings.steps:
            return Whole(self.recording)
        return Stepped(self.recording, self.settings, self.health, self.steps_at_once)

    @functools.cached_property
    def stages(self) -> list[Stage]:
        """Traced on first use, which a sweep that finds all its runs in the store never comes to."""
        common, span = _definite((self.inputs, self.shared)), jax.ShapeDtypeStruct((3,), np.int32)
        if isinstance(self.run, Whole):
            return [Stage.of(self.run.finish, *common, [], [], span)]
        start = Stage.of(self.run.start, *common)
        running = (*common, *_definite(start.traced.out_info), span)
        return [start, Stage.of(self.run.advance, *running), Stage.of(self.run.finish, *running)]

    @functools.cached_property
    def peek(self) -> Stage | None:
        """The stage that gives a cut function's curves so far, if it has any."""
        if not (isinstance(self.run, Stepped) and self.is_cut and "curves" in self.recording.results):
            return None
        return Stage.of(self.run.peek, *self.hot.arguments)

    @property
    def hot(self) -> Stage:
        """The stage that takes the time: `advance`, or `finish` if there are no steps."""
        return self.stages[len(self.stages) // 2]

    @functools.cached_property
    def cost(self) -> Cost:
        """That of one step, or of a run without steps."""
        return Cost.of(self.recording.hot.jaxpr.eqns)

    @functools.cached_property
    def precisions(self) -> Callable[[str | None], str]:
        """From what a platform rounds products to, to the precision of this program there."""
        return functools.cache(functools.partial(jaxprs.precision, self.recording.hot.jaxpr))

    @functools.cached_property
    def can_raise(self) -> bool:
        return any(map(jaxprs.calls_out, self.recording.equations()))

    @property
    def safe_lanes(self) -> int:
        """Those of the hot stage, or zero if some stage is not safe even alone."""
        return self.hot.safe_lanes if all(stage.safe_lanes for stage in self.stages) else 0

    @property
    def uses_lapack(self) -> bool:
        return any(stage.safe_lanes < lapack.ANY_WIDTH for stage in self.stages)

    def work(self, steps: int) -> float:
        """A measure of some steps of one run, or of a run that has none: the bytes of all the arrays that it makes."""
        return self.cost.total * (steps if self.settings.steps else 1)

    def cut(self) -> "Program":
        """A function's program with steps. Its state is not watched, so that its status is what it would be uncut."""
        recording = cutting.cut(
            dataclasses.replace(self.recording, inputs=_definite(self.inputs)), _definite(self.shared)
        )
        health = self.health._replace(state=[Written(True, True)] * recording.state_size)
        changes: dict[str, Any] = {"key": digest(f"{self.key} cut"), "settings": self.settings._replace(steps=1)}
        return dataclasses.replace(self, recording=recording, health=health, is_cut=True, **changes)

    def with_constants(self, fixed: Mapping[int, np.ndarray], slots: Sequence[int]) -> "Program":
        """The same program with other constants in some slots, and with inputs in others."""
        if not (fixed or slots):
            return self
        constants = self.recording.constants
        names = {slot: self.slot_name(slot) for slot in slots}
        added = {names[slot]: jax.ShapeDtypeStruct(constants[slot].shape, constants[slot].dtype) for slot in slots}
        inputs = Inputs(self.inputs.seed, self.inputs.values | added)

        def values(given: Inputs) -> tuple[Inputs, dict[int, Any]]:
            own = Inputs(given.seed, {name: given.values[name] for name in self.inputs.values})
            return own, {**fixed, **{slot: given.values[names[slot]] for slot in slots}}

        key = digest(repr((self.key, list(slots), [(slot, digest(value.tobytes())) for slot, value in fixed.items()])))
        recording = with_slots(self.recording, values, _definite(inputs), _definite(self.shared))
        return dataclasses.replace(self, key=key, recording=recording, slots=names)


class Stored:
    name: str
    steps: int

    def name_at(self, step: int) -> str:
        """The name for runs that end at `step`. A pruned run never stands in for a finished one."""
        return self.name if step == self.steps else f"{self.name}-{step}"


@dataclasses.dataclass(frozen=True, eq=False)
class Direct(Stored):
    """A group that is called as it is, for some `reason`. Its name is new in each sweep, so nothing is reused."""

    reason: str
    settings: Settings
    steps: int
    name: str


@dataclasses.dataclass(frozen=True, eq=False)
class Member(Stored):
    """Its identities follow from its own computation, whatever it may be merged with.

    Attributes:
        changed: The constants in which it differs from the program as that was first recorded.
        outline: Equal for members of a program that have the same constants.
        arithmetic: How the program's inputs follow from its floats.
        results: What identifies its runs. It covers the number of steps, the training and the evaluation.
        states: The same for their states, which covers the training alone. None for a function without a main loop.
        turns: Those of a function's main loop. They become its `steps` if it is cut.
    """

    program: Program
    changed: dict[int, Held]
    outline: str
    arithmetic: Arithmetic
    steps: int
    results: Identity
    states: Identity | None = None
    turns: int = 0

    @property
    def name(self) -> str:  # type: ignore[override]
        """The folder of its runs."""
        return self.results.structure

    @property
    def digest(self) -> str:
        """Equal for two groups whose runs are the same if their fields are."""
        return digest(repr((self.results.digest, *self.arithmetic.inputs.values())))

    @property
    def trajectory(self) -> str:
        """The folder of their states, which runs of another length or with another evaluation share."""
        return self.states.structure if self.states else ""

    def identities(self, identity: Identity, given: Inputs) -> np.ndarray:
        """From the values of some runs' fields. Two ranges may reach one number with different last digits."""
        floats = {name: rounding.keys(given.values[name]) for name in self.arithmetic.fields}
        inputs = self.inputs(Inputs(given.seed, given.values | floats))
        return identity.of_runs({"seed": inputs.seed, **inputs.values})

    def constant(self, slot: int) -> np.ndarray:
        return self.changed[slot]() if slot in self.changed else self.program.recording.constants[slot]

    def inputs(self, given: Inputs) -> Inputs:
        """Those of its program, from the values of some runs' fields."""
        arrays = {name: column for name, column in given.values.items() if name in self.program.inputs.values}
        return Inputs(given.seed, arrays | self.arithmetic.columns(given.values))


def _definite(shapes: Any) -> Any:
    """Without weak types, whose effect the recording already spells out."""
    return jax.tree.map(lambda shape: jax.ShapeDtypeStruct(shape.shape, shape.dtype), shapes)
