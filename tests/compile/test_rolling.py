"""A Python loop becomes a scan, and computes what it did."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsweep
from jaxsweep.compile import jaxprs
from jaxsweep.compile.passes import rolling

TABLE = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


@jax.jit
def update(w, batch):
    return w + 0.1 * jax.nn.relu(batch - w).mean(0), (w**2).sum()


# Each takes the state, the turn's number and a key, and gives a batch.
BATCHES = {
    "slice": lambda w, i, key: jnp.asarray(TABLE)[i : i + 4],
    "strided slice": lambda w, i, key: jnp.asarray(TABLE)[i : i + 8 : 2],
    "numpy": lambda w, i, key: TABLE[i : i + 4] * (i + 1),
    "draw": lambda w, i, key: jax.random.normal(jax.random.fold_in(key, i), (4, 3)),
    "split": lambda w, i, key: jax.random.normal(jax.random.split(key, 30)[i], (4, 3)),
    "schedule": lambda w, i, key: w[None] * 0.9**i + 1,
    "power": lambda w, i, key: jnp.sin(w[None]) ** (i % 3),
    "inner constant": lambda w, i, key: jax.jit(lambda w: w[None] + i)(w),
}


def training(kind, epochs, turns, log_every, looks_back):
    def run(key):
        history, logged = [jnp.zeros(3), jnp.ones(3)], []
        for epoch in range(epochs):
            for i in range(turns):
                w, loss = update(history[-1], BATCHES[kind](history[-1], i, jax.random.fold_in(key, epoch)))
                history.append(w - 0.1 * history[-2] if looks_back else w)
                if i % log_every == 0:
                    logged.append(loss * 2)
        return history[-1], history[len(history) // 2], jnp.stack(logged), loss

    return run


@settings(max_examples=16)
@given(st.sampled_from(list(BATCHES)), st.integers(1, 4), st.integers(1, 9), st.integers(1, 5), st.booleans())
def test_rolling_changes_no_result(kind, epochs, turns, log_every, looks_back):
    run, key = training(kind, epochs, turns, log_every, looks_back), jax.random.key(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rolling, "LEAST_SAVED_OPERATIONS", 1)
        rolled = rolling.rolled(jax.make_jaxpr(run)(key))
    for ours, theirs in zip(jax.jit(lambda key: jaxprs.evaluate(rolled, [key]))(key), run(key), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("kind", ["slice", "numpy", "draw", "schedule"])
def test_the_compiler_gets_a_few_turns_however_many_there_are(kind):
    def operations(epochs):
        traced = jax.make_jaxpr(training(kind, epochs, 30, 1, False))(jax.random.key(0))
        bodies = [
            eqn for eqn, _ in jaxprs.equations(rolling.rolled(traced).jaxpr) if eqn.params.get("name") == "update"
        ]
        return len(bodies)

    assert 1 <= operations(20) <= 8


def test_a_sweep_of_a_python_loop():
    def run(key, rate: float = 0.1):
        w, losses = jnp.zeros(3), []
        for _ in range(300):
            key, own = jax.random.split(key)
            w, loss = update(w, rate * jax.random.normal(own, (4, 3)))
            losses.append(loss)
        return {"loss": loss, "curves": {"loss": jnp.array(losses)}}

    results = jaxsweep.sweep(run, {"rate": [0.1, 1.0]}, seeds=[2])
    np.testing.assert_allclose(results.series()[1]["loss"], run(jax.random.key(2), 1.0)["curves"]["loss"], rtol=1e-4)


@pytest.mark.parametrize("every, kept", [(1, 0), (7, 50), (25, 199)])
def test_a_curve_a_target_network_and_a_snapshot_do_not_keep_a_loop_from_being_rolled(every, kept):
    def run(key, turns=200):
        w = target = jax.random.normal(key, (3,))
        losses = []
        for turn in range(turns):
            w, loss = update(w, target[None] + 1)
            losses.append(loss)
            target = w if turn % every == 0 else target
            if turn == kept:
                snapshot = w
        return w, target, snapshot, jnp.stack(losses)

    key = jax.random.key(0)
    rolled = rolling.rolled(jax.make_jaxpr(run)(key))
    assert sum(eqn.params.get("name") == "update" for eqn, _ in jaxprs.equations(rolled.jaxpr)) <= 2 * every + 8
    for ours, theirs in zip(jax.jit(lambda key: jaxprs.evaluate(rolled, [key]))(key), run(key), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5)
