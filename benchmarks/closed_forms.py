"""`high_dimensional` against the paper's method: SLSQP from 500 random starts."""

import time

import numpy as np
from scipy import linalg, optimize

from benchmarks.process import call, timed

STARTS, SAMPLE = 500, 10


def slsqp(modes):
    """Seconds for one start, with an exact gradient, and the least risk that the sample of starts found."""
    A = np.diag([0.05, *np.linspace(0.3, 0.98, modes)])
    A[0, 1:] = -0.5 / modes**0.5
    covariance = linalg.solve_discrete_lyapunov(A, np.diag([0.05, *[0.1] * modes]))
    lagged = (A @ covariance + covariance @ A.T) / 2

    def risk(w):
        v, s = w @ covariance @ w, w @ lagged @ w
        return v - s * s / v, 2 * (1 + (s / v) ** 2) * covariance @ w - 4 * s / v * lagged @ w

    unit = {"type": "eq", "fun": lambda w: w @ w - 1, "jac": lambda w: 2 * w}
    options = {"method": "SLSQP", "jac": True, "constraints": unit, "options": {"maxiter": 1000, "ftol": 1e-12}}
    starts = np.random.default_rng(0).normal(size=(SAMPLE, modes + 1))
    began = time.perf_counter()
    risks = [optimize.minimize(risk, w / np.linalg.norm(w), **options).fun for w in starts]
    return {"seconds": (time.perf_counter() - began) / SAMPLE, "risk": min(risks)}


def ours():
    import jaxsweep

    results = jaxsweep.Experiment.named("high_dimensional").run()
    checked = results.where({"system.c": -0.5, "system.q_s": 0.05}).table
    risks = dict(zip(checked["system.modes"].astype(str), checked["risk"], strict=True))
    return {"risks": risks, "each": len(results) // len(risks), **results.seconds}


def measure(large):
    found = call("closed_forms.ours") | {"slsqp": 0.0}
    for modes, risk in found["risks"].items():
        peer = call("closed_forms.slsqp", int(modes))
        if abs(peer["risk"] - risk) > 1e-8:
            raise RuntimeError(f"At N = {modes}, SLSQP found {peer['risk']}, and jaxsweep {risk}.")
        found["slsqp"] += peer["seconds"] * STARTS * found["each"]
    commands = ["linear_theory", "high_dimensional", *["high_dimensional system.modes=1000"] * large]
    return found | {"commands": {line: timed("-m", "jaxsweep", *f"+experiment={line}".split()) for line in commands}}
