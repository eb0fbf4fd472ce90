"""The gap between the causal encoder and the best one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsweep
from jaxsweep.errors import require
from jaxsweep.studies import linear_theory as theory
from jaxsweep.studies.closed_form import floats
from jaxsweep.studies.linear_theory.systems import LinearSystem, check_modes


@dataclasses.dataclass(frozen=True)
class ManyModes:
    """Equation S25. The modes' decay rates are evenly spaced from `a_e_first` to `a_e_last`."""

    modes: int = 10
    a_s: float = 0.05
    a_e_first: float = 0.3
    a_e_last: float = 0.98
    c: float = -0.95
    q_s: float = 0.05
    q_e: float = 0.1

    def check(self) -> None:
        require(self.modes >= 1, f"system.modes={self.modes} must be at least 1.")
        check_modes(self, ("a_s", "a_e_first", "a_e_last"))

    def process(self) -> theory.Process:
        identity = floats(np.eye(self.modes + 1))
        system, environment = identity[0], 1 - identity[0]
        spacing = floats(np.append(0, np.linspace(0, 1, self.modes)))
        rates = self.a_s * system + (self.a_e_first + (self.a_e_last - self.a_e_first) * spacing) * environment
        A = rates[:, None] * identity + system[:, None] * (self.c / self.modes**0.5 * environment)[None]
        return theory.stationary_process(A, (self.q_s * system + self.q_e * environment)[:, None] * identity)


@dataclasses.dataclass(frozen=True)
class HighDimensional(jaxsweep.Task):
    system: LinearSystem = dataclasses.field(default_factory=ManyModes)

    float64 = True

    def evaluate(self, key: jax.Array, state: None, data: None) -> dict[str, Any]:
        process = self.system.process()
        w, _, slack = theory.optimal_encoder(process)
        risk, nz_risk = theory.latent_risk(process, w), theory.nz_risk(process)
        return {
            "encoder": w,
            "risk": risk,
            "slack": slack,
            "nz_risk": nz_risk,
            "gap": nz_risk - risk,
            "improvement": 1 - risk / nz_risk,
            "fidelity": theory.fidelity(process, w),
            "abs_w_s": jnp.linalg.norm(w[np.array(process.system)]),
        }
