"""Finding what one trace of a run cannot stand for: a field whose Python value it needs, or a draw from NumPy."""

import collections
import dataclasses
import sys
from collections.abc import Collection, Mapping
from typing import Any

import jax

from jaxsweep import unstable
from jaxsweep.compile import jaxprs
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.recording import Recording, record
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.describe.task import BATCHED, Choice
from jaxsweep.errors import ConfigError
from jaxsweep.values import paths


class UntraceableError(ConfigError):
    """No run of the task can be batched as it is written."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """One group's run, to be traced in various ways."""

    schema: Schema
    values: Mapping[str, Any]
    settings: Settings
    inputs: Inputs
    shared: Shared

    def recorded(self, unbatched: Collection[str] = (), values: Mapping[str, Any] | None = None) -> Recording:
        batched = {name: shape for name, shape in self.inputs.values.items() if name not in unbatched}
        given = {**self.values, **(values or {})}
        return record(self.schema, given, self.settings, Inputs(self.inputs.seed, batched), self.shared)

    def _outline(self, unbatched: Collection[str] = (), values: Mapping[str, Any] | None = None) -> str | None:
        try:
            return self.recorded(unbatched, values).outline
        except UntraceableError:
            raise
        except Exception:
            return None

    def python_fields(self, error: Exception) -> list[str]:
        """After an `error` with all of them batched: the fields that the code needs as Python values, if any."""
        needed = list(self.inputs.values)
        if not needed or self._outline(needed) is None:
            # This one value may be at fault as well, and then each value must get its own chance.
            return needed if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError) else []
        for name in list(needed):
            fewer = [other for other in needed if other != name]
            if fewer and self._outline(fewer) is not None:
                needed = fewer
        return needed

    def misread_choices(self) -> list[str]:
        """`Batched` choices that the code tells from a stand-in without asking it, as `is` and `isinstance` do."""
        misread = []
        for name in self.inputs.values:
            field = self.schema.fields[name]
            if field.marker == BATCHED and field.options:
                # Only `isinstance` can see text or numbers, and any one of them shows that.
                alike = set(map(type, field.options)) in ({str}, {int})
                if any(self._tells_apart(name, index) for index in range(1 if alike else len(field.options))):
                    misread.append(name)
        return misread

    def _tells_apart(self, name: str, index: int) -> bool:
        options = self.schema.fields[name].options
        real = self._outline([name], {name: options[index]})
        return real is not None and real != self._outline([name], {name: Choice(options, index)})

    def trained_floats(self, recording: Recording) -> list[str]:
        """Batched floats that Equinox takes for parameters, as it does any array in a module, and a float never."""
        floats = [name for name in self.inputs.values if type(self.values[name]) is float]
        if not (floats and "equinox" in sys.modules and (recording.step or _has_gradient(recording))):
            return []

        def trained(unbatched: Collection[str]) -> Any:
            try:
                return _what_is_trained(self.recorded(unbatched))
            except Exception:
                return None

        real = trained(floats)
        if real in (None, _what_is_trained(recording)):
            return []
        return [name for name in floats if trained(set(floats) - {name}) != real] or floats

    def can_go_on(self, recording: Recording) -> bool:
        """Whether a longer run computes the same, as it does unless `steps` is read for more than stopping.

        It is true if no field sets the length, as nothing is then known. Either way the run is traced again, and
        refused if that gives something else.
        """
        longer = self._longer()
        if longer and self._outline(values=longer) == recording.outline:
            return True
        # A first call may differ from all later ones, as it does if it fills a cache.
        if (second := self._outline()) != recording.outline and second != self._outline():
            for name in _differing_constants(recording, self.recorded()):
                raise UntraceableError(
                    f"{self.schema.name} returns another '{name}' each time it is called, as it does if it reads the "
                    "clock or draws from NumPy. Draw with jax.random, and leave out times: each run's is recorded."
                )
            raise UntraceableError(
                f"{self.schema.name} computes something else each time it is called, as it does if it reads the "
                "clock, or draws from NumPy or `random` without seeding them there. All seeds would share one such "
                "value. Draw with jax.random and the run's key, seed the generator inside the run, or make the values "
                "beforehand and pass them as `data`."
            )
        return bool(self.settings.steps) and not longer

    def _longer(self) -> dict[str, Any]:
        """A change of one whole-numbered field that makes the run longer."""
        whole = [name for name, value in self.values.items() if type(value) is int and name not in self.inputs.values]
        for name in whole if self.settings.steps else ():
            change = {name: 2 * self.values[name]}
            try:
                if Settings.of(self.schema, {**self.values, **change}).steps > self.settings.steps:
                    return change
            except Exception:
                continue
        return {}


def _differing_constants(first: Recording, second: Recording) -> list[str]:
    """The results of a run without steps that are numbers in two recordings, and not the same ones."""
    if first.step or first.form != second.form:
        return []
    names = [paths.dotted(paths.named(path)) for path, _ in jax.tree.leaves_with_path(first.results)]
    outputs = zip(names, first.setup.jaxpr.outvars, second.setup.jaxpr.outvars, strict=True)
    return [name for name, one, other in outputs if isinstance(one, unstable.Literal) and one.val != other.val]


def _has_gradient(recording: Recording) -> bool:
    return any(map(unstable.is_backward, recording.equations()))


def _what_is_trained(recording: Recording) -> Any:
    """One more parameter takes a place in the state or in a scan's carry, or a sum for its gradient."""
    equations = list(recording.equations())
    carried = [len(jaxprs.scan_parts(eqn, eqn.invars)[1]) for eqn in equations if eqn.primitive is jax.lax.scan_p]
    sums = collections.Counter(eqn.primitive for eqn in equations)
    return recording.state_size, carried, sums[jax.lax.reduce_sum_p], sums[jax.lax.dot_general_p]
