"""Whatever picks a winner gets its direction from one place, and tunes on what the sweep says."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxsweep
from jaxsweep import ConfigError


@dataclasses.dataclass(frozen=True)
class Rising(jaxsweep.Task):
    """Its one metric grows with the rate, whatever it is called."""

    name: str = "accuracy"
    lr: float = 0.1
    steps: int = 9

    def step(self, key, state, data):
        return state, {}

    def evaluate(self, key, state, data):
        return {self.name: self.lr + 0.001 * jax.random.normal(jaxsweep.fold_in(key, self.lr))}


def sweep(name, **options):
    return jaxsweep.sweep(Rising(name), {"lr": [0.1, 0.2]}, 3, **options)


def finding():
    return json.loads(Path("out/summary.json").read_text())["finding"]


@pytest.mark.parametrize(
    "name, goal, lr", [("accuracy", None, 0.2), ("valLoss", None, 0.1), ("top1", "max", 0.2), ("reward", "min", 0.1)]
)
def test_all_agree_on_the_winner(name, goal, lr):
    options = {"goal": goal and {name: goal}}
    results, halved = sweep(name, **options), sweep(name, search=jaxsweep.Halving(name, rungs=2), **options)
    assert results.best(name).table["lr"][0] == results.ranking(name)["lr"][0] == lr
    assert results.compare("lr", name)["better"][0] == halved.where(status="ok").table["lr"][0] == lr


@pytest.mark.parametrize("name", ["top1", "steps_to_success", "loss_scale"])
def test_a_name_in_doubt_is_refused_before_any_training(name, segments):
    for search in (jaxsweep.Halving(name), jaxsweep.Optuna(name)):
        with pytest.raises(ConfigError, match="Pass maximize=True or maximize=False"):
            sweep(name, search=search)
    with pytest.raises(ConfigError, match="Pass goal="):
        sweep(name, reference={name: "range"})
    assert not segments.taken
    results = sweep(name)
    for ask in (results.best, results.ranking, lambda name: results.compare("lr", name)):
        with pytest.raises(ConfigError, match="Pass maximize=True or maximize=False"):
            ask(name)


def test_a_search_says_the_direction_to_later_readers():
    sweep("top1", search=jaxsweep.Optuna("top1", maximize=True, trials=6), store="store")
    assert jaxsweep.load("store").best("top1").table["lr"][0] == 0.2


def methods(key, method: str = "a", lr: float = 0.1, only_a: float = 0.5, only_b: float = 0.5, env: str = "x"):
    val, test = {"a": (lr, 0.6 - 0.4 * lr), "b": (lr + 0.1, 0.3 + 0.3 * lr)}[method]
    noise = 0.005 * jax.random.normal(jaxsweep.fold_in(key, val), (2,)) + {"a": only_a, "b": only_b}[method] / 100
    return {"val_error": val + noise[0], "test_error": test + noise[1] + 0.01 * (env == "y"), "y": val * jnp.ones(())}


def test_methods_are_tuned_on_validation_and_reported_on_test():
    common = {"lr": [0.1, 1.0], "env": ["x", "y"]}
    grid = [{"method": "a", "only_a": [0, 1], **common}, {"method": "b", "only_b": [0, 1], **common}]
    results = jaxsweep.sweep(methods, grid, 6, over="env")
    for each in (results, results.declare(goal={"val_error": "min"})):
        assert each.compare("method", "test_error")[["better", "tuned_on"]].iloc[0].tolist() == ["b", "val_error"]
    assert results.compare("method", "test_error", tuned_on="test_error")["better"][0] == "a"
    results.report("out")
    assert finding()[3].startswith("In test_error, method=b beats method=a") and "tuned on val_error" in finding()[3]
    tuned = pd.read_csv("out/tables/tuned_test_error.csv")
    np.testing.assert_array_equal(tuned[["lr", "only_a", "only_b"]], [[0.1, 0, np.nan], [0.1, np.nan, 0]])
    scores = pd.read_csv("out/tables/tuned_test_error_by_env.csv", index_col="env")
    expected = results.where(method="b", lr=0.1, only_b=0, env="y").table["test_error"].mean()
    assert scores.loc["y", "method=b"].startswith(f"{expected:.4g} [")


def scaling(key, width: int = 8, lr: float = 0.1):
    return {"loss": width**-0.5 + (lr - 1 / width) ** 2, "size": 12 * width**2}


def test_a_scaling_law():
    results = jaxsweep.sweep(scaling, {"width": [2, 4, 8], "lr": [0.125, 0.25, 0.5]})
    assert results.best("loss", by="width").table["lr"].tolist() == [0.5, 0.25, 0.125]
    x, y = results.plot("loss", x="size").axes[0].lines[0].get_data()
    np.testing.assert_allclose([x, y], [[48, 192, 768], np.array([2, 4, 8]) ** -0.5], rtol=1e-6)


def test_a_figure_of_a_metric_without_a_direction_pools_what_it_does_not_show():
    results = jaxsweep.sweep(lambda key, a=0.0, b=0.0: {"y": a + b}, {"a": [1, 2], "b": [0, 10]})
    assert results.plot("y", x="a").axes[0].lines[0].get_ydata().tolist() == [6, 7]
    results.report("out")
    assert finding()[0].startswith("y is lowest at a=1, b=0 (mean 1) and highest at a=2, b=10")
