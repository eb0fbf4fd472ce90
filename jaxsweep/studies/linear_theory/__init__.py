"""The linear theory of "The Predictive-Causal Gap", for any stable (A, Q) and any split."""

from jaxsweep.studies.linear_theory.optimum import Optimum, optimal_encoder
from jaxsweep.studies.linear_theory.process import Process, stationary_covariance, stationary_process
from jaxsweep.studies.linear_theory.risks import (
    angle,
    bayes_encoder,
    compression_encoder,
    environment_risk,
    fidelity,
    latent_risk,
    nz_risk,
    slowest_encoder,
    suboptimality,
    system_encoder,
    system_risk,
)
from jaxsweep.studies.linear_theory.systems import Matrices, Triangular
from jaxsweep.studies.linear_theory.task import LinearTheory

__all__ = [
    "LinearTheory",
    "Matrices",
    "Optimum",
    "Process",
    "Triangular",
    "angle",
    "bayes_encoder",
    "compression_encoder",
    "environment_risk",
    "fidelity",
    "latent_risk",
    "nz_risk",
    "optimal_encoder",
    "slowest_encoder",
    "stationary_covariance",
    "stationary_process",
    "suboptimality",
    "system_encoder",
    "system_risk",
]
