"""Linear systems as groups of fields. Any dataclass with a `process` method can stand in for these."""

import dataclasses
import math
from typing import Any, Protocol

from jaxtyping import Array, Float

from jaxsweep.errors import require
from jaxsweep.studies.linear_theory import process
from jaxsweep.studies.linear_theory.process import Process, stationary_process


class LinearSystem(Protocol):
    def process(self) -> Process: ...


def check_modes(system: Any, rates: tuple[str, ...]) -> None:
    """Refuses, by name, a decay rate that is unstable and a noise that is not positive."""
    for name in rates:
        value = getattr(system, name)
        require(abs(value) < 1, f"system.{name}={value} is unstable: it must lie between -1 and 1.")
    for name in ("q_s", "q_e"):
        value = getattr(system, name)
        require(0 < value < math.inf, f"system.{name}={value} is a noise variance, and must be positive.")
    require(math.isfinite(system.c), "system.c must be finite.")


@dataclasses.dataclass(frozen=True)
class Triangular:
    """The paper's two-dimensional family (S5). The defaults are the point of Lemma S1."""

    a_s: float = 0.05
    a_e: float = 0.98
    c: float = -0.9
    q_s: float = 0.05
    q_e: float = 0.1

    def check(self) -> None:
        check_modes(self, ("a_s", "a_e"))

    def process(self) -> Process:
        return stationary_process([[self.a_s, self.c], [0.0, self.a_e]], [[self.q_s, 0.0], [0.0, self.q_e]])


@dataclasses.dataclass(frozen=True)
class Matrices:
    """Any stable (A, Q). The system is the first `split` coordinates: reorder them if need be."""

    A: Float[Array, "n n"]
    Q: Float[Array, "n n"]
    split: int = 1

    def check(self) -> None:
        process.check(self.A, self.Q, self.split)

    def process(self) -> Process:
        return stationary_process(self.A, self.Q, self.split)
