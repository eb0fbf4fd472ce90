"""Reference values were computed apart from this package, in float64 with NumPy and SciPy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command
from scipy import linalg, optimize

import jaxsweep
from jaxsweep.studies import linear_theory as theory
from jaxsweep.studies.linear_theory import claims
from jaxsweep.studies.linear_theory.findings import STUDY


def exactly(value):
    return pytest.approx(value, abs=1e-8)


@pytest.fixture(scope="module")
def results():
    return jaxsweep.Experiment.named("linear_theory").run()


def verdicts(results):
    return {j.claim.text: j.verdict.value for j in STUDY.findings(results).judgements}


def test_the_lemma(results):
    expected = {
        "sigma_ss": 2.3120174971411855,
        "sigma_se": -2.3420323104865646,
        "sigma_ee": 2.52525252525252,
        "nz_risk": 0.17378075465591358,
        "env_risk": 0.1,
        "risk": 0.07403079269866897,
        "theta_deg": 43.71939826748644,
        "fidelity": 0.5111772195917833,
        "delta": 0.17058239571675196,
        "compression_deg": 43.69674750039064,
        "system_deg": -86.82016988013578,
        "system_risk": 0.05,
        "bayes_deg": -88.50416886470697,
        "bayes_risk": 0.1000485547073402,
        "nz_curvature": -0.1740290524132307,
    }
    assert results.block("lemma").table.iloc[0][list(expected)].to_dict() == exactly(expected)


def test_the_grid_the_bottleneck_and_the_path(results):
    coupled = results.block("coupled").table[["abs_cos", "fidelity", "nz_risk", "risk"]].mean()
    assert coupled.tolist() == exactly([0.7575879218300943, 0.6186767576314119, 0.1169568338581903, 0.0705320663193803])
    bottleneck = results.block("lemma_bottleneck").table.set_index("beta")["theta_deg"]
    assert bottleneck[[1e-4, 0.01, 1]].tolist() == exactly([43.71936468431671, 43.7164700191586, 43.69817754352479])
    path = results.block("path").table.set_index("system.c")["theta_deg"]
    assert path[[-1, 0, 0.01, 0.42]].tolist() == exactly(
        [46.77011328704313, 0, -0.6022747546271461, -23.900694457339654]
    )
    assert results.table["slack"].max() < 1e-9


def test_the_bottleneck_reaches_nz_and_jumps_where_a_search_over_angles_finds_it(results):
    radians = np.radians(np.arange(-89.95, 90.01, 0.05))
    w = np.stack([np.cos(radians), np.sin(radians)])

    def searched(system, betas):
        a_s, a_e, c, q_s = system
        A = np.array([[a_s, c], [0, a_e]])
        covariance = linalg.solve_discrete_lyapunov(A, np.diag([q_s, 0.1]))
        v, s = (np.sum(w * (matrix @ w), axis=0) for matrix in (covariance, A @ covariance))
        return np.degrees(radians[(v - s**2 / v + np.outer(betas, np.log(v))).argmin(axis=1)])

    reached = jumped = 0
    for system, path in results.block("bottleneck").table.groupby(list(claims.SYSTEM)):
        steps = np.abs(np.diff(np.unwrap(searched(system, np.geomspace(1e-4, 1, 400)), period=180)))
        assert claims.jumps(path).any() == (steps.max() > 20)
        beta = path["nz_beta"].iloc[0]
        assert claims.reaches_nz(path).all() == (1e-4 <= beta <= 1 and abs(searched(system, [beta])[0]) < 0.01)
        reached, jumped = reached + claims.reaches_nz(path).all(), jumped + claims.jumps(path).any()
    assert (reached, jumped) == (10, 16)
    example = results.block("coupled").where({"system.a_s": 0.9, "system.a_e": 0.8, "system.c": 0.1})
    assert example.table["nz_beta"].item() == pytest.approx(0.01416, abs=5e-6)


def test_verdicts_are_computed_and_must_be_earned(results):
    earned = verdicts(results)
    assert earned["The optimal angle θ*"] == "reproduced"
    assert earned["R″(0) changes sign at c ≈ 0.42"] == "not reproduced"
    assert earned["NZ is optimal in the 40 diagonal configurations"] == "reproduced"
    assert earned["Δ > 0 at Lemma S1"] == "identity confirmed"
    thinned = verdicts(results.where(results.table["system.a_s"] != 0.5))
    assert thinned["NZ is optimal in none of the 120 coupled configurations"] == "not tested by this grid or scale"
    assert thinned["The optimal angle θ*"] == "reproduced"


def slsqp(A, covariance, beta=0.0, starts=25):
    def objective(w):
        variance = w @ covariance @ w
        return (variance - (w @ A @ covariance @ w) ** 2 / variance) / (w @ w) + beta * np.log(variance / (w @ w))

    unit = {"type": "eq", "fun": lambda w: w @ w - 1}
    first = [*np.random.default_rng(0).normal(size=(starts, len(A))), *np.linalg.eigh(covariance)[1].T]
    return min(optimize.minimize(objective, w, method="SLSQP", constraints=unit, tol=1e-15).fun for w in first)


def random_system(seed):
    rng = np.random.default_rng(seed)
    A, root = rng.normal(size=(2, 4, 4))
    return A * rng.uniform(0.3, 0.99) / np.abs(np.linalg.eigvals(A)).max(), root @ root.T + 0.05 * np.eye(4)


def triangular(a_s, a_e, c, q_s):
    return np.array([[a_s, c], [0, a_e]]), np.diag([q_s, 0.1])


HARD = [
    (-0.9, 0.95, 0.5, 0.05),
    (0.5, -0.98, -3.0, 0.01),
    (0.05, 0.999, -0.9, 0.5),
    (0.9, 0.9, 1.5, 0.1),
    (0, 0, 0, 0.1),
]


@pytest.mark.parametrize("A, Q", [*(triangular(*case) for case in HARD), *map(random_system, range(6))])
def test_closed_forms_match_scipy(A, Q):
    process, covariance = (
        theory.stationary_process(A, Q, split=len(A) // 2),
        linalg.solve_discrete_lyapunov(A, Q),
    )
    np.testing.assert_allclose(process.covariance, covariance, rtol=1e-9, atol=1e-12)
    for beta in (0.0, 0.05):
        assert theory.optimal_encoder(process, beta).objective == exactly(slsqp(A, covariance, beta))
    correlations = linalg.eigh((A @ covariance + covariance @ A.T) / 2, covariance, eigvals_only=True)
    assert theory.slowest_encoder(process)[1] == exactly(1 - np.abs(correlations).max() ** 2)


def test_any_coordinates_can_be_the_system():
    A, Q = random_system(0)
    order = np.ix_([1, 3, 0, 2], [1, 3, 0, 2])
    listed, first = theory.stationary_process(A, Q, [1, 3]), theory.stationary_process(A[order], Q[order], 2)
    assert theory.nz_risk(listed) == exactly(theory.nz_risk(first))
    assert theory.fidelity(listed, [3, 0, 4, 5]) == 0.5


@pytest.mark.parametrize(
    "A, Q, message",
    [
        (np.eye(2), np.eye(2), "A is unstable"),
        (np.eye(2) / 2, np.diag([1, 0]), "Q must be symmetric and positive"),
    ],
)
def test_impossible_systems_are_refused(A, Q, message):
    with pytest.raises(jaxsweep.ConfigError, match=message):
        theory.stationary_process(A, Q)


def test_high_dimensional_from_the_command_line():
    assert command("+experiment=high_dimensional out=out") == 0
    runs = pd.read_csv("out/runs.csv")
    means = runs[runs["block"] == "paper"].groupby("system.modes")[["gap", "fidelity"]].mean()
    assert means["gap"].tolist() == exactly([0.03516776320248875, 0.03158303350383123, 0.0311239850685988])
    assert means["fidelity"].tolist() == exactly([0.6973022743540686, 0.6966253065140745, 0.6965482710270233])
    assert runs.loc[runs["block"] == "noisy_system", "fidelity"].max() < 1e-8
    assert json.loads(Path("out/summary.json").read_text())["verdicts"] == {"not reproduced": 3}
    assert runs.loc[runs["block"] == "fitted", "gap"].tolist() == pytest.approx([0.590, 0.871, 1.159], abs=1e-3)
