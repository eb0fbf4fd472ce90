"""The parts of a world model that can be swapped."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen
from helpers import command
from scipy import spatial, special
from sklearn import linear_model
from sklearn import metrics as scores

import jaxsweep
from jaxsweep.studies import world_models as wm
from jaxsweep.studies.distractor import Distractor, predictable_share
from jaxsweep.studies.world_models import coverage, metrics, representation
from jaxsweep.studies.world_models.task import Sizes

KEY = jax.random.key(0)
SMALL = wm.Identifiability(
    wm.Model(8, 2), wm.Training(1e-2, 20, 16, 0), transitions=Sizes(64, 64, 64), system=wm.Nonlinear()
)


def test_vicreg_and_infonce_equal_their_definitions():
    predicted, target = np.random.default_rng(0).normal(0, [0.5, 1, 2], size=(2, 2, 30, 3))
    seen = target[0] + target[0][:, :1]
    codes, covariance = wm.Codes(*map(jnp.asarray, (predicted, target, seen)), KEY), np.cov(seen.T, bias=True)
    hinge = np.maximum(0, 1 - np.sqrt(seen.var(0) + 1e-4)).mean()
    crossed = 2 * np.sum(np.triu(covariance, 1) ** 2) / 3
    assert 25 * wm.vicreg(codes, wm.Loss())[0] == pytest.approx(
        25 * np.mean((predicted - target) ** 2) + 25 * hinge + crossed, rel=1e-5
    )
    logits = [-spatial.distance.cdist(*pair, "sqeuclidean") for pair in zip(predicted, target, strict=True)]
    assert wm.infonce(codes, wm.Loss())[0] == pytest.approx(
        -np.mean([np.diag(special.log_softmax(each, axis=1)) for each in logits]), rel=1e-5
    )


def test_a_horizon_an_average_and_action_prediction_do_what_they_say():
    loss = wm.Loss(objective=wm.unregularised, ema=0.75, horizon=2, inverse=3)
    task = dataclasses.replace(SMALL, loss=loss, system=wm.Nonlinear(noise=0))
    data = jax.jit(task.data)(KEY, None)
    ((second_action, last_x),) = data.later
    np.testing.assert_allclose(last_x, task.system.mean(data.next_x, second_action), atol=1e-6)

    first = jax.jit(task.init)(KEY, data)
    params = jax.jit(task.step)(KEY, first, data)[0].params
    for old, new, average in zip(
        *map(jax.tree.leaves, (first.params["encoder"], params["encoder"], params["average"])), strict=True
    ):
        np.testing.assert_allclose(average, 0.75 * old + 0.25 * new, atol=1e-6)

    model, average = task.world_model(params), task.world_model({"encoder": params["average"]})
    one = model.predict(model.encode(data.x), data.a)
    missed = np.array([one - average.encode(data.next_x), model.predict(one, second_action) - average.encode(last_x)])
    total, (terms, _) = jax.jit(lambda params: task.objective(params, KEY, data, model.architecture))(params)
    assert terms["prediction"] == pytest.approx(np.mean(missed**2), rel=1e-5)
    assert total == pytest.approx(terms["prediction"] + 3 * terms["inverse"]) and terms["inverse"] > 0


@dataclasses.dataclass
class Embedded:
    """The true model in a wider code, with other scales and another origin."""

    world: wm.Nonlinear
    mixing: np.ndarray

    def encode(self, x):
        return (x + 1) @ self.mixing

    def predict(self, y, a):
        return self.encode(self.world.mean(y @ np.linalg.pinv(self.mixing) - 1, a))


def test_the_probe_is_blind_to_scale_and_width_and_agrees_with_scikit_learn():
    world, rng = wm.Nonlinear(), np.random.default_rng(0)
    model = Embedded(world, rng.normal(size=(2, 5)) * [1e-2, 1, 1, 10, 0])
    found = jax.jit(lambda: metrics.probed(KEY, world, model, 200, 200))()
    assert found == pytest.approx({"r2_z1": 1, "r2_z2": 1, "r2": 1, "rollout_error": 0}, abs=1e-4)

    z = rng.normal(size=(100, 2))
    y = np.c_[z**3, 1e-3 * z[:, :1] + 5e-3]
    expected = linear_model.LinearRegression().fit(y, z).predict(y)
    assert scores.r2_score(expected, metrics.linear_probe(jnp.asarray(y), jnp.asarray(z))(y)) > 0.9999


def test_the_cross_entropy_method_steers_a_true_model_to_its_goals():
    world = wm.Nonlinear()
    error = jax.jit(
        lambda planner: metrics.planning_error(KEY, world, Embedded(world, np.eye(2)), planner), static_argnums=0
    )
    assert error(wm.cross_entropy) < 0.1 * error(lambda key, step, start, goals, m: jnp.zeros((6, len(goals), m)))


def test_a_convolutional_model_learns_pixels_and_comes_back():
    model = wm.Model(16, 2, encoder=wm.ConvNet)
    system, loss = wm.Nonlinear(map=wm.pixels), wm.Loss(objective=wm.vicreg)
    task = wm.Identifiability(model, wm.Training(1e-2, 200, 64), loss, system, Sizes(2000, 200, 200))
    results = jaxsweep.sweep(task)
    assert results.table["r2"].item() > 0.9 and "gamma_rep" not in results.table
    with pytest.raises(jaxsweep.ConfigError, match="not the default MLP"):
        wm.WorldModel(results.arrays()["params"]).encode([0.0, 0.0])
    trained = task.world_model(results.arrays()["params"])
    assert trained.plan(wm.pixels(jnp.zeros(2)), wm.pixels(jnp.array([1.5, 0.3])))[0] > 0


class Normalised(linen.Module):
    width: int
    depth: int
    outputs: int

    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, momentum=0.9)(100 + 5 * x)
        return linen.Dense(self.outputs)(linen.Dropout(0.1, deterministic=not train)(linen.Dense(self.width)(x)))


def test_dropout_and_batch_normalisation_train_and_are_then_switched_off():
    model, system = wm.Model(16, 2, Normalised, Normalised), wm.Nonlinear(map=lambda z: z)
    loss = wm.Loss(objective=wm.vicreg, ema=0.9, horizon=2)
    task = wm.Identifiability(model, wm.Training(1e-2, 100, 128), loss, system, Sizes(2000, 200, 200))
    results = jaxsweep.sweep(task)
    params, x = results.arrays()["params"], jax.random.normal(KEY, (5, 2))
    assert params["encoder"]["own"]["batch_stats"]["BatchNorm_0"]["mean"] == pytest.approx([100, 100], abs=2)
    assert results.table["r2"].item() > 0.99
    trained = task.world_model(params)
    np.testing.assert_allclose(trained.encode(x[0]), trained.encode(x)[0], atol=1e-4)


def always_dropping(width, depth, outputs):
    return linen.Sequential([linen.Dropout(0.5, deterministic=False), linen.Dense(outputs)])


@pytest.mark.parametrize(
    "grid, message",
    [
        ({"model.encoder": wm.ConvNet}, "ConvNet reads images"),
        ({"model.encoder": always_dropping}, "even after training"),
        ({"loss.objective": wm.vicreg, "loss.gauss": 0.1}, "`whitened` only"),
        ({"system.dimensions": 3}, "need system.dimensions=2"),
    ],
)
def test_parts_that_do_not_fit_are_refused(grid, message):
    with pytest.raises(jaxsweep.SweepError, match=message):
        jaxsweep.sweep(SMALL, grid)


def test_a_users_encoder_and_objective_run_from_their_folder():
    folder = Path(__file__).parents[2] / "examples/my_project"
    assert command(f"--config-dir {folder} +experiment=own_idea loss.objective=ideas.coding_rate seeds=1 out=out") == 0
    run = pd.read_csv("out/runs.csv").iloc[0]
    assert run["r2"] > 0.9 and run["gamma_rep"] == pytest.approx(0.14, abs=1e-5) and "e_rep" not in run
    results = jaxsweep.load("out")
    assert "spread" in results.curves()
    for study in (coverage.STUDY, representation.STUDY):
        assert "finding is left out, because these runs have no e_rep." in study.findings(results).remarks


def test_the_distractors_shares_are_those_that_a_regression_finds():
    s_and_e, a, later = map(np.asarray, Distractor(a_e=0.9, sigma=0.6).world().sample(KEY, 100_000))
    features = np.c_[s_and_e, a]
    explained = scores.r2_score(
        later, linear_model.LinearRegression().fit(features, later).predict(features), multioutput="raw_values"
    )
    assert explained == pytest.approx([predictable_share(0.1, 0.85, 0.6), 0.81], abs=0.01)
    assert later.var(0) == pytest.approx([1, 1], abs=0.02)


def test_the_distractors_report_has_its_phase_diagram():
    assert command("+experiment=distractor scale=smoke loss.inverse=0 system.a_e=[0,0.98] out=out") == 0
    assert Path("out/figures/phase_diagram.png").stat().st_size
    assert "of 4 runs above" in json.loads(Path("out/summary.json").read_text())["finding"][0]
