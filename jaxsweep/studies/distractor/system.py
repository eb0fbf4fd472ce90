"""A controlled system beside an environment that nothing controls."""

import dataclasses
from typing import Any

from jaxtyping import Array

import jaxsweep
from jaxsweep.studies.closed_form import floats
from jaxsweep.studies.world_models import World, exploring
from jaxsweep.studies.world_models.systems import MapName, check_sigma, named_map


def predictable_share(a_s: Any, b: Any, sigma: Any) -> Any:
    """λ_s: how much of the system's variance its last state and action predict.

    >>> predictable_share(a_s=0.5, b=0.5, sigma=1.0)
    0.5
    """
    return (a_s - b * (1 - sigma**2) ** 0.5) ** 2 + b**2 * sigma**2


@dataclasses.dataclass(frozen=True)
class Distractor:
    """s' = a_s s + b a + noise and e' = a_e e + noise, both of unit variance, under a = −√(1 − σ²) s + ση."""

    a_s: float = 0.1
    b: float = 0.85
    a_e: float = 0.8
    sigma: float = 1.0
    map: MapName = "parabolic"

    def check(self) -> None:
        check_sigma(self.sigma)
        self.world().check(f"system.a_s={self.a_s}, system.b={self.b} and system.a_e={self.a_e}")

    def world(self) -> World:
        A, B = floats([[self.a_s, 0], [0, self.a_e]]), floats([[self.b], [0]])
        policy = exploring([[-1, 0]], self.sigma)
        return World(A, B, policy, named_map(self.map), names=("system", "environment"))

    def own_key(self, key: Array) -> Array:
        """Each cell of the phase diagram draws anew, so that its runs are independent trials."""
        return jaxsweep.fold_in(key, self.a_e, self.sigma)
