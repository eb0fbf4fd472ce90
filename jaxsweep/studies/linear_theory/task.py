"""The closed forms of one system, as a run."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

import jaxsweep
from jaxsweep.errors import require
from jaxsweep.studies.linear_theory import risks
from jaxsweep.studies.linear_theory.optimum import optimal_encoder
from jaxsweep.studies.linear_theory.process import Process
from jaxsweep.studies.linear_theory.systems import LinearSystem, Triangular


def risk_at(process: Process, theta: jax.Array) -> jax.Array:
    return risks.latent_risk(process, jnp.stack([jnp.cos(theta), jnp.sin(theta)]))


def stationary_beta(process: Process) -> jax.Array:
    """The only β at which the bottleneck's objective is flat at NZ, and so can be least there; 0 if there is none."""
    (sigma_ss, sigma_se), _ = process.covariance
    beta = -jax.jacfwd(risk_at, 1)(process, jnp.zeros(())) * sigma_ss / (2 * sigma_se)
    return jnp.where(jnp.isfinite(beta) & (beta > 0), beta, 0)


@dataclasses.dataclass(frozen=True)
class LinearTheory(jaxsweep.Task):
    """`beta` weighs the information bottleneck; 0 is plain self-prediction."""

    system: LinearSystem = dataclasses.field(default_factory=Triangular)
    beta: float = 0.0

    float64 = True

    def check(self) -> None:
        require(0 <= self.beta < math.inf, f"beta={self.beta} weighs a penalty, and must not be negative.")

    def evaluate(self, key: jax.Array, state: None, data: None) -> dict[str, Any]:
        process = self.system.process()
        is_planar = len(process.A) == 2
        betas = jnp.stack([self.beta, stationary_beta(process)] if is_planar else [self.beta])
        optima = jax.lax.map(lambda beta: optimal_encoder(process, beta), betas)
        optimum = jax.tree.map(lambda leaf: leaf[0], optima)
        w, bayes, for_system = optimum.encoder, risks.bayes_encoder(process), risks.system_encoder(process)
        theta = risks.angle(process, w)
        results = {
            "encoder": w,
            "theta_deg": theta,
            "abs_cos": jnp.cos(jnp.radians(theta)),
            "fidelity": risks.fidelity(process, w),
            "risk": risks.latent_risk(process, w),
            "slack": optimum.slack,
            "nz_risk": risks.nz_risk(process),
            "env_risk": risks.environment_risk(process),
            "delta": risks.suboptimality(process),
            "compression_deg": risks.angle(process, risks.compression_encoder(process)),
            "bayes_deg": risks.angle(process, bayes),
            "bayes_risk": risks.latent_risk(process, bayes),
            "system_deg": risks.angle(process, for_system),
            "system_risk": risks.system_risk(process, for_system),
        }
        if not is_planar:
            return results

        (sigma_ss, sigma_se), (_, sigma_ee) = process.covariance
        covariance = {"sigma_ss": sigma_ss, "sigma_se": sigma_se, "sigma_ee": sigma_ee}
        at_nz = {
            "nz_curvature": jax.jacfwd(jax.jacfwd(risk_at, 1), 1)(process, jnp.zeros(())),
            "nz_beta": betas[1],
            "nz_beta_deg": risks.angle(process, optima.encoder[1]),
        }
        return results | covariance | at_nz
