"""A task's methods, traced together: each is called for one purpose, and all see the same data and objects.

`setup` makes the data and the first state. The other methods are traced inside it, and whatever they read from
there becomes one of its outputs. So a state may hold objects that close over traced hyperparameters, as Flax's
`TrainState` holds its optimiser, and from then on only arrays pass between them.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs, loops, states
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.jaxprs import Closed, Handed
from jaxsweep.compile.packing import NumberChangedError, Packing, is_numeric
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings, batched_task
from jaxsweep.describe.task import Task, streams
from jaxsweep.errors import require, unknown
from jaxsweep.values import paths
from jaxsweep.values.digests import digest
from jaxsweep.values.paths import CURVE_STEPS


@dataclasses.dataclass(frozen=True)
class Method:
    """A method as a program of a key and the state's leaves. Some of its constants are `Handed` on by `setup`."""

    program: Closed

    def constants(self, handed: Sequence[Any], fixed: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        return [handed[value.place] if isinstance(value, Handed) else fixed(value) for value in self.program.consts]

    def __call__(self, handed: Sequence[Any], key: jax.Array, state: Sequence[Any]) -> list[Any]:
        return jaxprs.evaluate(self.program, [key, *state], constants=self.constants(handed))


@dataclasses.dataclass(frozen=True)
class Recording:
    """Attributes:
    setup: From the leaves of the inputs and the shared data to those of the first state, and then what it hands on.
        A run without steps has only this, and it gives the results.
    names: For those leaves: the seed, the batched fields, and the digests of the data.
    step: Gives the next state's leaves, and then the `metrics`.
    validate: Gives the `validated` metrics.
    results: The shapes of what the run returns.
    """

    setup: Closed
    names: Sequence[str]
    results: Any
    step: Method | None = None
    evaluate: Method | None = None
    validate: Method | None = None
    state_size: int = 0
    metrics: tuple[str, ...] = ()
    validated: tuple[str, ...] = ()

    @property
    def methods(self) -> dict[str, Method]:
        return {name: method for name in ("step", "evaluate", "validate") if (method := getattr(self, name))}

    @property
    def programs(self) -> list[Closed]:
        return [self.setup, *(method.program for method in self.methods.values())]

    def equations(self) -> Iterator[Any]:
        """Those of all its programs, at any depth."""
        return (eqn for program in self.programs for eqn, _ in jaxprs.equations(program.jaxpr))

    @property
    def hot(self) -> Closed:
        return self.step.program if self.step else self.setup

    @functools.cached_property
    def forms(self) -> list[forms.Form]:
        return [forms.of(self.setup, self.names), *map(forms.of, self.programs[1:])]

    @functools.cached_property
    def constants(self) -> list[Any]:
        return [constant for form in self.forms for constant in form.constants]

    @functools.cached_property
    def form(self) -> str:
        """Equal for two recordings that differ only in their `constants`."""
        results = [(jax.tree_util.keystr(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(self.results)]
        names = self.metrics, self.validated
        return digest(repr(([form.digest for form in self.forms], results, self.state_size, names)))

    @property
    def outline(self) -> str:
        """Equal for two recordings of the same computation."""
        return digest(self.form + forms.constants_digest(self.constants))

    def reads(self) -> set[str]:
        """The names of the inputs that make a difference."""
        read = jaxprs.read_variables(self.setup.jaxpr)
        found = {name for name, var in zip(self.names, self.setup.jaxpr.invars, strict=True) if id(var) in read}
        keyed = any(id(each.jaxpr.invars[0]) in jaxprs.read_variables(each.jaxpr) for each in self.programs[1:])
        return found | {"seed"} if keyed else found


def record(schema: Schema, static: Mapping[str, Any], settings: Settings, inputs: Inputs, shared: Shared) -> Recording:
    """Traces one run. `inputs` are shapes, and a field that they lack keeps its `static` value."""
    found: dict[str, Any] = {}

    def results_of(task: Task, key: jax.Array, state: Any, data: Any) -> list[Any]:
        results = _named(schema, task.evaluate(key, state, data))
        found["results"] = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), results)
        return jax.tree.leaves(results)

    def setup(inputs: Inputs, given: Any) -> list[Any]:
        keys, task = streams(inputs.seed), batched_task(schema, static, inputs.values)
        data = task.data(keys[0], schema.data_for(static, given))
        first = task.init(keys[1], data)
        if not settings.steps:
            return results_of(task, jax.random.key(inputs.seed) if schema.is_function else keys[3], first, data)
        packing = Packing(first)
        while True:
            with contextlib.suppress(NumberChangedError):
                return methods_of(task, keys, data, packing, packing.pack(first))

    def methods_of(task: Task, keys: jax.Array, data: Any, packing: Packing, first: Any) -> list[Any]:
        def state(leaves: list[Any]) -> Any:
            return packing.unpack(jax.tree.unflatten(jax.tree.structure(first), leaves))

        def step(key: jax.Array, leaves: list[Any]) -> tuple[list[Any], list[Any]]:
            stepped, metrics = _checked_step(task.step(key, state(leaves), data))
            found["metrics"] = tuple(metrics)
            return states.leaves_like(first, packing.pack(stepped)), list(metrics.values())

        def validate(key: jax.Array, leaves: list[Any]) -> list[Any]:
            metrics = _checked_metrics("validate", task.validate(key, state(leaves), data))
            found["validated"] = tuple(metrics)
            return list(metrics.values())

        def evaluate(key: jax.Array, leaves: list[Any]) -> list[Any]:
            return results_of(task, key, state(leaves), data)

        leaves, stepped = states.settled(first, lambda leaves: _traced_anew(step, keys[2], leaves))
        traced = {"step": stepped, "evaluate": _traced_anew(evaluate, keys[3], leaves)}
        if settings.validate_every:
            traced["validate"] = _traced_anew(validate, keys[3], leaves)
        _check_metric_names(settings, found["metrics"], found.get("validated", ()))
        found["state_size"] = len(leaves)
        return [*leaves, *_handed_on(found, **traced)]

    names = ["seed", *sorted(inputs.values), *shared.digests.values()]
    return Recording(_live(_traced_anew(setup, inputs, shared.shapes())), names, **found)


def with_slots(
    recording: Recording, values: Callable[[Inputs], tuple[Inputs, dict[int, Any]]], inputs: Inputs, shared: Any
) -> Recording:
    """The recording with other values in some slots. `values` splits new inputs into the old ones and those."""
    found: dict[str, Any] = {}
    ends = list(itertools.accumulate(len(form.constants) for form in recording.forms))

    def setup(inputs: Inputs, given: Any) -> list[Any]:
        own, slots = values(inputs)

        def replay(number: int, arguments: Sequence[Any], constants: Sequence[Any] | None = None) -> list[Any]:
            first = ends[number - 1] if number else 0
            within = {slot - first: value for slot, value in slots.items() if first <= slot < ends[number]}
            return forms.replay(recording.programs[number], recording.forms[number], within, arguments, constants)

        outputs, size = replay(0, jax.tree.leaves((own, given))), recording.state_size
        if not recording.methods:
            return outputs
        leaves, handed, key = outputs[:size], outputs[size:], streams(own.seed)[2]

        def traced(number: int, method: Method) -> Any:
            return _traced_anew(lambda *arguments: replay(number, arguments, method.constants(handed)), key, *leaves)

        methods = enumerate(recording.methods.items(), start=1)
        return [*leaves, *_handed_on(found, **{name: traced(number, method) for number, (name, method) in methods})]

    names = ["seed", *sorted(inputs.values), *recording.names[len(recording.names) - len(jax.tree.leaves(shared)) :]]
    return dataclasses.replace(recording, setup=_live(_traced_anew(setup, inputs, shared)), names=names, **found)


def _traced_anew(function: Callable[..., Any], *arguments: Any) -> Any:
    return loops.rolled(jax.make_jaxpr(lambda *given: function(*given))(*arguments))


def _live(traced: Any) -> Closed:
    """Without dead code, and with None for each constant that only such code read."""
    jaxpr = unstable.without_dead_code(traced.jaxpr)
    read = jaxprs.read_variables(jaxpr)
    pairs = zip(jaxpr.constvars, traced.consts, strict=True)
    return Closed(jaxpr, [value if id(var) in read else None for var, value in pairs])


def _handed_on(found: dict[str, Any], **traced: Any) -> list[Any]:
    """Puts methods that were traced inside `setup` into `found`, and returns what they read from there."""
    handed: dict[int, tuple[Handed, Any]] = {}

    def replaced(value: Any) -> Any:
        if not unstable.is_tracer(value):
            return value
        return handed.setdefault(id(value), (Handed(len(handed)), value))[0]

    for name, program in traced.items():
        jaxpr, constants = _live(program)
        found[name] = Method(Closed(jaxpr, list(map(replaced, constants))))
    return [value for _, value in handed.values()]


def _checked_step(returned: Any) -> tuple[Any, dict[str, Any]]:
    require(
        isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping),
        "`step` must return (state, metrics), where metrics is a dict of scalars.",
    )
    return returned[0], _checked_metrics("step", returned[1])


def _checked_metrics(method: str, metrics: Any) -> dict[str, Any]:
    require(isinstance(metrics, Mapping), f"`{method}` must return a dict of scalars.")
    for name, value in metrics.items():
        require(jnp.ndim(value) == 0, f"`{method}` returned '{name}' with shape {jnp.shape(value)}, not a scalar.")
        require(
            not jnp.iscomplexobj(value), f"`{method}` returned a complex '{name}'. Return its two parts as metrics."
        )
        require(name not in ("step", CURVE_STEPS), f"A metric of `{method}` cannot be called '{name}'.")
    return {name: jnp.asarray(value, float) for name, value in metrics.items()}


def _check_metric_names(settings: Settings, stepped: Sequence[str], validated: Sequence[str]) -> None:
    for name in validated:
        require(name not in stepped, f"`step` and `validate` both return '{name}'. Call the second 'val_{name}'.")
    if settings.keep_best not in (None, *stepped, *validated):
        raise unknown("`keep_best` metric", settings.keep_best, [*stepped, *validated])


def _named(schema: Schema, results: Any) -> Any:
    """The results as nested dicts of arrays. A model's functions and other static parts are left out."""
    require(results is not None, f"{schema.name} returned nothing. Return a dict of results.")
    if hasattr(results, "_asdict"):
        results = results._asdict()
    # JAX sorts a plain dict, and the author's order is the best one for columns and figures.
    given = collections.OrderedDict(results if isinstance(results, Mapping) else {"value": results})
    nested: Any = collections.OrderedDict()
    for key_path, leaf in jax.tree.leaves_with_path(given):
        *parents, last = paths.named(key_path)
        if is_numeric(leaf):
            branch = nested
            for parent in parents:
                branch = branch.setdefault(parent, collections.OrderedDict())
            branch[last] = states.untyped(leaf)
        else:
            require(
                parents, f"{schema.name} returns {leaf!r} as '{last}'. A result must be a number, an array or a tree."
            )
    return nested
