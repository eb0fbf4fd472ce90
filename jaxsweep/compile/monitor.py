"""What is kept of a task's metrics while it steps: its curves, its best state, and where it diverged or stopped."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsweep.compile import curves
from jaxsweep.describe.settings import Settings

AT_THE_END = 2**31 - 1  # A step that stands for a run's last one.
STOPPED = "stopped_step"
Leaves = list[jax.Array]


class Best(NamedTuple):
    score: jax.Array
    step: jax.Array
    state: Leaves


class Carry(NamedTuple):
    state: Leaves
    curves: dict[str, curves.Curve]
    diverged_step: jax.Array
    best: Best | None
    stopped_step: jax.Array | None  # Zero while the run has patience left.


def first(settings: Settings, state: Leaves, is_sparse: Mapping[str, bool]) -> Carry:
    empty = {name: curves.empty(sparse) for name, sparse in is_sparse.items()}
    best = Best(jnp.full((), jnp.inf, float), jnp.int32(0), state) if settings.keep_best else None
    return Carry(state, empty, jnp.int32(0), best, jnp.int32(0) if settings.patience else None)


def noted(
    settings: Settings, every: int, carry: Carry, index: Any, stride: Any, metrics: dict[str, Any], healthy: Any
) -> Carry:
    """The carry once it has taken note of the metrics of step `index`, which come after `every` so many steps."""
    taken = index + 1
    diverged_step = jnp.where((carry.diverged_step == 0) & ~healthy, taken, carry.diverged_step)
    added = {name: curves.added(carry.curves[name], index, stride, value) for name, value in metrics.items()}
    carry = carry._replace(curves=carry.curves | added, diverged_step=diverged_step)
    if carry.best is None or settings.keep_best not in metrics:
        return carry
    score = -metrics[settings.keep_best] if settings.maximize else metrics[settings.keep_best]
    better = (score < carry.best.score) & (diverged_step == 0)
    best = where(better, Best(score, taken, carry.state), carry.best)
    if not settings.patience:
        return carry._replace(best=best)
    is_stale = (best.step > 0) & ((taken - best.step) // every >= settings.patience)
    return carry._replace(best=best, stopped_step=jnp.where(is_stale | (diverged_step > 0), taken, 0))


def columns(last: Carry, healthy: Any) -> dict[str, jax.Array]:
    """The engine's own, given whether the last state is healthy."""
    found = {"diverged_step": jnp.where((last.diverged_step == 0) & ~healthy, AT_THE_END, last.diverged_step)}
    if last.stopped_step is not None:
        found[STOPPED] = last.stopped_step
    if last.best is not None:
        found["best_step"] = last.best.step
    return found


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), chosen, otherwise)
