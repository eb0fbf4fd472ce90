"""`over`, `goal` and `reference`, from the call through the store to rankings, searches, figures and the report."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import Descent, command, write_experiment

import jaxsweep
from jaxsweep import ConfigError, SweepWarning


@dataclasses.dataclass(frozen=True)
class Study(jaxsweep.Task):
    """Tuned, adam has 0.040 and sgd 0.045. sgd is better on fold 0, the easiest, and far worse when it is not tuned."""

    optimizer: str = "adam"
    lr: float = 0.01
    fold: int = 0
    idle: float = 0.0
    steps: int = 4

    def error(self, key):
        best, width, floor = (0.01, 0.01, 0.04) if self.optimizer == "adam" else (1.0, 0.05, 0.045)
        offset = [-0.02, 0.01, 0.01][self.fold] * (1 if self.optimizer == "adam" else 1.5)
        noise = jax.random.normal(jaxsweep.fold_in(key, self.lr, self.fold, self.idle, floor))
        return floor + offset + width * jnp.log10(self.lr / best) ** 2 + 0.0005 * noise

    def step(self, key, state, data):
        return state, {"loss": self.error(key)}

    def evaluate(self, key, state, data):
        return {"train_loss": self.lr + 0.0, "error": self.error(key)}


GRID = {"optimizer": ["sgd", "adam"], "lr": [0.001, 0.01, 0.1, 1.0], "fold": [0, 1, 2], "idle": [0.0, 1.0]}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    jaxsweep.sweep(Study, GRID, seeds=5, over="fold", store=(folder := tmp_path_factory.mktemp("store")))
    return folder


def test_over_is_kept_and_honoured(store):
    for results in (jaxsweep.load(store), jaxsweep.sweep(Study, GRID, seeds=5, store=store)):
        best = results.best("error").table
        assert set(best["optimizer"]) == {"adam"} and len(best) == 15 and "fold" not in results.summary()
        by_hand = results.table.groupby(["optimizer", "lr", "idle"])["error"].mean().sort_values()
        np.testing.assert_allclose(np.sort(results.ranking("error")["mean"]), by_hand)
    assert results.declare(over=[]).best("error").table[["optimizer", "fold"]].iloc[0].tolist() == ["sgd", 0]
    (row,) = results.compare("optimizer", "error").itertuples()
    assert row.low < 0.005 < row.high < 0.006 and row.better == "adam"
    again = jaxsweep.sweep(Study, results.ranking("error").head(2))
    assert len(again) == 6 and again.over == ["fold"]


def test_the_report_leads_with_the_answer(store):
    jaxsweep.load(store).report("out")
    best, verdict, matters, edge = json.loads(Path("out/summary.json").read_text())["finding"]
    assert best.startswith("error is lowest at optimizer=adam, lr=0.01: 0.0") and "That is with idle=" in best
    assert verdict.startswith("optimizer=adam beats optimizer=sgd (by 0.00")
    assert "lr (" in matters and matters.endswith("No effect of idle was found.")
    assert edge == "With optimizer=sgd, the best lr, 1, is at the high end of its range. Try higher values."
    assert pd.read_csv("out/tables/tuned_error.csv")["lr"].tolist() == [1, 0.01]


def lines(figure):
    return {line.get_label(): line.get_ydata() for line in figure.axes[0].lines if line.get_label()[0] != "_"}


def test_a_figure_tunes_what_matters_and_pools_the_rest(store):
    results = jaxsweep.load(store)
    means = results.table.groupby(["optimizer", "lr"])["error"].mean()
    for figure in (results.plot(), results.plot("error", x="lr", hue="optimizer")):
        np.testing.assert_allclose(lines(figure)["optimizer=adam"], means["adam"])
        assert figure.axes[0].get_xscale() == "log" and figure._repr_png_().startswith(b"\x89PNG")
    tuned = results.plot("error", x="optimizer").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(tuned, [means["sgd"].min(), means["adam"].min()])
    curves = lines(results.plot("loss", x="step"))
    assert curves.keys() == {"optimizer=sgd", "optimizer=adam"} and max(map(max, curves.values())) < 0.07
    np.testing.assert_allclose(results.plot(x="lr", y="optimizer").axes[0].images[0].get_array(), means.unstack())
    assert len(results.plot(x="importance").axes[0].patches) == 3
    with pytest.raises(ConfigError, match="Unknown axis 'rate'"):
        results.plot(x="rate")


def test_the_cube(store):
    results = jaxsweep.load(store)
    cube = results.to_xarray()
    assert dict(cube.sizes) == {"optimizer": 2, "lr": 4, "fold": 3, "idle": 2, "seed": 5} and cube["steps"] == 4
    run = results.table.iloc[77]
    assert cube["error"].sel({name: run[name] for name in cube.dims}) == run["error"]
    drawn = jaxsweep.sweep(
        Descent, {"lr": jaxsweep.LogUniform(0.01, 100), "noise": jaxsweep.Uniform(0, 1)}, 2, samples=6
    )
    cube = drawn.to_xarray()
    assert dict(cube.sizes) == {"lr": 6, "seed": 2} and cube["noise"].dims == ("lr",)
    assert int(cube["loss"].isnull().sum()) == drawn.counts()["diverged"] == (cube["status"] == "diverged").sum()


@pytest.mark.parametrize("search", [jaxsweep.Halving("error", rungs=2), jaxsweep.Optuna("error", trials=24, batch=8)])
def test_a_search_gives_each_configuration_all_its_folds(search):
    results = jaxsweep.sweep(Study, GRID | {"idle": 0.0}, over="fold", search=search)
    assert set(results.where(status="ok").table.groupby(["optimizer", "lr"])["fold"].nunique()) == {3}
    assert set(results.best("error").table["optimizer"]) == {"adam"}


def agent(key, algorithm: str = "a", env: str = "small"):
    """a is a little better where returns are large, and b far better where they are small."""
    mean = {"a": {"small": 0.1, "large": 900}, "b": {"small": 0.9, "large": 800}}[algorithm][env]
    return {"return": mean * (1 + 0.1 * jax.random.normal(key))}


AGENTS = {"algorithm": ["a", "b"], "env": ["small", "large"]}
SCORES = {"return": {"small": [0, 1], "large": [0, 1000]}}


def test_environments_are_normalised():
    raw = jaxsweep.sweep(agent, AGENTS, 8, over="env", goal={"return": "max"})
    with pytest.warns(SweepWarning, match="unlike scales across env"):
        assert raw.best("return").table["algorithm"][0] == "a"
    raw.report("out")
    assert json.loads(Path("out/summary.json").read_text())["finding"][1].startswith("algorithm=b beats algorithm=a")
    assert [axes.get_title() for axes in raw.plot().axes] == ["", "env=small", "env=large"]

    results = raw.declare(reference=SCORES)
    table = results.table
    np.testing.assert_allclose(table["normalized_return"], table["return"] / np.where(table["env"] == "small", 1, 1000))
    assert results.best("return").table["algorithm"][0] == results.compare("algorithm", "return")["better"][0] == "b"
    assert (
        raw.declare(reference={"return": "range"}).where(algorithm="a", env="small").table["normalized_return"].max()
        < 0.1
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"over": "envs"}, "Did you mean 'env'"),
        ({"goal": {"return": "up"}}, "goal must give 'min' or 'max'"),
        ({"goal": {"reward": "max"}}, "Unknown metric 'reward'"),
        ({"over": "env", "reference": {"return": {"small": [0, 1]}}}, "no scores for env=large"),
        ({"over": "env", "reference": {"return": {"small": [1, 1]}}}, r"\[poor, good\]"),
    ],
)
def test_bad_aims_are_refused_before_any_work(options, message):
    with pytest.raises(ConfigError, match=message):
        jaxsweep.sweep(agent, AGENTS, store="store", **options)
    assert not Path("store").exists()


def test_aims_in_yaml_and_on_the_command_line(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    write_experiment(
        "e", json.dumps({"task": "test_questions.agent", "grid": AGENTS, "over": "env", "reference": SCORES})
    )
    assert command("--config-dir configs +experiment=e out=out goal.return=max") == 0
    assert vars(jaxsweep.load("out").aims) == {"over": ["env"], "goal": {"return": "max"}, "reference": SCORES}


def test_two_versions_are_compared_and_the_store_says_what_differs():
    def make(shift):
        def run(key, data, lr: float = 0.1):
            return {"error": (lr - 0.2) ** 2 + shift + data["bias"] + jax.random.normal(key) / 100}

        return run

    for shift, bias in [(0.5, 0.0), (0.25, 0.0), (0.25, 1.0)]:
        jaxsweep.sweep(make(shift), {"lr": [0.1, 0.2]}, 4, data={"bias": bias}, store="store")
    assert jaxsweep.stored("store")["changed"].tolist() == ["", "shift: 0.5 → 0.25", "data['bias']"]
    (row,) = jaxsweep.load("store", "run", version=[1, 2]).compare("version", "error").itertuples()
    assert (row.difference, row.better) == (pytest.approx(0.25), 2)
    assert command("report store --version 1 3 --out out") == 0
    assert json.loads(Path("out/summary.json").read_text())["finding"][1].startswith(
        "version=1 beats version=3 (by 0.75"
    )
