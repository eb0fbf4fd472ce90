"""The programs of one sweep. Each group is traced once, however many times a search comes back to it."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import cutting, forms, inputs, jaxprs, ladder, pointers
from jaxsweep.compile.constants import Shelf
from jaxsweep.compile.graph import Graph
from jaxsweep.compile.health import Health
from jaxsweep.compile.identity import Identity
from jaxsweep.compile.ladder import Ladder, Split, Untraceable
from jaxsweep.compile.outputs import Outputs
from jaxsweep.compile.outside import Outside
from jaxsweep.compile.owning import is_same
from jaxsweep.compile.program import Direct, Member, Program
from jaxsweep.compile.recording import Recording
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group, group
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.errors import ConfigError, SweepWarning
from jaxsweep.values import fingerprints, labels
from jaxsweep.values.digests import digest

# It is part of every program's digest. Raise it when `stages`, `curves` or `health` give a stored run another result.
REVISION = 2
# JAX's options that change what the same code computes.
OPTIONS = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable", "jax_default_matmul_precision")
MANY_TRACES = 500
Outcome = Member | Direct | Exception


def software(platform: str) -> tuple[Any, ...]:
    """All that decides a program's results besides the program itself."""
    return REVISION, jaxlib.__version__, list(map(unstable.option, OPTIONS)), platform


@contextlib.contextmanager
def configured(settings: Settings, device: Any) -> Iterator[None]:
    """A run's precision and platform. Constants must not land on a device that the user left out."""
    with jax.enable_x64(settings.float64 or jax.enable_x64.value), jax.default_device(device):
        yield


class Catalog:
    """`device_for` gives a device that runs with some settings will use.

    `memory` is the bytes that merged constants may take, and `nonce` a text that is new in each sweep.

    Attributes:
        digests: For each group so far, a digest of its program.
        code: Digests of the task's Python code with its data, and of each function or object among the values.
        parts: The parts of that code and JAX's options by name, to say what differs between two versions.
    """

    def __init__(
        self, schema: Schema, shared: inputs.Shared, device_for: Callable[[Settings], Any], memory: int, nonce: str
    ) -> None:
        self._schema, self._shared, self._device_for = schema, shared, device_for
        self._tracing, self._shelf = ladder.Tracing(schema, shared, Outside(schema.origin)), Shelf(memory)
        self._outcomes: dict[Hashable, tuple[Group, Outcome | Split]] = {}
        self._programs: dict[Hashable, Program] = {}
        self._checked_precisions: set[bool] = set()
        self._options, self._nonce = list(map(unstable.option, OPTIONS)), nonce
        self.digests: dict[str, str] = {}
        code = schema.code()
        self.code = {"": digest(repr((code.digest, self._options)))}
        self.parts = code.parts | {name: repr(value) for name, value in zip(OPTIONS, self._options, strict=True)}
        self.code |= {f"data{path}": leaf for path, leaf in shared.digests.items()}
        forms.forget()

    def programs(self) -> list[Program]:
        return list(self._programs.values())

    def direct(self) -> list[Direct]:
        return [outcome for _, outcome in self._outcomes.values() if isinstance(outcome, Direct)]

    def settings(self) -> list[Settings]:
        return [*(program.settings for program in self.programs()), *(each.settings for each in self.direct())]

    def can_pause(self) -> bool:
        """Whether all its runs have steps, or a main loop to take for them."""
        outcomes = [outcome for _, outcome in self._outcomes.values() if isinstance(outcome, Member | Direct)]
        return all(each.steps or getattr(each, "turns", 0) for each in outcomes)

    def metrics(self) -> list[str] | None:
        """Those of all its groups. None while they are not known, as for runs that are called as they are."""
        found = [metric for program in self.programs() for metric in program.outputs.metrics]
        return None if self.direct() or not self._programs else list(dict.fromkeys(found))

    def idle_axes(self, runs: Runs) -> Iterator[str]:
        traced = [(each, outcome) for each, outcome in self._outcomes.values() if isinstance(outcome, Member)]
        return iter(()) if self.direct() else pointers.idle_axes(runs, traced)

    def look_up(self, runs: Runs) -> list[tuple[Group, Outcome]]:
        """The groups of some runs, each as a member of a program, to be called as it is, or with its error."""
        self._tracing.outside = Outside(self._schema.origin)  # The last round's calls may have changed it.
        found = [pair for each in group(runs) for pair in self._resolved(runs, each, [])]
        if any(isinstance(outcome, Direct) for _, outcome in found):
            self._tracing.outside.restore()
        for each, outcome in found:
            if isinstance(outcome, Member):
                with configured(outcome.program.settings, self._device_for(outcome.program.settings)):
                    inputs.require_fit(each, outcome.program.inputs.values)
        return found

    def _resolved(self, runs: Runs, each: Group, unbatched: list[str]) -> Iterator[tuple[Group, Outcome]]:
        """The group itself, or its parts if it turns out to need the Python values of some batched fields."""
        if each.signature not in self._outcomes:
            self._outcomes[each.signature] = each.take(slice(1)), self._traced(each)
        outcome = self._outcomes[each.signature][1]
        if isinstance(outcome, Member):
            regular = outcome.arithmetic.is_regular(each.inputs.values, len(each))
            if not regular.all():  # What Python makes of an infinity or a division by zero, only Python can say.
                yield from [(each.take(np.flatnonzero(regular)), outcome)] if regular.any() else []
                each, outcome = each.take(np.flatnonzero(~regular)), Split(sorted(outcome.arithmetic.fields))
        if not isinstance(outcome, Split):
            yield each, outcome
            return
        unbatched = [*unbatched, *outcome.fields]
        parts = group(runs.take(each.rows), unbatched)
        if len(parts) > MANY_TRACES:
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

    def _traced(self, each: Group) -> Outcome | Split:
        """A fault of this group is its outcome, and one that all groups would have is raised."""
        settings = ladder.settings_of(self._schema, each)
        if not isinstance(settings, Settings):
            return settings
        for name, label in each.static.items():
            if not labels.is_plain(each.example[name]):
                self.code.setdefault(f"{name}={label}", fingerprints.fingerprint(each.example[name]).digest)
        device = self._device_for(settings)
        with configured(settings, device):
            if settings.float64 not in self._checked_precisions:
                self._shared.require_fit()
                self._checked_precisions.add(settings.float64)
            rung = Ladder(self._tracing, each, settings).rung()
            if isinstance(rung, Split | Exception):
                return rung
            try:
                found = self._outcome(rung, settings, device.platform)
            except ConfigError as error:
                return error
        # The code of a callback, or of a run that is called as it is, is in no digest of a program.
        is_seen = isinstance(rung, Recording) and not _is_opaque(rung)
        computed = found.digest if isinstance(found, Member) and is_seen else self.code[""]
        # Another platform or JAX gives another digest, which is no sign that the task has changed.
        where = f"{device.platform} {jaxlib.__version__} {each.description}"
        self.digests[digest(where)] = digest(each.description + computed)
        return found

    def _outcome(self, rung: Recording | Untraceable, settings: Settings, platform: str) -> Member | Direct:
        if isinstance(rung, Untraceable):
            return Direct(rung.reason, settings, settings.steps, digest(self._nonce))
        context: list[Any] = [software(platform), settings.of_program]
        program = self._program(digest(repr((context, rung.form))), rung, settings.of_program)
        pairs = enumerate(zip(rung.constants, program.recording.constants, strict=True))
        changed = {slot: self._shelf.put(own) for slot, (own, first) in pairs if not is_same(own, first)}
        outline = rung.outline
        if _is_opaque(rung):
            message = "calls back into Python or a library of its own, where a change cannot be seen"
            warnings.warn(f"{self._schema.name} {message}, so its runs are never reused.", SweepWarning, stacklevel=2)
            context.append(outline := f"{self._nonce} {len(self._outcomes)}")
        graph, loop = Graph(rung), [] if settings.steps else cutting.main_loop(rung.setup)[-1:]
        results = Identity.of(graph, [*graph.training, *graph.results], [context, settings.steps, rung.interface])
        training = graph.scans[id(loop[0])] if loop else graph.training
        kept = [context, rung.state_size, rung.metrics, rung.validated, program.health.metrics]
        states = Identity.of(graph, training, kept) if loop or settings.steps else None
        turns = loop[0].params["length"] if loop else 0
        return Member(program, changed, outline, rung.arithmetic, settings.steps, results, states, turns)

    def _program(self, form: str, recording: Recording, settings: Settings) -> Program:
        signature = tuple((name, shape.shape, shape.dtype) for name, shape in recording.inputs.values.items())
        # Two callbacks may differ in what they close over, so one that has no ticket serves one group.
        key = form, signature, len(self._outcomes) if _calls_out(recording) else None
        if key not in self._programs:
            health = Health.of(recording, self._shared)
            outputs = Outputs.of(self._schema, settings, recording.results, health.results, bool(recording.metrics))
            name = digest(repr((form, len(self._programs))))
            self._programs[key] = Program(name, settings, recording, health, outputs, self._shared.shapes())
        return self._programs[key]


def _calls_out(recording: Recording) -> bool:
    return any(form.calls_out for form in recording.forms)


def _is_opaque(recording: Recording) -> bool:
    may_call_out = _calls_out(recording) or any(isinstance(constant, forms.Ticket) for constant in recording.constants)
    return may_call_out and any(map(jaxprs.is_opaque, recording.equations()))
