"""A task's methods, traced together: each is called for one purpose, and all see the same data and objects.

`setup` makes the data and the first state. The other methods are traced inside it, and whatever they read from
there becomes one of its outputs. So a state may hold objects that close over traced hyperparameters, as Flax's
`TrainState` holds its optimiser, and from then on only arrays pass between them.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import forms, jaxprs, passes, returned, states
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.jaxprs import Closed, Handed
from jaxsweep.compile.numbers import Arithmetic, Number, StandIns
from jaxsweep.compile.packing import NumberChangedError, Packing
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings, batched_task
from jaxsweep.describe.task import Task, streams
from jaxsweep.errors import require
from jaxsweep.values.digests import digest

_INDEX = jax.ShapeDtypeStruct((), np.int32)
Stages = tuple[list[Any], Mapping[str, Callable[..., Any]]]


@dataclasses.dataclass(frozen=True)
class Method:
    """A program of a step's index and the state's leaves. Some of its constants are `Handed` on by `setup`."""

    program: Closed

    def constants(self, handed: Sequence[Any], fixed: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        return [handed[value.place] if isinstance(value, Handed) else fixed(value) for value in self.program.consts]

    def __call__(self, handed: Sequence[Any], index: jax.Array, state: Sequence[Any]) -> list[Any]:
        return jaxprs.evaluate(self.program, [index, *state], constants=self.constants(handed))


@dataclasses.dataclass(frozen=True)
class Recording:
    """Attributes:
    setup: From the leaves of the inputs and the shared data to those of the first state, and then what it hands on.
        A run without steps has only this, and it gives the results.
    names: For those leaves: the seed, the batched fields, and the digests of the data.
    inputs: The shapes of the seed and the batched values.
    arithmetic: How those that are Python numbers follow from the fields.
    step: Gives the next state's leaves, and then the `metrics`.
    validate: Gives the `validated` metrics.
    results: The shapes of what the run returns.
    """

    setup: Closed
    names: Sequence[str]
    inputs: Inputs
    arithmetic: Arithmetic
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

    @property
    def interface(self) -> str:
        """The names and shapes of what it gives."""
        results = [(jax.tree_util.keystr(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(self.results)]
        return repr((results, self.state_size, self.metrics, self.validated))

    @functools.cached_property
    def form(self) -> str:
        """Equal for two recordings that differ only in their `constants` and their `arithmetic`."""
        return digest(repr(([form.digest for form in self.forms], self.interface)))

    @functools.cached_property
    def outline(self) -> str:
        """Equal for two recordings of the same computation."""
        return digest(repr((self.form, forms.constants_digest(self.constants), self.arithmetic.inputs)))

    def reads(self) -> set[str]:
        """The names of the inputs that make a difference."""
        read = jaxprs.read_variables(self.setup.jaxpr)
        return {name for name, var in zip(self.names, self.setup.jaxpr.invars, strict=True) if id(var) in read}


def record(
    schema: Schema,
    static: Mapping[str, Any],
    settings: Settings,
    inputs: Inputs,
    shared: Shared,
    stand_ins: StandIns,
    second_step: bool,
) -> Recording:
    """Traces one run. `inputs` are shapes, and a field that they lack keeps its `static` value, or its stand-in.

    With `second_step`, `step` is called once more beforehand. That matters only if it changes Python objects.
    """
    found: dict[str, Any] = {}

    def results_of(task: Task, key: jax.Array, state: Any, data: Any) -> list[Any]:
        results = returned.results(schema.name, task.evaluate(key, state, data), states.untyped)
        found["results"] = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), results)
        return jax.tree.leaves(results)

    def setup(inputs: Inputs, given: Any) -> list[Any]:
        keys, task = streams(inputs.seed), batched_task(schema, static, inputs.values)
        require(Settings.of(task).of_program == settings.of_program, f"The settings of {schema.name} keep changing.")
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

        def step(index: jax.Array, leaves: list[Any]) -> tuple[list[Any], list[Any]]:
            stepped, metrics = returned.step(task.step(jax.random.fold_in(keys[2], index), state(leaves), data))
            found["metrics"] = tuple(metrics)
            return states.leaves_like(first, packing.pack(stepped)), list(metrics.values())

        def validate(index: jax.Array, leaves: list[Any]) -> list[Any]:
            metrics = returned.metrics(
                "validate", task.validate(jax.random.fold_in(keys[3], index), state(leaves), data)
            )
            found["validated"] = tuple(metrics)
            return list(metrics.values())

        def evaluate(index: jax.Array, leaves: list[Any]) -> list[Any]:
            return results_of(task, keys[3], state(leaves), data)

        leaves, stepped = states.settled(first, lambda leaves: _traced_anew(step, _INDEX, leaves))
        traced = {
            "step": _traced_anew(step, _INDEX, leaves) if second_step else stepped,
            "evaluate": _traced_anew(evaluate, _INDEX, leaves),
        }
        if settings.validate_every:
            traced["validate"] = _traced_anew(validate, _INDEX, leaves)
        returned.check_metric_names(settings, found["metrics"], found.get("validated", ()))
        found["state_size"] = len(leaves)
        return [*leaves, *_handed_on(found, **traced)]

    traced = _live(_traced_anew(setup, inputs, shared.shapes()))
    numbers = [value for value in traced.consts if unstable.is_tracer(value)]
    if not all(type(each) is Number and stand_ins.numbers.get(each.formula_name) is each for each in numbers):
        raise jax.errors.UnexpectedTracerError(f"{schema.name} uses a traced value that it kept from an earlier call.")
    arithmetic = stand_ins.arithmetic(numbers)
    if numbers:
        named = dict(zip(arithmetic.inputs, numbers, strict=True))
        inputs, traced = _with_inputs(traced, named, inputs, shared.shapes())
    return Recording(traced, ["seed", *sorted(inputs.values), *shared.digests.values()], inputs, arithmetic, **found)


def _with_inputs(setup: Closed, numbers: Mapping[str, Number], inputs: Inputs, shared: Any) -> tuple[Inputs, Closed]:
    """JAX has listed the stand-ins among the constants. Here they become inputs."""
    names = {id(number): name for name, number in numbers.items()}
    shapes = {name: jax.ShapeDtypeStruct((), n.dtype, weak_type=n.aval.weak_type) for name, n in numbers.items()}

    def with_numbers(given: Inputs, shared: Any) -> list[Any]:
        own = Inputs(given.seed, {name: given.values[name] for name in inputs.values})
        constants = [given.values[names[id(value)]] if id(value) in names else value for value in setup.consts]
        return jaxprs.evaluate(setup, jax.tree.leaves((own, shared)), constants=constants)

    widened = Inputs(inputs.seed, inputs.values | shapes)
    traced = jax.make_jaxpr(with_numbers)(widened, shared)
    return widened, Closed(traced.jaxpr, traced.consts)


def of_function(function: Callable[[Inputs, Any], Any], inputs: Inputs, shared: Any) -> Recording:
    """That of a pure function from inputs and shared data to a tree of arrays."""
    traced, results = jax.make_jaxpr(function, return_shape=True)(inputs, shared)
    names = ["seed", *sorted(inputs.values), *map(str, range(len(jax.tree.leaves(shared))))]
    return Recording(_live(passes.applied(passes.ON_A_TRACE, traced)), names, inputs, Arithmetic(), results)


def with_slots(
    recording: Recording, values: Callable[[Inputs], tuple[Inputs, dict[int, Any]]], inputs: Inputs, shared: Any
) -> Recording:
    """The recording with other values in some slots. `values` splits new inputs into the old ones and those."""
    ends = list(itertools.accumulate(len(form.constants) for form in recording.forms))

    def stages(inputs: Inputs, given: Any) -> Stages:
        own, slots = values(inputs)

        def replay(number: int, arguments: Sequence[Any], constants: Sequence[Any] | None = None) -> list[Any]:
            first = ends[number - 1] if number else 0
            within = {slot - first: value for slot, value in slots.items() if first <= slot < ends[number]}
            return forms.replay(recording.programs[number], recording.forms[number], within, arguments, constants)

        outputs, size = replay(0, jax.tree.leaves((own, given))), recording.state_size

        def replayed(number: int, method: Method) -> Callable[..., Any]:
            return lambda index, state: replay(number, [index, *state], method.constants(outputs[size:]))

        methods = {name: replayed(number, each) for number, (name, each) in enumerate(recording.methods.items(), 1)}
        return outputs[:size] if methods else outputs, methods

    return with_methods(recording, stages, inputs, shared)


def with_methods(
    recording: Recording, stages: Callable[[Inputs, Any], Stages], inputs: Inputs, shared: Any
) -> Recording:
    """The recording with the first state and the methods that `stages` gives. Without methods, it gives the results."""
    found: dict[str, Any] = {}

    def setup(inputs: Inputs, given: Any) -> list[Any]:
        leaves, methods = stages(inputs, given)
        found["state_size"] = len(leaves) if methods else 0
        traced = {name: jax.make_jaxpr(method)(_INDEX, leaves) for name, method in methods.items()}
        return [*leaves, *_handed_on(found, **traced)]

    names = ["seed", *sorted(inputs.values), *recording.names[1 + len(recording.inputs.values) :]]
    traced = _live(jax.make_jaxpr(setup)(inputs, shared))
    return dataclasses.replace(recording, setup=traced, names=names, inputs=inputs, **found)


def _traced_anew(function: Callable[..., Any], *arguments: Any) -> Any:
    return passes.applied(passes.ON_A_TRACE, jax.make_jaxpr(lambda *given: function(*given))(*arguments))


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
