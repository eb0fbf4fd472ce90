"""A long function is cut at its main loop, and then has all that a task has."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import interrupt

import jaxsweep
from jaxsweep.schedule import worker

GRID, TURNS = {"rate": [0.05, 0.1, 0.3, 0.6]}, 12


@pytest.fixture(autouse=True)
def any_loop_is_long(monkeypatch):
    monkeypatch.setattr("jaxsweep.api.planning.PAUSED_SECONDS", 0)


def turn(rate, w, key):
    w = w - rate * (w - 1) + 0.01 * jax.random.normal(key, (3,))
    return w, ((w - 1) ** 2).sum()


def scanned(key, rate, reverse=False):
    return jax.lax.scan(lambda *given: turn(rate, *given), jnp.zeros(3), jax.random.split(key, TURNS), reverse=reverse)


def counted(key, rate):
    def step(index, state):
        w, loss = turn(rate, state[0], jax.random.fold_in(key, index))
        return w, state[1].at[index].set(loss)

    return jax.lax.fori_loop(0, TURNS, step, (jnp.zeros(3), jnp.zeros(TURNS)))


def function(loop=scanned, more=lambda w: {}):
    def run(key, rate: float):
        w, losses = loop(key, rate)
        return {"loss": losses[-1], "params": w, "curves": {"loss": losses}, **more(w)}

    return run


@pytest.mark.parametrize(
    "loop", [scanned, counted, jax.jit(scanned), lambda *given: scanned(*given, reverse=True)], ids=range(4)
)
def test_a_function_goes_on_after_a_stop_and_gives_what_it_gives_uncut(loop, step_by_step, monkeypatch):
    step_by_step.before[5] = interrupt
    with pytest.raises(KeyboardInterrupt):
        jaxsweep.sweep(function(loop), GRID, store="store")
    resumed = jaxsweep.sweep(function(loop), GRID, store="store")
    assert step_by_step.steps() == 4 * TURNS
    monkeypatch.setenv("JAXSWEEP_WITHOUT", "cutting")
    assert jaxsweep.sweep(function(loop), GRID, store="store").computed == 0
    uncut = jaxsweep.sweep(function(loop), GRID)
    assert step_by_step.steps() == 4 * TURNS
    pd.testing.assert_frame_equal(resumed.table, uncut.table)
    pd.testing.assert_frame_equal(resumed.curves(), uncut.curves())


def test_the_store_shows_a_functions_curves_so_far(step_by_step, monkeypatch):
    monkeypatch.setattr(worker, "CHECKPOINT_SECONDS", (0, 0))
    step_by_step.before[8] = interrupt
    with pytest.raises(KeyboardInterrupt):
        jaxsweep.sweep(function(), GRID, store="store")
    so_far = jaxsweep.load("store").where(rate=0.3).curves()
    np.testing.assert_allclose(so_far["loss"], scanned(jax.random.key(0), 0.3)[1][:8], rtol=1e-5)


def test_halving_prunes_a_function_by_its_curve(segments):
    results = jaxsweep.sweep(function(), GRID, search=jaxsweep.Halving("loss", factor=2, rungs=2))
    assert results.table["status"].tolist() == ["pruned", "pruned", "ok", "ok"]
    assert segments.steps() <= 4 * TURNS
    losses = [scanned(jax.random.key(0), rate)[1] for rate in GRID["rate"]]
    expected = [losses[0][TURNS // 2 - 1], losses[1][TURNS // 2 - 1], losses[2][-1], losses[3][-1]]
    np.testing.assert_allclose(results.table["loss"], expected, rtol=1e-4)


def test_an_edit_takes_steps_only_if_it_changes_them(segments):
    def printing(key, rate):
        jax.debug.print("{}", rate)
        return scanned(key, rate)

    def with_a_field(key, rate: float, scale: float = 2.0):
        return function(more=lambda w: {"scaled": scale * w[0]})(key, rate)

    def sweep(run):
        return jaxsweep.sweep(run, GRID, store="store", name="run")

    first = sweep(function())
    assert sweep(function(printing)).computed == 0
    longer = sweep(function(more=lambda w: {"scaled": 2.0 * w[0]}))
    np.testing.assert_array_equal(longer.table["scaled"], [2 * w[0] for w in first.each("params")])
    assert sweep(with_a_field).computed == 0 and segments.steps() == 4 * TURNS
    sweep(function(lambda key, rate: scanned(key, rate * 0.7)))
    assert segments.steps() == 2 * 4 * TURNS


def test_a_short_function_stays_whole(segments, monkeypatch):
    monkeypatch.setattr("jaxsweep.api.planning.PAUSED_SECONDS", 1)
    assert jaxsweep.sweep(function(), GRID).counts() == {"ok": 4} and not segments.taken
