"""One run called as it is, with real values, as a plain loop would call it."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.compile import curves, monitor, owning, returned, states
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.packing import is_numeric
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.describe.task import Task, streams

_noted = jax.jit(monitor.noted, static_argnums=(0, 1))


def called(schema: Schema, values: Mapping[str, Any], seed: Any, shared: Shared, until: int) -> tuple[dict, dict, dict]:
    """What a program's `finish` would give after `until` steps: the results, the engine's columns, and the curves."""
    with owning.own_copies(values) as own:
        task, keys = schema.build(own), streams(seed)
        data = task.data(keys[0], schema.data_for(values, shared.given))
        state = task.init(keys[1], data)
        state, columns, lines = _trained(task, keys, state, data, until) if until else (state, {}, {})
        results = task.evaluate(jax.random.key(seed) if schema.is_function else keys[3], state, data)
        jax.effects_barrier()
        return returned.results(schema.name, results, _on_host), *jax.device_get((columns, lines))


def _on_host(leaf: Any) -> np.ndarray:
    return np.array(jax.random.key_data(leaf) if states.is_key(leaf) else leaf)


def _trained(task: Task, keys: jax.Array, state: Any, data: Any, until: int) -> tuple[Any, dict, dict]:
    """The state to evaluate. It may be any Python object, so the monitor only says when to keep a copy."""
    settings = Settings.of(task)
    carry, best, stride = monitor.first(settings, [], {}), None, curves.stride(settings.steps)

    def note(index: int, every: int, metrics: dict[str, Any]) -> None:
        nonlocal carry, best
        new = {
            name: curves.empty(every > 1 or settings.is_optional(name)) for name in metrics if name not in carry.curves
        }
        healthy = np.all([np.isfinite(value) for name, value in metrics.items() if not settings.is_optional(name)])
        carry = _noted(settings, every, carry._replace(curves=carry.curves | new), index, stride, metrics, healthy)
        if carry.best is not None and settings.keep_best in metrics and carry.best.step == index + 1:
            best = [copy.deepcopy(state)]

    for index in range(until):
        state, metrics = returned.step(task.step(jax.random.fold_in(keys[2], index), state, data))
        note(index, 1, metrics)
        if settings.validate_every and (index + 1) % settings.validate_every == 0 and not carry.stopped_step:
            validated = task.validate(jax.random.fold_in(keys[3], index), copy.deepcopy(state), data)
            validated = returned.metrics("validate", validated)
            returned.check_metric_names(settings, list(metrics), list(validated))
            note(index, settings.validate_every, validated)
        elif not (index or settings.validate_every):
            returned.check_metric_names(settings, list(metrics), [])
        if carry.stopped_step:
            break
    leaves = [leaf for leaf in jax.tree.leaves(state) if is_numeric(leaf) and not states.is_key(leaf)]
    healthy = settings.is_optional("state") or all(np.isfinite(leaf).all() for leaf in leaves)
    return best[0] if best else state, monitor.columns(carry, jnp.bool(healthy)), carry.curves
