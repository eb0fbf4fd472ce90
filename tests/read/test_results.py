import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Descent, line
from scipy import stats

import jaxsweep
from jaxsweep.report import generic


@pytest.fixture(scope="module")
def results():
    return jaxsweep.sweep(line, {"slope": [1, 2], "points": [2, 3]}, 8)


def test_a_summary_takes_seeds_as_its_units(results):
    summary = results.summary(by="slope").set_index("slope").loc[2]
    per_seed = results.table.query("slope == 2").groupby("seed")["y"].mean().to_numpy()
    expected = [per_seed.mean(), np.median(per_seed), stats.trim_mean(per_seed, 0.25)]
    np.testing.assert_allclose(summary[["mean", "median", "iqm"]].astype(float), expected)
    interval = stats.ttest_1samp(per_seed, 0).confidence_interval()
    np.testing.assert_allclose(summary[["mean_low", "mean_high"]].astype(float), interval)
    assert summary[["seeds", "runs", "excluded"]].tolist() == [8, 16, 0]


def test_arrays_follow_their_rows(results):
    picked = results.where(points=2, seed=5, slope=2)
    np.testing.assert_allclose(picked.arrays()["draws"], jax.random.normal(jax.random.key(5), (2,)), rtol=1e-6)
    assert [len(draws) for draws in results.each("draws")] == results.table["points"].tolist()


def test_results_display_in_a_notebook(results):
    assert "32 ok" in repr(results) and "<table" in results._repr_html_()


def test_mistyped_names_get_the_nearest(results):
    with pytest.raises(jaxsweep.ConfigError, match="Did you mean 'slope'"):
        results.summary(by="slop")


def test_curves_are_tidy_and_end_at_the_last_step():
    results = jaxsweep.sweep(Descent(steps=1001), {"lr": [0.01, 0.1]})
    curves = results.curves()
    assert list(curves) == ["lr", "seed", "step", "loss"]
    np.testing.assert_allclose(curves.query("step == 1001")["loss"], results.table["loss"], rtol=1e-4)


def test_best_favours_neither_a_lucky_seed_nor_a_survivor():
    losses = jnp.array([[1.0, 1.0, 1.0], [-3.0, 1.5, 1.5], [0.0, 0.0, jnp.nan]])

    def run(key, kind: float):
        return {"loss": losses[jnp.int32(kind), jax.random.key_data(key)[1]], "params": jnp.full(2, kind)}

    results = jaxsweep.sweep(run, {"kind": [2, 1, 0]}, 3)
    best = results.best("loss")
    assert best.table["kind"].tolist() == [0, 0, 0] and best.arrays()["params"].tolist() == [0, 0]
    assert results.ranking("loss")["eligible"].tolist() == [True, True, False]
    assert results.summary()["excluded"].tolist() == [1, 0, 0]


def test_blocks_with_different_numbers_of_seeds_are_ranked_together():
    def run(key, x: float):
        return {"loss": x + 0.01 * jax.random.normal(key)}

    blocks = [jaxsweep.Block({"x": x}, seeds=seeds) for x, seeds in [(3, 5), (2, 2), (1, 1)]]
    assert jaxsweep.sweep(run, blocks).ranking("loss")["x"].tolist() == [1, 2, 3]


def test_unusual_axes_and_curves_survive_the_store_and_a_report():
    def run(key, size=(1, 2), mode=None):
        return {"y": sum(size), "curves": {"step": jnp.array([0.0, 0.5]), "train": {"loss": jnp.ones(2)}}}

    jaxsweep.sweep(run, {"mode": 0.5}, store="store")
    jaxsweep.sweep(run, {"mode": [0.1, "auto", None], "size": [(1, 2), (3, 4)]}, store="store")
    results = jaxsweep.load("store")
    assert results.where(size=(3, 4), seed=range(2)).table["y"].tolist() == [7] * 3
    assert results.curves()[["step", "train.loss"]].head(2).to_numpy().tolist() == [[0, 1], [0.5, 1]]
    assert results.report("out").exists()


def test_a_pooled_mean_never_gains_from_runs_that_diverged():
    def run(key, lr: float, hard: float, other: float = 0.0):
        return {"loss": jnp.where(lr * hard > 0.5, jnp.nan, 10 * hard + lr + other + 0 * jax.random.normal(key))}

    results = jaxsweep.sweep(run, {"lr": [0.25, 1], "hard": [0, 1], "other": [0, 1]}, 5)
    np.testing.assert_array_equal(results.summary(by="lr")["mean"], [5.75, np.nan])
    (by_axis,) = generic.against(results.table, results.axes, results.axes, ["loss"])
    lr, _, other = (panel.lines[0].get_ydata() for panel in by_axis.drawing.axes)
    np.testing.assert_array_equal(lr, [5.75, np.nan])
    np.testing.assert_allclose(other, [11.5 / 3, 14.5 / 3])  # Both without the setting that diverges at both.
    assert results.plot(x="lr", y="hard").axes[0].images[0].get_array().mask.tolist() == [[False, False], [False, True]]
