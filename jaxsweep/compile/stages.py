"""One run as three pure stages of flat arrays: start, advance and finish. They replay its recording."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.compile import curves, health, jaxprs, monitor
from jaxsweep.compile.health import Health
from jaxsweep.compile.monitor import Carry, Leaves, where
from jaxsweep.compile.passes import lanes
from jaxsweep.compile.recording import Recording
from jaxsweep.compile.states import is_key, typed, untyped
from jaxsweep.describe.groups import Inputs
from jaxsweep.describe.settings import Settings

# Up to this many numbers, a state is checked at every step. A larger one is checked through its metrics,
# and itself only at the end.
SMALL_STATE = 4096
Turn = Callable[[jax.Array, Carry], Carry]


class Whole:
    """A run without steps, which `finish` computes alone."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def finish(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves, span: Any) -> tuple[dict, dict, dict]:
        leaves = jaxprs.evaluate(self._recording.setup, jax.tree.leaves((inputs, shared)))
        return jax.tree.unflatten(jax.tree.structure(self._recording.results), map(untyped, leaves)), {}, {}


class Stepped:
    """A run's `own` arrays are what `setup` computes for the methods to read. Shared data is never copied."""

    def __init__(self, recording: Recording, settings: Settings, health: Health, at_once: int) -> None:
        assert recording.step and recording.evaluate
        self._recording, self._settings, self._health = recording, settings, health
        self._step, self._evaluate, self._at_once = recording.step, recording.evaluate, at_once
        setup, size = recording.setup, recording.state_size
        arguments, handed = setup.jaxpr.invars, setup.jaxpr.outvars[size:]
        self._given = {place: arguments.index(var) for place, var in enumerate(handed) if var in arguments}
        self._own = [place for place in range(len(handed)) if place not in self._given]
        self._state, self._handed = [var.aval for var in setup.jaxpr.outvars[:size]], [var.aval for var in handed]
        self._carry: Any = None  # The structure of a carry, once `start` has been traced.

    def start(self, inputs: Inputs, shared: Any) -> tuple[Leaves, Leaves]:
        """The run's own arrays, and its first carry."""
        recording, settings = self._recording, self._settings
        outputs = jaxprs.evaluate(recording.setup, jax.tree.leaves((inputs, shared)))
        state, handed = list(map(untyped, outputs[: recording.state_size])), outputs[recording.state_size :]
        written = zip(recording.metrics, self._health.metrics, strict=True)
        is_sparse = {name: own.nan or settings.is_optional(name) for name, own in written}
        first = monitor.first(settings, state, is_sparse | dict.fromkeys(recording.validated, True))
        carry, self._carry = jax.tree.flatten(first)
        return [untyped(handed[place]) for place in self._own], carry

    def _read(self, inputs: Inputs, shared: Any, own: Leaves) -> list[Any]:
        """What `setup` hands on."""
        arguments = jax.tree.leaves((inputs, shared))
        found = {place: typed(raw, self._handed[place]) for place, raw in zip(self._own, own, strict=True)}
        found |= {place: arguments[number] for place, number in self._given.items()}
        return [found[place] for place in range(len(found))]

    def _typed(self, state: Sequence[jax.Array]) -> Leaves:
        return [typed(raw, like) for raw, like in zip(state, self._state, strict=True)]

    def advance(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves, span: jax.Array) -> Leaves:
        """Takes steps `span[0]` to `span[1]`, with `span[2]` as the curves' stride. One program serves any length."""
        recording, settings = self._recording, self._settings
        handed = self._read(inputs, shared, own)
        watched = [place for place, name in enumerate(recording.metrics) if not settings.is_optional(name)]
        numbers = sum(math.prod(leaf.shape) for leaf in self._state if not is_key(leaf))

        def step(index: jax.Array, carry: Carry) -> Carry:
            outputs = self._step(handed, index, self._typed(carry.state))
            state, values = list(map(untyped, outputs[: recording.state_size])), outputs[recording.state_size :]
            healthy = health.is_sound([values[at] for at in watched], [self._health.metrics[at] for at in watched])
            if numbers <= SMALL_STATE or not watched:
                healthy &= self._is_sound(state)
            metrics = dict(zip(recording.metrics, values, strict=True))
            return monitor.noted(settings, 1, carry._replace(state=state), index, span[2], metrics, healthy)

        def validate(index: jax.Array, carry: Carry) -> Carry:
            assert recording.validate
            values = recording.validate(handed, index, self._typed(carry.state))
            metrics = dict(zip(recording.validated, values, strict=True))
            finite = [jnp.isfinite(value) for name, value in metrics.items() if not settings.is_optional(name)]
            healthy = jnp.array(finite, bool).all()
            return monitor.noted(settings, settings.validate_every, carry, index, span[2], metrics, healthy)

        first = jax.tree.unflatten(self._carry, carry)
        if not settings.validate_every:
            return jax.tree.leaves(self._repeated(span[0], span[1], self._unless_stopped(step), first))
        return jax.tree.leaves(self._in_stretches(span, step, validate, first))

    def _repeated(self, first: jax.Array, last: jax.Array, step: Turn, carry: Carry) -> Carry:
        """`fori_loop`, with as many of its turns as can be in inner loops of a fixed length."""
        if self._at_once > 1:

            def several(number: jax.Array, carry: Carry) -> Carry:
                start = first + number * self._at_once
                return jax.lax.fori_loop(
                    0, self._at_once, lambda turn, carry: step(start + jnp.int32(turn), carry), carry
                )

            count = (last - first) // self._at_once
            carry, first = jax.lax.fori_loop(0, count, several, carry), first + count * self._at_once
        return jax.lax.fori_loop(first, last, step, carry)

    def _in_stretches(self, span: jax.Array, step: Turn, validate: Turn, carry: Carry) -> Carry:
        """A stretch is the steps between two validations. All lanes are at the same step, so they validate together."""
        every = self._settings.validate_every
        stops_in_validate = self._settings.keep_best in self._recording.validated
        if not stops_in_validate:
            step, validate = self._unless_stopped(step), self._unless_stopped(validate)

        def stretch(number: jax.Array, carry: Carry) -> Carry:
            start = number * every
            end = start + jnp.minimum(every, span[1] - start)
            carry = self._repeated(jnp.maximum(start, span[0]), end, step, carry)
            return jax.lax.cond(end - start == every, validate, lambda _, carry: carry, end - 1, carry)

        turn = self._unless_stopped(stretch) if stops_in_validate else stretch
        return jax.lax.fori_loop(span[0] // every, (span[1] - 1) // every + 1, turn, carry)

    def _is_sound(self, state: Leaves) -> jax.Array:
        return jnp.bool(True) if self._settings.is_optional("state") else health.is_sound(state, self._health.state)

    def _unless_stopped(self, turn: Turn) -> Turn:
        """A stopped run's turn is computed and thrown away, which keeps a batch fast, unless it might raise or hang."""
        if not self._settings.patience:
            return turn
        if any(map(lanes.must_be_reached, self._recording.equations())):
            return lambda index, carry: jax.lax.cond(carry.stopped_step, lambda _, carry: carry, turn, index, carry)
        return lambda index, carry: where(carry.stopped_step, carry, turn(index, carry))

    def curves_of(self, carry: Leaves) -> dict[str, curves.Curve]:
        return jax.tree.unflatten(self._carry, carry).curves

    def stopped_steps(self, carry: Leaves) -> jax.Array:
        return jax.tree.unflatten(self._carry, carry).stopped_step

    def finish(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves, span: Any) -> tuple[dict, dict, dict]:
        """After step `span[1]`: the task's results, the engine's own columns, and the curves."""
        last: Carry = jax.tree.unflatten(self._carry, carry)
        state, columns = last.state, monitor.columns(last, self._is_sound(last.state))
        if last.best is not None:  # The step is zero if the metric never had a value, and then the last state counts.
            state = where(last.best.step > 0, last.best.state, state)
        leaves = self._evaluate(self._read(inputs, shared, own), span[1], self._typed(state))
        results = jax.tree.unflatten(jax.tree.structure(self._recording.results), map(untyped, leaves))
        return results, columns, last.curves

    def peek(self, inputs: Inputs, shared: Any, own: Leaves, carry: Leaves, span: Any) -> dict:
        """The curves that a function returns, without the rest of its evaluation."""
        return {"curves": self.finish(inputs, shared, own, carry, span)[0]["curves"]}

    def with_stride(self, carry: list[np.ndarray], step: int, old: int, new: int) -> list[np.ndarray]:
        """Stacked carries at some step, with their curves thinned for a longer run."""
        last: Carry = jax.tree.unflatten(self._carry, carry)
        reached = step if last.stopped_step is None else np.where(last.stopped_step > 0, last.stopped_step, step)
        thinned = {name: curves.thinned(curve, reached, old, new) for name, curve in last.curves.items()}
        return jax.tree.leaves(last._replace(curves=thinned))
