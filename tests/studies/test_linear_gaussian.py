import collections
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import command
from scipy import linalg

import jaxsweep
from jaxsweep.describe.grid import expand
from jaxsweep.studies.linear_gaussian import LinearGaussian, Model, Training
from jaxsweep.studies.linear_gaussian.task import causal_fidelity, simulate
from jaxsweep.studies.linear_theory import Triangular


@pytest.mark.parametrize("scale", ["paper", "laptop"])
def test_the_grid_has_2695_runs_and_the_control(scale):
    experiment = jaxsweep.Experiment.named("linear_gaussian")
    objectives = expand(experiment.schema, experiment.blocks_at(scale)).columns()["objective"]
    assert collections.Counter(objectives) == {"paper": 2695, "stop_gradient": 539, "unit_variance": 539}


def test_trajectories_are_stationary():
    process = Triangular(0.5, 0.8, -0.5).process()
    x = np.asarray(simulate(jax.random.key(0), process, 5, 100_000))
    covariance = linalg.solve_discrete_lyapunov(process.A, process.Q)
    np.testing.assert_allclose(np.cov(x[:, -1]), covariance, rtol=0.03)
    np.testing.assert_allclose(x[:, 1] @ x[:, 0].T / 100_000, process.A @ covariance, rtol=0.03)


def test_fidelity_equals_the_papers_finite_differences():
    with jax.enable_x64():
        network, x = Model().network, np.random.default_rng(0).normal(size=(200, 2))
        params = network.init(jax.random.key(0), x)
        gradients = jax.grad(lambda x: network.apply(params, x).sum())(x)
        s, e = (np.abs(network.apply(params, x + h) - network.apply(params, x - h)) for h in 1e-4 * np.eye(2))
        fidelity, flat = causal_fidelity(Triangular().process(), gradients.at[0].set(0))
        assert flat == 1 and fidelity == pytest.approx(np.mean((s / (s + e))[1:]), abs=1e-3)


@pytest.mark.parametrize("model", [Model(), Model(width=16, depth=3)])
def test_the_papers_objective_collapses_and_the_control_finds_its_closed_form(model):
    task = LinearGaussian(Triangular(0.9, 0.95, -0.5, 0.005), model=model, train=Training(trajectories=128))
    objectives = {"objective": ["paper", "stop_gradient", "unit_variance"]}
    paper, stopped, control = jaxsweep.sweep(task, objectives).table.to_dict("records")
    assert paper["collapsed"] == 1 and np.isnan(control["collapsed"])
    assert stopped["variance"] > 10 * paper["variance"]
    assert control["optimal_fidelity"] == pytest.approx(0.7854472528972284, abs=1e-3)
    assert control["fidelity"] == pytest.approx(control["optimal_fidelity"], abs=0.05)


def test_an_extra_axis_splits_the_figures_and_earns_no_verdict():
    assert command("+experiment=linear_gaussian scale=smoke train.lr=[1e-3,1e-2] out=out") == 0
    for name in ("figures/fig2_fidelity_train.lr=0.01.pdf", "tables/table1_distribution_train.lr=0.001.tex"):
        assert Path("out", name).stat().st_size
    summary = json.loads(Path("out/summary.json").read_text())
    assert list(summary["verdicts"]) == ["not tested by this grid or scale"] and len(summary["finding"]) == 2
