"""The programs of one sweep. Each group is traced once, however many times a search comes back to it."""

import contextlib
import dataclasses
import uuid
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jaxlib

from jaxsweep import unstable
from jaxsweep.compile import forms, inputs, jaxprs, pointers
from jaxsweep.compile.diagnosis import Trial, UntraceableError
from jaxsweep.compile.health import Health
from jaxsweep.compile.outputs import Layout
from jaxsweep.compile.program import Member, Program
from jaxsweep.compile.recording import Recording
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group, group
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings, deciding_fields
from jaxsweep.errors import SweepWarning
from jaxsweep.values import fingerprints, labels
from jaxsweep.values.digests import digest

# It is part of every program's digest. Raise it when `stages`, `curves` or `health` give a stored run another result.
REVISION = 1
# JAX's options that change what the same code computes.
OPTIONS = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable", "jax_default_matmul_precision")
_MANY_TRACES = 500
Outcome = Member | Exception


@contextlib.contextmanager
def configured(settings: Settings, device: Any) -> Iterator[None]:
    """A run's precision and platform. Constants must not land on a device that the user left out."""
    with jax.enable_x64(settings.float64 or jax.enable_x64.value), jax.default_device(device):
        yield


class Catalog:
    """`device_for` gives a device that runs with some settings will use.

    Attributes:
        digests: For each group so far, a digest of its program.
        code: Digests of the task's Python code with its data, and of each function or object among the values.
        parts: The parts of that code and JAX's options by name, to say what differs between two versions.
    """

    def __init__(self, schema: Schema, shared: inputs.Shared, device_for: Callable[[Settings], Any]) -> None:
        self._schema, self._shared, self._device_for = schema, shared, device_for
        self._outcomes: dict[Hashable, tuple[Group, Outcome]] = {}
        self._unbatched: dict[Hashable, list[str]] = {}
        self._programs: dict[Hashable, tuple[Program, bool]] = {}  # Each with whether its runs can go on.
        self._checked_precisions: set[bool] = set()
        self._options, self._nonce = list(map(unstable.option, OPTIONS)), uuid.uuid4().hex
        self.digests: dict[str, str] = {}
        code = schema.code()
        self.code = {"": digest(repr((code.digest, self._options)))}
        self.parts = code.parts | {name: repr(value) for name, value in zip(OPTIONS, self._options, strict=True)}
        self.code |= {f"data{path}": leaf for path, leaf in shared.digests.items()}
        forms.forget()

    def programs(self) -> list[Program]:
        return [program for program, _ in self._programs.values()]

    def idle_axes(self, runs: Runs) -> Iterator[str]:
        traced = [(each, outcome) for each, outcome in self._outcomes.values() if isinstance(outcome, Member)]
        return pointers.idle_axes(runs, traced)

    def look_up(self, runs: Runs) -> list[tuple[Group, Outcome]]:
        """The groups of some runs, each as a member of a program or with the error that tracing it raised."""
        found = [pair for each in group(runs) for pair in self._resolved(runs, each, [])]
        for each, outcome in found:
            if isinstance(outcome, Member):
                with configured(outcome.program.settings, self._device_for(outcome.program.settings)):
                    inputs.require_fit(each)
        return found

    def _resolved(self, runs: Runs, each: Group, unbatched: list[str]) -> Iterator[tuple[Group, Outcome]]:
        """The group itself, or its parts if it turns out to need the Python values of some batched fields."""
        if each.signature not in self._outcomes and each.signature not in self._unbatched:
            found = self._traced(each)
            if isinstance(found, list):
                self._unbatched[each.signature] = found
            else:
                self._outcomes[each.signature] = each.take(slice(1)), found
        if each.signature in self._outcomes:
            yield each, self._outcomes[each.signature][1]
            return
        unbatched = [*unbatched, *self._unbatched[each.signature]]
        parts = group(runs.take(each.rows), unbatched)
        if len(parts) > _MANY_TRACES:
            warnings.warn(
                f"{self._schema.name} needs the Python value of {' and '.join(unbatched)}, so it is traced "
                f"{len(parts):,} times. With jnp.where in place of `if`, `int()` and the like, once would do.",
                SweepWarning,
                stacklevel=2,
            )
        for part in parts:
            title = ", ".join(filter(None, [each.title, part.title]))
            yield from self._resolved(
                runs, dataclasses.replace(part, rows=each.rows[part.rows], title=title), unbatched
            )

    def _traced(self, each: Group) -> Outcome | list[str]:
        """A fault of this group is its outcome, and one that all groups would have is raised. A list names fields."""
        if deciding := deciding_fields(self._schema, each):
            return deciding
        try:
            settings = Settings.of(self._schema, each.example)
        except Exception as error:
            return error
        for name, label in each.static.items():
            if not labels.is_plain(each.example[name]):
                self.code.setdefault(f"{name}={label}", fingerprints.fingerprint(each.example[name]).digest)
        device = self._device_for(settings)
        with configured(settings, device):
            if settings.float64 not in self._checked_precisions:
                self._shared.require_fit()
                self._checked_precisions.add(settings.float64)
            trial = Trial(self._schema, each.example, settings, each.shapes(), self._shared)
            try:
                recording = trial.recorded()
            except UntraceableError:
                raise
            except Exception as error:
                return trial.python_fields(error) or error
            try:
                found = self._member(trial, recording, device.platform)
            except UntraceableError:
                raise
            except Exception as error:
                return error
        if isinstance(found, Member):
            # A callback's code is not in the digest.
            computed = found.digest if found.name == found.digest else found.digest + self.code[""]
            # Another platform or JAX gives another digest, which is no sign that the task has changed.
            where = f"{device.platform} {jaxlib.__version__} {each.description}"
            self.digests[digest(where)] = digest(each.description + computed)
        return found

    def _member(self, trial: Trial, recording: Recording, platform: str) -> Member | list[str]:
        settings = trial.settings._replace(steps=min(1, trial.settings.steps))
        form = digest(repr((REVISION, jaxlib.__version__, self._options, platform, settings, recording.form)))
        signature = tuple((name, shape.shape, shape.dtype) for name, shape in trial.inputs.values.items())
        # Two callbacks may differ in what they close over, so a program that has one serves one group.
        key = form, signature, len(self._outcomes) if _calls_out(recording) else None
        if key not in self._programs:
            can_go_on = trial.can_go_on(recording)
            if misread := trial.misread_choices() or trial.trained_floats(recording):
                return misread
            health = Health.of(recording, self._shared)
            layout = Layout.of(self._schema, settings, recording.results, health)
            name = digest(repr((form, len(self._programs))))
            program = Program(name, settings, recording, health, layout, trial.inputs, self._shared.shapes())
            self._programs[key] = program, can_go_on
        program, can_go_on = self._programs[key]
        pairs = enumerate(zip(recording.constants, program.recording.constants, strict=True))
        changed = {slot: own for slot, (own, first) in pairs if own is not first and own.tobytes() != first.tobytes()}
        trajectory, steps = digest(form + recording.outline), trial.settings.steps
        whole = digest(f"{trajectory} {steps}")
        if not _is_opaque(recording):
            return Member(program, changed, steps, whole, whole, trajectory, can_go_on)
        message = "calls back into Python or a library of its own, where a change cannot be seen"
        warnings.warn(f"{self._schema.name} {message}, so its runs are never reused.", SweepWarning, stacklevel=2)
        name, trajectory = (digest(self._nonce + program.key + each) for each in (whole, trajectory))
        return Member(program, changed, steps, whole, name, trajectory, can_go_on=False)


def _calls_out(recording: Recording) -> bool:
    return any(form.calls_out for form in recording.forms)


def _is_opaque(recording: Recording) -> bool:
    return _calls_out(recording) and any(map(jaxprs.is_opaque, recording.equations()))
