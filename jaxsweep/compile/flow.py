"""Which outputs of a traced program something can reach: its inputs, or a NaN that it writes on purpose."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import jaxprs

Marks = list[bool]

_MIXES = ("reduce_", "dot_general", "conv_general_dilated", "fft")


@dataclasses.dataclass(frozen=True)
class Flow:
    """Attributes:
    marks: Whether a constant is marked.
    passes: Whether an equation's outputs are marked, given whether any of its inputs is.
    control: Whether a marked condition marks the results of the branch or loop that it steers.
    note: Is told of each equation that has a marked input, and of each branch or loop with a marked condition.
    """

    marks: Callable[[Any], bool]
    passes: Callable[[Any, bool], bool]
    control: bool = False
    note: Callable[[Any], None] = lambda eqn: None

    def outputs(self, closed: Any, inputs: Sequence[bool], constants: Sequence[bool] | None = None) -> Marks:
        jaxpr = jaxprs.opened(closed)
        if constants is None:
            constants = [self.marks(value) for value in getattr(closed, "consts", ())]
        marked = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(var: Any) -> bool:
            return self.marks(var.val) if isinstance(var, unstable.Literal) else marked[var]

        for eqn in jaxpr.eqns:
            marked.update(zip(eqn.outvars, self._through(eqn, list(map(read, eqn.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def without_constants(self) -> "Flow":
        return dataclasses.replace(self, marks=lambda value: False)

    def repeated(
        self, body: Any, before: Marks, carry: Marks, after: Marks, constants: Sequence[bool] | None = None
    ) -> Marks:
        """The outputs of a loop's body after any number of turns. Its first outputs are its next `carry`."""
        while True:
            outputs = self.outputs(body, [*before, *carry, *after], constants)
            grown = [old or new for old, new in zip(carry, outputs, strict=False)]
            if grown == carry:
                return [*carry, *outputs[len(carry) :]]
            carry = grown

    def _through(self, eqn: Any, inputs: Marks) -> Marks:
        if (called := jaxprs.called(eqn)) is not None:
            # A constant inside one of JAX's own functions, as `jnp.var` has for an empty array, is not the run's.
            inside = self.without_constants() if unstable.is_jax_own(jaxprs.opened(called)) else self
            cleaned = not self.control and eqn.params.get("name") == "nan_to_num"
            return [False] if cleaned else inside.outputs(called, inputs)
        if eqn.primitive is jax.lax.scan_p:
            return self.repeated(eqn.params["jaxpr"], *jaxprs.scan_parts(eqn, inputs))
        if eqn.primitive is jax.lax.cond_p:
            if inputs[0]:
                self.note(eqn)
            branches = [self.outputs(branch, inputs[1:]) for branch in eqn.params["branches"]]
            return [any(marks) or (self.control and inputs[0]) for marks in zip(*branches, strict=True)]
        if eqn.primitive is jax.lax.while_p:
            tested, used, carry = jaxprs.while_parts(eqn, inputs)
            carry = self.repeated(eqn.params["body_jaxpr"], used, carry, [])
            steered = self.control and self.outputs(eqn.params["cond_jaxpr"], [*tested, *carry])[0]
            if steered:
                self.note(eqn)
                self.outputs(eqn.params["body_jaxpr"], [*used, *[True] * len(carry)])
            return [mark or steered for mark in carry]
        if any(inputs):
            self.note(eqn)
        return [self.passes(eqn, any(inputs))] * len(eqn.outvars)


def _holds(test: Callable[[np.ndarray], Any]) -> Callable[[Any], bool]:
    def marks(value: Any) -> bool:
        if (
            value is None
            or isinstance(value, jaxprs.Handed)
            or not jax.dtypes.issubdtype(jax.typeof(value).dtype, np.inexact)
        ):
            return False
        return bool(test(np.asarray(value)).any())

    return marks


def _unmixed(eqn: Any, marked: bool) -> bool:
    """A constant that a sum or a product has spread is no longer where its author put it."""
    holds_floats = any(jax.dtypes.issubdtype(var.aval.dtype, np.inexact) for var in eqn.outvars if jaxprs.size(var))
    return marked and holds_floats and not eqn.primitive.name.startswith(_MIXES)


DEPENDENCE = Flow(lambda value: False, lambda eqn, marked: marked or jaxprs.is_opaque(eqn), control=True)
"""What marked inputs, or a call out of JAX, can change."""

PADDING = Flow(_holds(np.isnan), _unmixed)
"""Where a NaN that is written as a constant can end up."""

BOUNDS = Flow(_holds(np.isinf), lambda eqn, marked: _unmixed(eqn, marked) or eqn.primitive is jax.lax.log_p)
"""Where an infinity that is written as a constant or as the logarithm of zero can end up, as a mask does."""
