import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command

import jaxsweep
from benchmarks import gymnasium_logs
from jaxsweep.studies import world_models as wm
from jaxsweep.studies.logged_data import audit, estimate_margins
from jaxsweep.studies.logged_data import margins as margins_module
from jaxsweep.studies.logged_data.findings import agreement, coordinates

WORLD = wm.Rotations().world()
COLUMNS = ["x_0", "x_1", "a_0", "a_1", "next_x_0", "next_x_1"]


def simulated(policy, rows=100_000):
    z, eta, xi = np.random.default_rng(0).normal(size=(3, rows, 2))
    a = policy(z, eta)
    mean = z @ WORLD.A.T + a @ WORLD.B.T
    return z, a, mean + xi @ np.linalg.cholesky(np.eye(2) - np.cov(mean.T)).T


@pytest.mark.parametrize("scales", [[0.5, 0.4], [0.6, 1.0]])
def test_known_margins_are_recovered_whatever_the_units(scales):
    policy = wm.Policy(np.array([[0.4, -0.3], [0.3, 0.4]]), np.diag(scales) ** 2)
    z, a, next_z = simulated(lambda z, eta: z @ policy.feedback.T + eta * scales)
    units = np.array([[1e5, 0], [2e-3, 1e-3]])
    margins = estimate_margins(z @ units.T + [3e7, -50], a + 7, next_z @ units.T + [3e7, -50])
    for estimate, truth in [
        (margins.rho_tr, min(scales) ** 2),
        (margins.gamma_rep, wm.representation_margin(WORLD.A, WORLD.B, policy)),
    ]:
        assert estimate.value == pytest.approx(truth, rel=0.1) and estimate.low < estimate.value < estimate.high
    assert margins.direction[np.argmin(scales)] > 0.99
    assert max(margins.departures.values()) < 0.1


def test_the_margins_intervals_cover_the_truth_where_eigenvalues_coincide(monkeypatch):
    monkeypatch.setattr(margins_module, "_RESAMPLES", 100)
    generator, covered = np.random.default_rng(0), []
    for _ in range(100):
        z, a, noise = generator.normal(size=(3, 1000, 2))
        next_z = 0.6 * z + 0.3 * a + 0.55**0.5 * noise  # R is 0.45 I.
        rho, gamma = margins_module.excitation_margin(a), margins_module.representation_margin(np.c_[z, a, next_z], 2)
        covered.append([rho.low <= 1 <= rho.high, gamma.low <= 0.45 - 0.45**2 <= gamma.high])
    assert np.mean(covered, axis=0).min() >= 0.93


def as_log(x, a, next_x):
    return {"x": x, "a": a, "next_x": next_x}


@pytest.mark.parametrize(
    "policy, rows",
    [
        (lambda z, eta: np.sin(20 * z), 100_000),
        (lambda z, eta: np.c_[0.01 * eta[:, 0], np.tanh(z[:, 0] * z[:, 1])], 3000),
        (lambda z, eta: np.c_[eta[:, 0], np.full(len(z), 0.1)], 3000),
        (lambda z, eta: np.c_[eta[:, 0], eta[:, 0] + 0.01 * eta[:, 1]], 3000),
        (lambda z, eta: np.c_[eta[:, 0], eta[:, 1] > 3], 3000),
    ],
    ids=["intricate", "one direction", "constant", "collinear", "a rare choice"],
)
def test_actions_that_hardly_vary_freely_never_pass(policy, rows):
    found = audit(as_log(*simulated(policy, rows)))
    assert found.coverage != "good" and found.free_share < 0.05 and not found.hidden_state


@pytest.mark.parametrize("task", gymnasium_logs.CLASSIC)
def test_gymnasiums_random_logs_pass_and_its_deterministic_ones_do_not(task):
    random, deterministic = (audit(gymnasium_logs.collect(task, name, 1500, 1)) for name in ("random", "deterministic"))
    assert (random.coverage, random.hidden_state, random.history.steps) == ("good", False, 3)
    assert not random.recoverable  # It has no noise, which must not count against its coverage.
    assert deterministic.coverage != "good"


def test_no_answer_depends_on_the_units():
    z, a, next_z = simulated(lambda z, eta: 0.5 * np.tanh(2 * z) + eta * [0.5, 0.1], 3000)
    states, actions = np.array([1e6, 1e-5]), np.array([1e-7, 1e4])
    plain, scaled = audit(as_log(z, a, next_z)), audit(as_log(z * states + 3, a * actions - 1, next_z * states + 3))
    assert plain.coverage == scaled.coverage == "poor"
    assert plain.free_share == pytest.approx(0.01 / a[:, 1].var(), rel=0.2)
    assert scaled.free_share == pytest.approx(plain.free_share, rel=0.02)
    assert scaled.gaps[0].noise["a_1"] == pytest.approx(1e4 * plain.gaps[0].noise["a_1"], rel=0.02)


def test_the_advised_noise_mends_the_direction_that_it_names():
    z, a, next_z = simulated(lambda z, eta: 0.4 * (z + eta[:, :1]), 4000)
    generator = np.random.default_rng(1)
    (gap,) = audit(as_log(z, np.c_[a, z[:, 0] > 0], next_z)).gaps
    weights = np.array([[direction.get(name, 0) for name in ("a_0", "a_1", "a_2")] for direction in gap.directions])
    assert len(weights) == 2 and np.abs(weights @ [1, 1, 0]).max() < 0.15  # The shared noise explores their sum.
    noisy = a + generator.normal(size=a.shape) * [gap.noise["a_0"], gap.noise["a_1"]]
    choice = np.where(generator.random(4000) < gap.random_share["a_2"], generator.integers(2, size=4000), z[:, 0] > 0)
    mended = audit(as_log(z, np.c_[noisy, choice], next_z))
    assert mended.coverage == "good" and mended.free_share == pytest.approx(0.3, abs=0.04)


def test_a_region_without_exploration_is_named():
    is_quiet = lambda z: (z[:, :1] > 0.3) & (z[:, 1:] < 0)  # noqa: E731
    found = audit(as_log(*simulated(lambda z, eta: 0.3 * z + np.where(is_quiet(z), [1, 0], 1) * eta, 8000)))
    assert found.coverage == "poor" and found.free_share > 0.5
    gap = found.gaps[0]
    assert gap.region["x_0"] == (pytest.approx(0.3, abs=0.15), None)
    assert gap.region["x_1"] == (None, pytest.approx(0, abs=0.15))
    assert list(gap.noise) == list(gap.directions[0]) == ["a_1"] and "Where x_" in str(found)


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_cause_that_the_policy_saw_is_found_unless_it_is_logged(is_logged):
    s, cause, rows = 0.0, 0.0, []
    for noise in np.random.default_rng(0).normal(size=(3000, 3)):
        a = -cause + 0.8 * noise[0]
        rows.append((s, cause, a))
        s, cause = 0.3 * s + 0.3 * a + 0.8 * cause + 0.8 * noise[1], 0.9 * cause + 0.44 * noise[2]
    log = pd.DataFrame(rows, columns=["s", "cause", "a"])
    found = audit(log, states=["s", "cause"] if is_logged else ["s"], episode=False)
    assert found.hidden_state is not is_logged
    assert (found.coverage == "good") is is_logged and ("Yes, coverage" in str(found)) is is_logged
    assert "everything that the policy saw" in str(found)


def test_a_missing_velocity_is_found_even_in_shuffled_rows():
    log, order = gymnasium_logs.collect("Pendulum-v1", "random", 1000), np.random.default_rng(0).permutation(1000)
    found = audit({name: values[order] for name, values in log.items()}, states=["observations_0", "observations_1"])
    assert found.hidden_state and found.history.state.share > 0.5 and found.coverage == "poor"


def test_a_clipped_sensor_is_named_and_is_no_hidden_state():
    a, states = np.random.default_rng(0).normal(size=3000), [np.zeros(2)]
    for push in a:
        states.append(np.array([[0.8, 0], [1, 0.2]]) @ states[-1] + [push, 0])
    seen = np.clip(states, [-0.7, -99], [0.7, 99])
    found = audit(as_log(seen[:-1], a, seen[1:]))
    assert (found.coverage, found.history.clipped) == ("good", ["x_0"]) and "x_0 stood at a limit" in str(found)


def test_a_clock_among_the_states_is_no_hidden_state():
    log, clock = gymnasium_logs.collect("Pendulum-v1", "random", 1000), np.arange(1001)[:, None] / 1000
    x, next_x = np.c_[log["observations"], clock[:-1]], np.c_[log["next_observations"], clock[1:]]
    found = audit(as_log(x.astype("f4"), log["actions"], next_x))
    assert (found.coverage, found.history.steps) == ("good", 3)


@pytest.mark.parametrize("is_random", [False, True])
def test_states_that_are_labels_are_judged_as_a_table(is_random):
    generator = np.random.default_rng(0)
    policy, moves = generator.integers(4, size=100), generator.integers(100, size=(100, 4))
    cell, rows = 0, []
    for step in range(4000):
        cell = cell if step % 5 else generator.integers(100)
        action = generator.integers(4) if is_random else policy[cell]
        rows.append((cell, action, cell := moves[cell, action]))
    found = audit(as_log(*np.transpose(rows)))
    assert (found.coverage, found.hidden_state) == ("good" if is_random else "none", False)


def test_a_rare_choice_is_named_with_the_other_reading():
    z, a, next_z = simulated(lambda z, eta: eta, 1000)
    log = as_log(z, np.r_[0.5, a[1:, 0] > 0], next_z)
    assert "rare: a=0.5 (1×)" in str(audit(log)) and audit(log, discrete=False).coverage == "good"


def test_the_command_prints_words_or_json(capsys):
    pd.DataFrame(np.hstack(simulated(lambda z, eta: eta, 500)), columns=COLUMNS).to_csv("log.csv")
    assert command("audit log.csv --actions a_1,a_0") == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "Actions: a_1, a_0." in text and "coverage is good" in text and "hidden state? Not checked" in text
    assert command("audit log.csv --json") == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (found["coverage"], found["hidden_state"], found["transitions"]) == ("good", False, 500)


def test_the_experiment_answers_and_its_seeds_agree():
    pd.DataFrame(np.hstack(simulated(lambda z, eta: eta)), columns=COLUMNS).to_parquet("log.parquet")
    sizes = "model.width=16 model.depth=3 train.steps=800 train.batch=256 train.lr=1e-2"
    assert command(f"+experiment=logged_data data.path=log.parquet scale=smoke {sizes} out=out") == 0
    coverage, _, encoder, *_ = json.loads(Path("out/summary.json").read_text())["finding"]
    assert "Yes, coverage is good" in coverage and "Yes: γ_rep" in encoder
    results = jaxsweep.load("out")
    means = results.table[["held_out_error", "gamma_rep", "rho_tr"]].mean()
    assert means.tolist() == pytest.approx([0.45, 0.14, 1], rel=0.15)
    assert agreement(results).loc[0, 1] > 0.97
    lost, predicted, copied = coordinates(results).iloc[:, 1:4].to_numpy().T
    assert lost.max() < 0.02
    assert predicted == pytest.approx(1 - np.diag(WORLD.A @ WORLD.A.T + WORLD.B @ WORLD.B.T), abs=0.04)
    assert copied == pytest.approx(2 - 2 * np.diag(WORLD.A), rel=0.05)


def test_a_narrow_code_shows_which_coordinate_it_lost():
    x, a, noise = np.random.default_rng(0).normal(size=(3, 4000, 2))
    np.savez("log.npz", **as_log(x, a, x * [0.1, 0.95] + noise * [0.99, 0.31]))
    sizes = "model.width=16 model.depth=2 train.steps=400 train.batch=128 train.lr=1e-2 latent=1"
    assert command(f"+experiment=logged_data data.path=log.npz scale=smoke {sizes} out=out") == 0
    assert coordinates(jaxsweep.load("out"))["lost by the code"].tolist() == pytest.approx([1, 0], abs=0.15)
    assert "loses most of x_0" in Path("out/report.html").read_text("utf-8")
