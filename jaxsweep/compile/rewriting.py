"""The one rewriter: it replays a program, and lets a rule stand in for some of its equations, at any depth."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from jaxsweep import unstable
from jaxsweep.compile import jaxprs


class Rule(NamedTuple):
    """`replace` gets an equation that it `applies` to, its operands and the program around it. It gives the outputs.

    Called on a program, a rule is a pass.
    """

    applies: Callable[[Any], bool]
    replace: Callable[[Any, Sequence[Any], Any], Sequence[Any]]

    def __call__(self, closed: Any) -> Any:
        if not any(map(self.reaches, closed.jaxpr.eqns)):
            return closed
        return retraced(functools.partial(self.replayed, closed), closed)

    def reaches(self, eqn: Any) -> bool:
        """Whether it applies to an equation, or to one inside it."""
        return self.applies(eqn) or any(self.reaches(each) for inner in jaxprs.inner(eqn) for each in inner.eqns)

    def replayed(self, closed: Any, *arguments: Any) -> list[Any]:
        def apply(eqn: Any, values: Sequence[Any]) -> Sequence[Any]:
            if self.applies(eqn):
                return self.replace(eqn, values, jaxprs.opened(closed))
            if jaxprs.can_rebuild(eqn) and self.reaches(eqn):
                return jaxprs.rebuilt(eqn, values, lambda _, program, *given: self.replayed(program, *given))
            return unstable.bind(eqn, values)

        return jaxprs.evaluate(closed, arguments, apply)


def retraced(function: Callable[..., Sequence[Any]], like: Any) -> Any:
    """The program of a function that takes the arguments of the program `like`."""
    avals = (var.aval for var in like.jaxpr.invars)
    return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals))
