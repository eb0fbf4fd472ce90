"""Finding the fastest way to compute a group that is sure to give what a plain loop gives.

1. Its floats are batched by stand-ins, if a witness, a trace with real values, does the same to its arrays.
2. Otherwise the fields that need it get their real values, and each is traced apart.
3. If it cannot be traced, or depends on something outside JAX, it is called as it is.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import calling, identity, jaxprs, numbers, obstacles, owning
from jaxsweep.compile.graph import Graph
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.outside import Outside
from jaxsweep.compile.recording import Recording, record
from jaxsweep.describe.groups import Group, Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.describe.task import BATCHED, Choice
from jaxsweep.errors import SweepError, one_line

_QUICK_EQUATIONS = 200  # So many are traced in some hundredths of a second.
_FEW = 8
Values = Mapping[str, Any]


class Split(NamedTuple):
    """Each value of these fields must be traced."""

    fields: Sequence[str]


class Untraceable(NamedTuple):
    """`reason` names the line that prevents batching."""

    reason: str


Rung = Recording | Split | Untraceable | Exception


@dataclasses.dataclass
class Tracing:
    """What the traces of one sweep have in common.

    Attributes:
        witnessed: The forms that have had all their witnesses.
        genuine: The errors of tracing that a real call raised too.
    """

    schema: Schema
    shared: Shared
    outside: Outside
    snapshots: owning.Snapshots = dataclasses.field(default_factory=owning.Snapshots)
    witnessed: set[str] = dataclasses.field(default_factory=set)
    genuine: set[str] = dataclasses.field(default_factory=set)


def settings_of(schema: Schema, group: Group) -> Settings | Split | Exception:
    """The floats that a setting depends on, as `steps` may on a step size, cannot share a program."""
    try:
        with numbers.standing_in() as stand_ins, owning.own_copies(group.example) as values:
            floats = {name: stand_ins.field(name, values[name]) for name in group.floats}
            with contextlib.suppress(Exception):  # If it is the stand-ins' fault, the trace will find that out.
                Settings.of(schema.build(values | floats))
        with owning.own_copies(group.example) as values:
            return Settings.of(schema.build(values))
    except numbers.NeedsValuesError as needed:
        return Split(needed.fields)
    except Exception as error:
        return error


@dataclasses.dataclass(frozen=True)
class Ladder:
    tracing: Tracing
    group: Group
    settings: Settings

    def rung(self) -> Rung:
        recording = self._recorded(self.group.example)
        if isinstance(recording, numbers.NeedsValuesError):
            return Split(recording.fields)
        if isinstance(recording, Exception):
            return self._without_stand_ins(self.group.example, recording)
        if obstacle := obstacles.unreplayable(recording):
            return Untraceable(obstacle)
        if self.group.floats and any(map(jaxprs.runs_python, recording.equations())):
            return Split(self.group.floats)  # A callback runs after the trace, and may read any of them.
        return self._witnessed(recording)

    def _recorded(self, values: Values, real: Collection[str] = (), second_step: bool = False) -> Recording | Exception:
        """With stand-ins for the batched fields that are not `real`."""
        found = self._recorded_once(values, real, second_step)
        if isinstance(found, jax.errors.UnexpectedTracerError):
            owning.mend_caches()
            with unstable.folding_constants():  # Which fills the caches again, with arrays.
                self._recorded_once(values, self.group.floats, second_step)
            return self._recorded_once(values, real, second_step)
        return found

    def _recorded_once(self, values: Values, real: Collection[str], second_step: bool) -> Recording | Exception:
        shapes, tracing, floats = self.group.shapes(), self.tracing, self.group.floats
        arrays = {name: shape for name, shape in shapes.values.items() if name not in real and name not in floats}
        try:
            with (
                numbers.standing_in() as stand_ins,
                owning.own_copies(values) as own,
                unstable.taking_arrays_through(tracing.snapshots),
                obstacles.none_caught(),
            ):
                own |= {name: stand_ins.field(name, own[name]) for name in floats if name not in real}
                inputs = Inputs(shapes.seed, arrays)
                recording = record(tracing.schema, own, self.settings, inputs, tracing.shared, stand_ins, second_step)
            recording.form  # noqa: B018  A constant that is no array, such as an outer `Ref`, raises here.
        except Exception as error:
            return error
        return recording

    def _agree(self, recording: Recording | Exception, other: Recording | Exception, values: Values) -> bool:
        if isinstance(recording, Exception) or isinstance(other, Exception):
            return False
        if not (recording.arithmetic.inputs or other.arithmetic.inputs) and recording.outline == other.outline:
            return True
        one, another = (identity.meaning(Graph(each), each.arithmetic.columns(values)) for each in (recording, other))
        return one == another and recording.interface == other.interface

    def _witnessed(self, recording: Recording) -> Rung:
        """A new form gets every witness, which costs little beside compiling it. Any other gets one."""
        is_new, floats = recording.form not in self.tracing.witnessed, self.group.floats
        first, *others = self._witnesses(recording)
        generators = self.tracing.outside.generators()
        second = self._recorded(first, floats, second_step=True)
        if generators != self.tracing.outside.generators():  # A rare draw may well have left both traces the same.
            return Untraceable(obstacles.changing(recording, second, self.tracing.schema))
        if not self._agree(recording, second, first):
            return self._without_stand_ins(first, None)
        for values in others if is_new else ():
            if not self._agree(recording, self._recorded(values, floats), values):
                return self._without_stand_ins(values, None)
        if is_new and (misread := self._misread_choices()):
            return Split(misread)
        self.tracing.witnessed.add(recording.form)
        return recording

    def _witnesses(self, recording: Recording) -> list[Values]:
        """A test of a value may stand behind one of its type, so each float is tried at its greatest and its least.

        Where there are few configurations and a trace takes next to no time, all of them are tried.
        """
        group, names = self.group, self.group.floats
        if not names:
            return [group.example]
        regular = recording.arithmetic.is_regular(group.inputs.values, len(group))
        rows = np.stack([group.inputs.values[name][regular if regular.any() else slice(1)] for name in names], axis=1)
        chosen = np.unique([rows.min(axis=0), rows.max(axis=0)], axis=0)
        is_quick = sum(1 for _ in recording.equations()) <= _QUICK_EQUATIONS
        if (
            is_quick
            and len(np.unique(rows[:1000], axis=0)) <= _FEW
            and len(distinct := np.unique(rows, axis=0)) <= _FEW
        ):
            chosen = distinct
        return [group.example | dict(zip(names, row, strict=True)) for row in chosen[::-1].tolist()]

    def _misread_choices(self) -> list[str]:
        """The witness of a `Batched` choice is each option itself, beside a stand-in that is fixed to it."""
        example, misread = self.group.example, []
        for name in self.group.inputs.values:
            field, real = self.tracing.schema.fields[name], [name, *self.group.floats]
            options = field.options if field.marker == BATCHED else ()
            # Only a test of the type can see text or numbers, and any one of them shows that.
            for index in range(1 if set(map(type, options)) in ({str}, {int}) else len(options)):
                given = options[index], Choice(options, index)
                itself, stand_in = (self._recorded(example | {name: each}, real) for each in given)
                if isinstance(itself, Recording) and not self._agree(itself, stand_in, example):
                    misread.append(name)
                    break
        return misread

    def _without_stand_ins(self, values: Values, error: Exception | None) -> Rung:
        """The rung of a group whose stand-ins raised `error`, or did something else than the witness `values`."""
        batched = list(self.group.inputs.values)
        real = self._recorded(values, batched) if batched or error is None else error
        if isinstance(real, Exception):
            if obstacles.is_due_to_tracing(real):
                return Untraceable(obstacles.raised(real))
            is_common = not batched or (error is not None and one_line(error) == one_line(real))
            return self._called(real) if is_common else Split(batched)  # These values alone may be at fault.
        again = self._recorded(values, batched, second_step=True)
        if not self._agree(real, again, values):
            return Untraceable(obstacles.changing(real, again, self.tracing.schema))

        @functools.cache
        def witness_with(real_arrays: frozenset[str]) -> Recording | Exception:
            is_real = real_arrays.union(self.group.floats) == set(batched)
            return real if is_real else self._recorded(values, real_arrays.union(self.group.floats))

        def is_enough(fields: Sequence[str]) -> bool:
            arrays = frozenset(fields).difference(self.group.floats)
            return self._agree(self._recorded(values, fields), witness_with(arrays), values)

        if needed := _fewest(batched, is_enough) if batched else []:
            return Split(needed)
        return self._recorded(values)  # Only the first call differed.

    def _called(self, error: Exception) -> Rung:
        """Only a real call can tell an error in the code from one that tracing has caused. A task takes one step."""
        tracing = self.tracing
        if not isinstance(error, SweepError) and one_line(error) not in tracing.genuine:
            try:
                tracing.outside.restore()
                owning.mend_caches()
                seed = self.group.inputs.seed[0]
                calling.called(tracing.schema, self.group.example, seed, tracing.shared, min(1, self.settings.steps))
            except Exception as raised:
                if one_line(raised) == one_line(error):
                    tracing.genuine.add(one_line(error))
                elif type(raised) is not type(error):
                    return Untraceable(obstacles.raised(error))
                return raised
            return Untraceable(obstacles.raised(error))
        return error


def _fewest(
    candidates: Sequence[str], is_enough: Callable[[Sequence[str]], bool], fixed: Sequence[str] = ()
) -> list[str]:
    """Of candidates that together are enough, those that are needed. Halving finds a few among many quickly."""
    if is_enough(fixed):
        return []
    if len(candidates) == 1:
        return list(candidates)
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    needed = _fewest(first, is_enough, [*fixed, *second])
    return needed + _fewest(second, is_enough, [*fixed, *needed])
