"""Reference values were computed apart from this package, in float64 with NumPy and SciPy."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import command
from scipy import linalg, stats

import jaxsweep
from jaxsweep.describe.grid import expand
from jaxsweep.studies import world_models as wm
from jaxsweep.studies.world_models import losses, metrics, planning, theorems
from jaxsweep.studies.world_models.maps import MAPS
from jaxsweep.studies.world_models.task import Sizes


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


def exactly(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_the_matrices():
    world = wm.Rotations(q=0.1).world()
    exactly(world.A, [[0.483974361827974, 0.05717356988334127], [0.1911135068044055, 0.2756367673532006]])
    exactly(world.B, [[0.40749633281293235, -0.26729522768656355], [0.3235773387211844, 0.0883046197325819]])


@pytest.mark.parametrize(
    "q, sigma, gamma",
    [(0.1, 1, -0.26), (0.36, 1, 0), (0.5, 0, 0.11809113213771294), (0.5, 0.6, 0.12291044242341881)],
)
def test_the_margins(q, sigma, gamma):
    world = wm.Rotations(q, sigma).world()
    exactly(wm.representation_margin(world.A, world.B, world.policy), gamma)
    exactly(wm.transition_margin(world.policy), sigma**2)


def test_the_maps(float64):
    expected = {
        "spiral": [1.0165688107745936, -1.4164081335658973],
        "parabolic": [-0.5, 1.4375],
        "sinusoidal": [1.1696501178169643, 1.25],
        "wave": [0.4304063593644233, 1.5456432786236152],
    }
    for name in MAPS:
        exactly(wm.Rotations(map=name).world().observe(jnp.array([[-0.5, 1.25]]))[0], expected[name])


def test_the_regularisers(float64):
    y = jnp.array([[1.0, 0.0], [-0.5, 1.25], [0.85, 0.55], [-1.5, -0.25]])
    exactly(losses.gaussianity(y, jnp.array([[1.0, 0.0], [0.6, 0.8]])), 0.5249383574088583)
    exactly(losses.whitening(y), np.sum((np.cov(y.T, bias=True) - np.eye(2)) ** 2) + np.sum(y.mean(0) ** 2))
    exactly(theorems.whitening_floor(wm.Rotations().world(), 1.0), 0.003402355256000857)


def test_the_planning_bank(float64):
    bank = planning.candidates(2)
    ends = planning.endpoints(wm.Rotations().world().mean, jnp.zeros(2), bank)
    assert (len(bank), len(np.unique(bank + 0.0, axis=0))) == (210, 181)
    assert planning.nearest(ends, jnp.array([0.85, 0.55])) == 148
    exactly(ends[148], [0.873801997958574, 0.6217951311832732])
    exactly(np.linalg.norm(ends[30:], axis=1).mean(), 0.8643247160529408)


def uneven_world(sigma=0.5):
    A, B, K = (0.25 * np.random.default_rng(0).normal(size=shape) for shape in [(3, 3), (3, 2), (2, 3)])
    return wm.Matrices(A, B, K, sigma, np.diag([1.0, 0.2]), jnp.sinh).world()


def test_sampled_transitions_have_the_stated_moments():
    world = uneven_world()
    z, a, next_z = map(np.asarray, world.sample(jax.random.key(0), 200_000))
    np.testing.assert_allclose(np.cov(next_z.T), np.eye(3), atol=0.01)
    R = wm.predictable_covariance(world.A, world.B, world.policy)
    np.testing.assert_allclose(np.cov(world.mean(z, a).T), R, atol=0.01)
    left = a - z @ np.linalg.lstsq(z, a)[0]
    assert np.linalg.eigvalsh(np.cov(left.T))[0] == pytest.approx(wm.transition_margin(world.policy), rel=0.02)


@dataclasses.dataclass
class Rotated:
    world: wm.World
    Q: np.ndarray
    action_gain: float = 1.0

    def encode(self, x):
        return jnp.arcsinh(x) @ self.Q.T

    def predict(self, y, a):
        return self.world.mean(y @ self.Q, self.action_gain * a) @ self.Q.T


@pytest.mark.parametrize("sign", [1, -1])
def test_the_true_model_scores_zero_under_any_rotation_or_reflection(sign, float64):
    world, key = uneven_world(), jax.random.key(0)
    model = Rotated(world, sign * stats.special_ortho_group.rvs(3, random_state=0))
    z = jax.random.normal(key, (100, 3))
    Q = metrics.procrustes(z, model.encode(world.observe(z)))
    exactly(Q, model.Q)
    errors = metrics.errors(key, world, model, Q, 500)
    del errors["amplification"]
    exactly([*errors.values(), metrics.planning_error(jax.random.key(0), world, model, wm.bank)], 0)
    excess = theorems.excess_risks(key, world, model, 500)
    assert excess.pop("risk") == pytest.approx(float(excess.pop("least_risk")), rel=0.05)
    exactly(list(excess.values()), 0)
    state_only = theorems.state_only_errors(key, world, model, Q, 20_000)
    ignored = np.sum((world.B @ world.policy.feedback) ** 2) + 4 * np.sum(world.B**2)
    assert list(state_only.values()) == pytest.approx([0, ignored / 3], rel=0.03, abs=1e-3)


def test_a_wrong_action_gain_shows_in_the_right_errors(float64):
    world = uneven_world()
    model = Rotated(world, np.eye(3), action_gain=1.5)
    errors = metrics.errors(jax.random.key(0), world, model, np.eye(3), 20_000)
    exactly([errors["e_rep"], errors["e_a"], errors["e_b"]], [0, 0, 0.5])
    assert errors["e_cf"] == pytest.approx(0.25 * 4 * np.sum(world.B**2) / 3, rel=0.03)
    assert metrics.planning_error(jax.random.key(0), world, model, wm.bank) > 0.01


def test_procrustes_matches_scipy(float64):
    z, y = np.random.default_rng(0).normal(size=(2, 50, 3))
    exactly(metrics.procrustes(z, y + 1), linalg.orthogonal_procrustes(z, y + 1)[0].T)


@pytest.mark.parametrize("sigma, expected", [(0.2, [0.01, 0.25]), (1.0, [0.01, 0.01]), (0.0, [0, 1])])
def test_theorem_3_and_its_corollary(sigma, expected):
    risks = theorems.perturbed_risks(jax.random.key(0), wm.Rotations(sigma=sigma).world(), 50_000)
    assert [risks["theorem3_beh"], risks["theorem3_cf"]] == pytest.approx(expected, rel=0.03, abs=1e-9)


def test_paper_scale_is_appendix_d():
    task, runs = wm.Identifiability(), []
    assert (task.model, task.transitions) == (wm.Model(512, 8), Sizes(100_000, 10_000, 5000))
    assert (task.train, task.loss) == (wm.Training(1e-3, 5000, 1024, 500 / 5000, 1e-5, 1.0), wm.Loss(1, 0))
    for experiment in map(jaxsweep.Experiment.named, ["representation", "coverage"]):
        columns = expand(experiment.schema, experiment.blocks_at("paper")).columns()
        assert set(columns["model.width"]) == {512}
        runs.append(set(zip(*columns.values(), strict=True)))
    assert (len(runs[0]), len(runs[1]), len(runs[0] & runs[1])) == (140, 120, 20)


def test_a_trained_model_identifies_and_plans_in_either_precision():
    task = wm.Identifiability(wm.Model(32, 4), wm.Training(3e-3, 1500, 256), system=wm.Rotations(map="parabolic"))
    jaxsweep.sweep(task, {"system.sigma": [0, 1], "train.precision": ["float32", "bfloat16"]}, store="store")
    results = jaxsweep.load("store")
    full, half = (results.where({"train.precision": name}).table for name in ("float32", "bfloat16"))
    assert full["e_rep"].max() < 0.03 and full["e_cf"][0] > 3 * full["e_cf"][1]
    errors = ["e_rep", "e_tr", "e_beh", "e_cf"]
    np.testing.assert_allclose(half[errors], full[errors], rtol=0.1)
    assert not half[errors].equals(full[errors])
    assert set(results.provenance["precision"]) == {"float32", "float32, with bfloat16 products"}

    model, world = wm.WorldModel(results.where({"system.sigma": 1}).arrays()["params"]), task.system.world()
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(results.arrays(1)["params"])} == {"float32"}
    goal = jnp.array([0.85, 0.55])
    action = model.plan(world.observe(jnp.zeros(2)), world.observe(goal))
    assert np.linalg.norm(planning.endpoints(world.mean, jnp.zeros(2), action[None]) - goal) < 0.25


def test_every_weight_is_batched_and_the_gaussian_term_is_skipped_at_zero():
    task = wm.Identifiability(wm.Model(4, 2), wm.Training(steps=2, batch=8), transitions=Sizes(20, 20, 20))
    axes = {
        "train.lr": [1e-3, 1e-2],
        "train.weight_decay": [0.01, 0.1],
        "loss.white": [1, 2],
        "loss.gauss": [0.1, 1],
    }
    results = jaxsweep.sweep(task, axes | {"system.q": [0.1, 0.5], "system.sigma": [0, 1]})
    assert results.provenance["program"].nunique() == 1 and results.table["e_rep"].nunique() == 64
    terms = wm.whitened(wm.Codes(*jnp.ones((3, 4, 2)), jax.random.key(0)), task.loss)[1]
    assert "gaussianity" in results.curves() and "gaussianity" not in terms


def test_both_reports_have_their_figures_and_share_runs(capsys):
    assert command("-m +experiment=representation,coverage scale=smoke out=out") == 0
    assert "16 ok. Computed 8 " in capsys.readouterr().out
    assert sorted(path.name[:4] for path in Path("out").glob("*/figures/fig*.png")) == [f"fig{n}" for n in range(2, 8)]
