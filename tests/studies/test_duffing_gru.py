from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import command

import jaxsweep
from jaxsweep.studies.duffing_gru import Duffing, DuffingGRU, Model, Training
from jaxsweep.studies.duffing_gru.claims import fisher
from jaxsweep.studies.duffing_gru.task import largest_correlation

SMALL = DuffingGRU(model=Model(8, 5), train=Training(1e-2, 15, trajectories=20, test_trajectories=30, length=30))


@pytest.mark.parametrize("noise, variances", [("dt", [2.25e-4, 1e-4]), ("sqrt_dt", [4.5e-3, 2e-3])])
def test_a_step_is_the_papers_drift_plus_its_noise(noise, variances):
    (s, e), following = np.asarray(Duffing(0.3, 2.0, noise=noise).simulate(jax.random.key(0), 2, 50_000))
    residuals = following - np.stack([s + 0.05 * (-0.5 * s - s**3 + 2 * e), e - 0.05 * 0.3 * e])
    np.testing.assert_allclose(np.mean(residuals**2, axis=1), variances, rtol=0.03)


def test_correlations_match_numpy_and_skip_dead_units():
    hidden = np.random.default_rng(0).normal(size=(4, 50))
    expected = np.abs(np.corrcoef(hidden)[0, 1:]).max()
    assert largest_correlation(np.r_[hidden[1:], np.zeros((1, 50))], hidden[0]) == pytest.approx(expected, rel=1e-5)


def test_fishers_test_gives_the_papers_value_on_its_counts():
    ratios = [2] * 28 + [0] * 23 + [2] * 12 + [0] * 37
    runs = pd.DataFrame({"condition": ["unconstrained"] * 51 + ["grounded"] * 49, "dominance_ratio": ratios})
    assert tuple(fisher(runs)) == pytest.approx((3.753623188405797, 0.0023028349588904776))


def test_the_conditions_share_a_program_and_a_blown_up_run_is_marked():
    grid = [{"condition": ["unconstrained", "grounded", "boundary"]}, {"system.gamma": 1e4}]
    results = jaxsweep.sweep(SMALL, grid)
    table, blind = results.table, results.arrays(2)["params"]["params"]["input"]
    assert results.provenance["program"].nunique() == 1
    assert table["status"].tolist() == ["ok", "ok", "ok", "diverged"]
    assert table["ood_floor"][:3].tolist() == pytest.approx([25 / 13, 1, 1])
    assert table["test_mse"][:3].max() < 0.03  # The states' own variance is about 0.25.
    first = SMALL.init(jaxsweep.streams(0)[1], [np.zeros((1, 2, 1))]).params["params"]["input"]
    np.testing.assert_allclose(blind[:, 1], first[:, 1], rtol=1e-6, atol=1e-7)  # The weights that read e never move.


def test_the_report_has_the_papers_figures():
    assert command("+experiment=duffing_gru scale=smoke out=out") == 0
    assert {"fig4_dominance", "fig5_inflation", "noise_floor"} <= {path.stem for path in Path("out/figures").iterdir()}
