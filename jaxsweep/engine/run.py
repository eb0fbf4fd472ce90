"""One run as three pure functions of flat arrays: start, advance and finish.

Only leaves pass from one function to the next. Each function traces the task's `data` and `init` again
to recover the trees around them, and the compiler drops what it does not use. A state may therefore hold
objects that close over traced hyperparameters, as Flax's `TrainState` holds its optimiser.
"""

import collections
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxsweep.engine.groups import Inputs
from jaxsweep.engine.schema import Schema
from jaxsweep.engine.task import BATCHED, Choice, Task, streams
from jaxsweep.errors import require, unknown

CURVE_POINTS = 100
# Up to this many numbers, a state is checked at every step. A larger one is checked through its metrics,
# and itself only at the end.
SMALL_STATE = 4096
Leaves = list[jax.Array]


class Carry(NamedTuple):
    state: Any
    curves: dict[str, jax.Array]
    diverged_step: jax.Array
    best: Any  # (score, step, state), or None


class Run:
    """The functions of one group. `static` gives every field; traced `Inputs` replace some of them."""

    def __init__(self, schema: Schema, static: Mapping[str, Any]) -> None:
        self.schema, self.static = schema, static
        example = schema.build(static)
        self.steps = 0
        if type(example).step is not Task.step:
            self.steps = getattr(example, "steps", -1)
            require(
                isinstance(self.steps, int | np.integer) and 0 < self.steps < 2**31,
                f"{schema.name} needs `steps`, as a field or a property, from 1 to 2**31 - 1.",
            )
        self._stride = max(1, math.ceil(self.steps / CURVE_POINTS))
        self._curve_steps = np.minimum(np.arange(0, self.steps, self._stride) + self._stride, self.steps)
        self._varies: list[bool] | None = None
        self._stepped: tuple[list[Any], list[str]] | None = None  # The shapes of a state, and the metrics' names.

    def _task(self, inputs: Inputs) -> Task:
        fields = self.schema.fields
        traced = {
            name: Choice(fields[name].options, value) if fields[name].marker == BATCHED else value
            for name, value in inputs.values.items()
        }
        return self.schema.build({**self.static, **traced})

    def _data(self, inputs: Inputs, shared: Any) -> Any:
        return self._task(inputs).data(streams(inputs.seed)[0], shared)

    def _own(self, inputs: Inputs, shared: Any) -> list[bool]:
        """Which leaves of the data differ between runs. The others are never copied for each run."""
        if self._varies is None:
            is_array: list[bool] = []

            def array_leaves(inputs: Inputs, shared: Any) -> Leaves:
                leaves = jax.tree.leaves(self._data(inputs, shared))
                is_array.extend(isinstance(leaf, jax.Array) for leaf in leaves)
                return [leaf if isinstance(leaf, jax.Array) else jnp.zeros(()) for leaf in leaves]

            jaxpr = jax.make_jaxpr(array_leaves)(inputs, shared).jaxpr
            outputs, count = range(len(is_array)), len(jax.tree.leaves(inputs))
            self._varies = [any(dce_jaxpr(jaxpr, [i == j for j in outputs])[1][:count]) for i in outputs]
        return self._varies

    def _first_carry(self, task: Task, keys: jax.Array, data: Any) -> Carry:
        state = task.init(keys[1], data)
        if self._stepped is None:
            returned = jax.eval_shape(lambda: _checked_step(task, keys[2], state, data))
            self._stepped = jax.tree.leaves(returned[0]), list(returned[1])
        stepped, metrics = self._stepped
        leaves, tree = jax.tree.flatten(state)
        require(len(leaves) == len(stepped), "`step` must return a state with the structure of `init`'s.")
        pairs = zip(leaves, stepped, strict=True)
        # A Python 0 in the first state takes the type that `step` gives it, as it would in a plain loop.
        state = jax.tree.unflatten(tree, [jnp.asarray(a, b.dtype) if jax.typeof(a).weak_type else a for a, b in pairs])
        curves = {name: jnp.full(len(self._curve_steps), jnp.nan, float) for name in metrics}
        best = None
        if task.keep_best is not None:
            if task.keep_best not in metrics:
                raise unknown("`keep_best` metric", task.keep_best, metrics)
            best = (jnp.full((), jnp.inf, float), jnp.int32(0), state)
        return Carry(state, curves, jnp.int32(0), best)

    def _restore(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves) -> tuple[Task, Any, Carry]:
        task, given = self._task(inputs), iter(own)
        leaves, tree = jax.tree.flatten(self._data(inputs, shared))
        varies = zip(leaves, self._own(inputs, shared), strict=True)
        data = jax.tree.unflatten(tree, [_typed(next(given), leaf) if differs else leaf for leaf, differs in varies])
        like, tree = jax.tree.flatten(self._first_carry(task, streams(inputs.seed), data))
        return task, data, jax.tree.unflatten(tree, map(_typed, carry, like))

    def start(self, inputs: Inputs, shared: Any) -> tuple[Leaves, Leaves]:
        """The run's own data, and its first carry."""
        data = self._data(inputs, shared)
        varies = zip(jax.tree.leaves(data), self._own(inputs, shared), strict=True)
        carry = self._first_carry(self._task(inputs), streams(inputs.seed), data)
        return _raw([leaf for leaf, differs in varies if differs]), _raw(carry)

    def advance(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves, span: jax.Array) -> Leaves:
        """Takes steps `span[0]` to `span[1]`. The span is an argument, so one program serves any length."""
        task, data, restored = self._restore(inputs, shared, own, carry)
        key = streams(inputs.seed)[2]
        tree = jax.tree.structure(restored.state)
        small = sum(jnp.size(leaf) for leaf in _raw(restored.state)) <= SMALL_STATE

        def step(index: jax.Array, carry: Carry) -> Carry:
            state, metrics = _checked_step(task, jax.random.fold_in(key, index), carry.state, data)
            state = jax.tree.unflatten(tree, jax.tree.leaves(state))
            taken = index + 1
            watched = [value for name, value in metrics.items() if name not in task.optional]
            finite = _finite([watched, state] if small or not watched else watched)
            diverged_step = jnp.where((carry.diverged_step == 0) & ~finite, taken, carry.diverged_step)
            slot = index // self._stride
            curves = {
                name: jax.lax.dynamic_update_index_in_dim(curve, jnp.asarray(metrics[name], float), slot, 0)
                for name, curve in carry.curves.items()
            }
            best = carry.best
            if task.keep_best is not None:
                score = jnp.asarray(metrics[task.keep_best], float) * (-1 if task.maximize else 1)
                better = (score < best[0]) & (diverged_step == 0)
                best = jax.tree.map(lambda new, old: jnp.where(better, new, old), (score, taken, state), best)
            return Carry(state, curves, diverged_step, best)

        return _raw(jax.lax.fori_loop(span[0], span[1], step, restored))

    def finish(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves) -> tuple[dict, dict]:
        """The task's results, and the engine's own columns. With no steps, this is the whole run."""
        keys, columns, curves = streams(inputs.seed), {}, {}
        if self.steps:
            task, data, last = self._restore(inputs, shared, own, carry)
            state, unseen = last.state, (last.diverged_step == 0) & ~_finite(last.state)
            columns["diverged_step"] = jnp.where(unseen, self.steps, last.diverged_step)
            if last.best is not None:
                _, columns["best_step"], state = last.best
            curves = last.curves
        else:
            task, data = self._task(inputs), self._data(inputs, shared)
            state = task.init(keys[1], data)
        results = task.evaluate(jax.random.key(inputs.seed) if self.schema.is_function else keys[3], state, data)
        require(results is not None, f"{self.schema.name} returned nothing. Return a dict of results.")
        if hasattr(results, "_asdict"):
            results = results._asdict()
        # JAX sorts a plain dict, and the author's order is the best one for columns and figures.
        named = collections.OrderedDict(results if isinstance(results, Mapping) else {"value": results})
        if curves:
            require("curves" not in named, "`evaluate` cannot return 'curves': the metrics of `step` go there.")
            named["curves"] = {**curves, "step": self._curve_steps.astype(np.int32)}
        return jax.tree.map(_untyped, named), columns


def _checked_step(task: Task, key: jax.Array, state: Any, data: Any) -> tuple[Any, dict[str, Any]]:
    returned = task.step(key, state, data)
    require(
        isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping),
        "`step` must return (state, metrics), where metrics is a dict of scalars.",
    )
    for name, value in returned[1].items():
        require(jnp.ndim(value) == 0, f"`step` returned '{name}' with shape {jnp.shape(value)}, not a scalar.")
        require(name != "step", "A metric of `step` cannot be called 'step'.")
    return returned[0], dict(returned[1])


def _finite(tree: Any) -> jax.Array:
    finite = jnp.bool(True)
    for leaf in _raw(tree):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            finite &= jnp.isfinite(leaf).all()
    return finite


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _untyped(leaf: Any) -> jax.Array:
    """A leaf that NumPy can hold: keys become their bits, and weak types become definite."""
    if _is_key(leaf):
        return jax.random.key_data(leaf)
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)


def _raw(tree: Any) -> Leaves:
    return [_untyped(leaf) for leaf in jax.tree.leaves(tree)]


def _typed(raw: jax.Array, like: Any) -> jax.Array:
    return jax.random.wrap_key_data(raw, impl=jax.random.key_impl(like)) if _is_key(like) else raw
