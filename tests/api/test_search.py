import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import Descent, command, line, plain_loop, write_experiment

import jaxsweep
from jaxsweep.store.states import StateFolder

RATES = {"lr": np.geomspace(1e-4, 10, 27)}


def test_halving_keeps_the_best_and_its_survivors_equal_unpruned_runs():
    task, search = Descent(steps=27, noise=0.0), jaxsweep.Halving("loss", rungs=3)
    halved = jaxsweep.sweep(task, RATES, 2, search=search, store="store")
    assert halved.counts()["ok"] == 2 * 3 and set(halved.table["pruned_step"].dropna()) == {3, 9}
    assert jaxsweep.sweep(task, RATES, 2, search=search, store="store").computed == 0
    assert jaxsweep.load("store").counts() == halved.counts()

    full = jaxsweep.sweep(task, RATES, 2)
    survivors = halved.where(status="ok").table.merge(full.table, on=["lr", "seed"])
    np.testing.assert_allclose(survivors["loss_x"], survivors["loss_y"], rtol=1e-3, atol=1e-9)
    assert halved.best("loss").table["lr"][0] == full.best("loss").table["lr"][0]
    # A pruned run never stands in for a finished one.
    assert jaxsweep.sweep(task, RATES, 2, store="store").computed == 54 - 6


def bowl(key, lr: float = 1.0):
    return {"loss": (jnp.log10(lr) + 2) ** 2}


def test_optuna_finds_the_minimum_and_resumes():
    def search(trials):
        found = jaxsweep.Optuna("loss", trials=trials, batch=8)
        return jaxsweep.sweep(bowl, {"lr": jaxsweep.LogUniform(1e-6, 1)}, search=found, store="store")

    assert search(16).computed == 16
    resumed = search(40)
    assert resumed.computed == 24
    assert resumed.best("loss").table["lr"][0] == pytest.approx(0.01, rel=0.3)
    assert resumed.table["loss"][24:].median() < resumed.table["loss"][:8].median()


@pytest.mark.parametrize(
    "task, search, message",
    [
        (line, jaxsweep.Halving("y", False), "needs a jaxsweep.Task"),
        (Descent, jaxsweep.Halving("los"), "Did you mean 'loss'"),
    ],
)
def test_an_impossible_search_is_refused(task, search, message):
    with pytest.raises(jaxsweep.ConfigError, match=message):
        jaxsweep.sweep(task, search=search)


@pytest.mark.parametrize(
    "options, finished",
    [
        ("samples=9", 9),
        ("samples=9 search=halving search.metric=loss search.rungs=2", 3),
        ("search=optuna search.metric=loss search.trials=6 search.batch=3", 6),
    ],
)
def test_searches_run_from_the_command_line(options, finished):
    write_experiment("descent", "task: helpers.Descent")
    assert command(f"--config-dir configs +experiment=descent lr={{log_uniform:[1e-3,0.1]}} out=out {options}") == 0
    assert (pd.read_csv("out/runs.csv")["status"] == "ok").sum() == finished


def test_optuna_goes_on_past_a_failing_group():
    def run(key, n: int):
        return {"y": 1 / (n - 2)}

    results = jaxsweep.sweep(run, {"n": [1, 2]}, search=jaxsweep.Optuna("y", False, trials=6, batch=1))
    assert results.table["status"].tolist() == ["failed", "ok"]


def test_halving_starts_a_run_again_whose_state_was_lost_between_rungs(monkeypatch):
    monkeypatch.setattr(StateFolder, "read", lambda *given: None)
    grid, search = {"lr": [0.01, 0.02, 0.1, 0.2]}, jaxsweep.Halving("loss", factor=2, rungs=2)
    survivors = jaxsweep.sweep(Descent, grid, search=search).where(status="ok").table
    expected = [plain_loop(Descent(lr=lr), 0)[0]["loss"] for lr in (0.1, 0.2)]
    np.testing.assert_allclose(survivors["loss"], expected, rtol=1e-3)


@dataclasses.dataclass(frozen=True)
class Heads(jaxsweep.Task):
    width: int = 8
    heads: int = 2
    gain: float = 1.0
    steps: int = 3

    keep_best, maximize = "score", True

    def check(self):
        if self.width % self.heads:
            raise ValueError("heads must divide width")

    def init(self, key, data):
        return 0.0

    def step(self, key, score, data):
        return score + self.gain * self.width / self.heads, {"score": score + self.gain}

    def evaluate(self, key, score, data):
        return {"score": score}


def test_searches_and_best_follow_the_tasks_direction():
    halved = jaxsweep.sweep(Heads, {"gain": [1, 3, 2]}, search=jaxsweep.Halving("score", rungs=2))
    assert halved.where(status="ok").table["gain"].tolist() == [3]
    jaxsweep.sweep(
        Heads, {"gain": jaxsweep.Uniform(0, 1)}, search=jaxsweep.Optuna("score", trials=32, batch=8), store="s"
    )
    tuned = jaxsweep.load("s")
    assert tuned.table["gain"][16:].median() > 0.7
    assert tuned.best("score").table["gain"][0] == tuned.table["gain"].max()
    assert tuned.best("score", maximize=False).table["gain"][0] == tuned.table["gain"].min()


@pytest.mark.parametrize("search", [jaxsweep.Optuna("score", trials=8, batch=1), jaxsweep.Halving("score", rungs=1)])
def test_a_search_goes_on_past_what_check_refuses(search, capsys):
    assert jaxsweep.sweep(Heads, {"heads": [3, 2]}, search=search).table["heads"].tolist() == [2]
    assert (
        "left out 1 configuration(s) that `check` refuses. heads must divide width (with heads=3)"
        in capsys.readouterr().err
    )
    with pytest.raises(jaxsweep.ConfigError, match="refuses every configuration"):
        jaxsweep.sweep(Heads, {"heads": [3, 5]}, search=search)


def test_a_label_names_one_value_in_every_batch():
    def run(key, act, x: float = 0.0):
        return {"y": x, "which": act(1.0)}

    space = {"act": [lambda x: x, lambda x: -x, jnp.tanh, np.tanh], "x": jaxsweep.Uniform(0, 1)}
    table = jaxsweep.sweep(run, space, search=jaxsweep.Optuna("y", False, trials=12, batch=1)).table
    assert table["act"].nunique() == 4 == len(table.groupby(["act", "which"]))
