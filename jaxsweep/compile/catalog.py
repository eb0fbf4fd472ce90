"""The programs of one sweep. Each group is traced once, however many times a search comes back to it."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax

from jaxsweep import unstable
from jaxsweep.compile import inputs, pointers
from jaxsweep.compile.diagnosis import UntraceableError
from jaxsweep.compile.program import Program, trace
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group, group
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings, deciding_fields
from jaxsweep.values import fingerprints, labels
from jaxsweep.values.digests import digest

# JAX's options that change what the same code computes.
_OPTIONS = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable", "jax_default_matmul_precision")
Outcome = Program | Exception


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
    """

    def __init__(self, schema: Schema, shared: inputs.Shared, device_for: Callable[[Settings], Any]) -> None:
        self._schema, self._shared, self._device_for = schema, shared, device_for
        self._outcomes: dict[Hashable, tuple[Group, Outcome]] = {}
        self._checked_precisions: set[bool] = set()
        self.digests: dict[str, str] = {}
        self.code = {"": digest(repr((schema.code(), shared.digest, list(map(unstable.option, _OPTIONS)))))}
        # JAX remembers traces by function, and would miss a change to a global that an inner function reads.
        jax.clear_caches()

    def programs(self) -> list[Program]:
        return [outcome for _, outcome in self._outcomes.values() if isinstance(outcome, Program)]

    def idle_axes(self, runs: Runs) -> Iterator[str]:
        traced = [(each, outcome) for each, outcome in self._outcomes.values() if isinstance(outcome, Program)]
        return pointers.idle_axes(runs, traced)

    def look_up(self, runs: Runs) -> list[tuple[Group, Outcome]]:
        """The groups of some runs, each with its program or with the error that tracing it raised."""
        found = []
        for each in self._groups(runs):
            if each.signature not in self._outcomes:
                self._outcomes[each.signature] = each.take(slice(1)), self._traced(each)
            outcome = self._outcomes[each.signature][1]
            if isinstance(outcome, Program):
                with configured(outcome.settings, self._device_for(outcome.settings)):
                    inputs.require_fit(each)
            found.append((each, outcome))
        return found

    def _groups(self, runs: Runs) -> Iterator[Group]:
        for whole in group(runs):
            deciding = [] if whole.signature in self._outcomes else deciding_fields(self._schema, whole)
            if not deciding:
                yield whole
                continue
            for part in group(runs.take(whole.rows), deciding):
                title = ", ".join(filter(None, [whole.title, part.title]))
                yield dataclasses.replace(part, rows=whole.rows[part.rows], title=title)

    def _traced(self, each: Group) -> Outcome:
        """A fault of this group is its outcome. One that every group would have is raised."""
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
            try:
                program = trace(self._schema, each, settings, self._shared, device.platform)
            except UntraceableError:
                raise
            except Exception as error:
                return error
        # A callback's code is not in the program's digest.
        computed = program.digest + self.code[""] if program.opaque else program.digest
        self.digests[digest(f"{device.platform} {each.description}")] = digest(each.description + computed)
        return program
