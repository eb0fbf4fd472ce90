"""A task's methods, traced together: each is called for one purpose, and all see the same data and objects.

`setup` makes the data and the first state. `step` and `evaluate` are traced inside it, and whatever they read from
there becomes one of its outputs. So a state may hold objects that close over traced hyperparameters, as Flax's
`TrainState` holds its optimiser, and from then on only arrays pass between the three.
"""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsweep import unstable
from jaxsweep.compile import jaxprs, states
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings, batched_task
from jaxsweep.describe.task import Task, streams
from jaxsweep.errors import require, unknown
from jaxsweep.values.paths import CURVE_STEPS


@dataclasses.dataclass(frozen=True)
class Method:
    """A method as a program of a key and the state's leaves.

    Attributes:
        reads: For each of the program's constants, its place among what `setup` hands on, or None if it is fixed.
    """

    program: Any
    reads: list[int | None]

    def constants(self, handed: Sequence[Any], fixed: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        pairs = zip(self.reads, self.program.consts, strict=True)
        return [fixed(value) if place is None else handed[place] for place, value in pairs]

    def __call__(self, handed: Sequence[Any], key: jax.Array, state: Sequence[Any]) -> list[Any]:
        return jaxprs.evaluate(self.program, [key, *state], constants=self.constants(handed))


@dataclasses.dataclass(frozen=True)
class Recording:
    """Attributes:
    setup: From the leaves of the inputs and the shared data to those of the first state, and then what it hands on.
        A run without steps has only this, and it gives the results.
    step: Gives the next state's leaves, and then the `metrics`.
    results: The shapes of what the run returns.
    """

    setup: Any
    results: Any
    step: Method | None = None
    evaluate: Method | None = None
    state_size: int = 0
    metrics: tuple[str, ...] = ()

    def outline(self) -> str:
        """Equal for two recordings of the same computation."""
        methods = [method for method in (self.step, self.evaluate) if method]
        return jaxprs.outline([self.setup, *(method.program for method in methods)])


def record(schema: Schema, static: Mapping[str, Any], settings: Settings, inputs: Inputs, shared: Any) -> Recording:
    """Traces one run. `inputs` and `shared` are shapes, and a field that `inputs` lacks keeps its `static` value."""
    found: dict[str, Any] = {}

    def results_of(task: Task, key: jax.Array, state: Any, data: Any) -> list[Any]:
        results = _named(schema, task.evaluate(key, state, data))
        found["results"] = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), results)
        return jax.tree.leaves(results)

    def setup(inputs: Inputs, shared: Any) -> list[Any]:
        keys, task = streams(inputs.seed), batched_task(schema, static, inputs.values)
        data = task.data(streams(inputs.seed)[0], shared)  # Stored runs' digests include this second `streams`.
        first = task.init(keys[1], data)
        if not settings.steps:
            return results_of(task, jax.random.key(inputs.seed) if schema.is_function else keys[3], first, data)
        tree = jax.tree.structure(first)

        def step(key: jax.Array, leaves: list[Any]) -> tuple[list[Any], list[Any]]:
            state, metrics = _checked_step(settings, task.step(key, jax.tree.unflatten(tree, leaves), data))
            found["metrics"] = tuple(metrics)
            return states.leaves_like(first, state), list(metrics.values())

        def evaluate(key: jax.Array, leaves: list[Any]) -> list[Any]:
            return results_of(task, key, jax.tree.unflatten(tree, leaves), data)

        leaves, stepped = states.settled(first, lambda leaves: _traced_anew(step, keys[2], leaves))
        handed: dict[int, Any] = {}
        found["step"] = _method(stepped, handed)
        found["evaluate"] = _method(_traced_anew(evaluate, keys[3], leaves), handed)
        found["state_size"] = len(leaves)
        return [*leaves, *handed.values()]

    return Recording(_traced_anew(setup, inputs, shared), **found)


def _traced_anew(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.make_jaxpr(lambda *given: function(*given))(*arguments)


def _method(program: Any, handed: dict[int, Any]) -> Method:
    handed |= {id(value): value for value in program.consts if unstable.is_tracer(value)}
    places = {identity: place for place, identity in enumerate(handed)}
    return Method(program, [places.get(id(value)) for value in program.consts])


def _checked_step(settings: Settings, returned: Any) -> tuple[Any, dict[str, Any]]:
    require(
        isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping),
        "`step` must return (state, metrics), where metrics is a dict of scalars.",
    )
    state, metrics = returned
    for name, value in metrics.items():
        require(jnp.ndim(value) == 0, f"`step` returned '{name}' with shape {jnp.shape(value)}, not a scalar.")
        require(not jnp.iscomplexobj(value), f"`step` returned a complex '{name}'. Return its two parts as metrics.")
        require(name not in ("step", CURVE_STEPS), f"A metric of `step` cannot be called '{name}'.")
    if settings.keep_best is not None and settings.keep_best not in metrics:
        raise unknown("`keep_best` metric", settings.keep_best, metrics)
    return state, {name: jnp.asarray(value, float) for name, value in metrics.items()}


def _named(schema: Schema, results: Any) -> Any:
    require(results is not None, f"{schema.name} returned nothing. Return a dict of results.")
    if hasattr(results, "_asdict"):
        results = results._asdict()
    # JAX sorts a plain dict, and the author's order is the best one for columns and figures.
    named = collections.OrderedDict(results if isinstance(results, Mapping) else {"value": results})
    return jax.tree.map(states.untyped, named)
