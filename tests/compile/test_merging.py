"""Groups that differ only in constants are one program, and what lanes have in common is done once."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsweep
from jaxsweep import unstable


def trained(key, fold: int = 0, warmup: int = 2, dropout: float = 0.1, peak: float = 0.1):
    x = jax.random.normal(key, (12, 3))
    held_out, schedule = np.arange(12) % 3 == fold, optax.warmup_cosine_decay_schedule(0.0, peak, warmup, 10)

    def loss(w, key):
        return jnp.mean((nn.Dropout(dropout, deterministic=False).apply({}, x, rngs=key) @ w - 1) ** 2, where=~held_out)

    def step(index, w):
        return w - schedule(index) * jax.grad(loss)(w, jax.random.fold_in(key, index))

    return {"y": loss(jax.lax.fori_loop(0, 10, step, jnp.zeros(3)), key)}


def test_folds_warm_ups_dropout_rates_and_schedules_share_a_program():
    grid = {"fold": [0, 2], "warmup": [2, 4], "dropout": [0.1, 0.3], "peak": [0.1, 0.2]}
    assert jaxsweep.preview(trained, grid)["runs"].tolist() == [16]
    assert len(jaxsweep.preview(trained, {"dropout": [0, 0.1, 0.2]})) == 2
    results = jaxsweep.sweep(trained, grid, 2, store="store")
    assert set(results.provenance["merged_groups"]) == {16}
    for row in results.table.sample(4, random_state=0).itertuples():
        expected = trained(jax.random.key(row.seed), row.fold, row.warmup, row.dropout, row.peak)
        assert row.y == pytest.approx(float(expected["y"]), rel=1e-4)
    # A run is the same whatever it was merged with, and whichever group was traced first.
    last = {name: values[-1] for name, values in grid.items()}
    assert jaxsweep.sweep(trained, last, 2, store="store").computed == 0


def test_a_value_that_the_code_refuses_fails_alone():
    def run(key, rate: float):
        if rate > 1:
            raise ValueError("too high")
        return {"y": rate}

    assert jaxsweep.sweep(run, {"rate": [2, 0.5]}).table["status"].tolist() == ["failed", "ok"]


def test_many_values_that_must_each_be_traced_are_pointed_out(monkeypatch):
    monkeypatch.setattr("jaxsweep.compile.catalog.MANY_TRACES", 2)
    with pytest.warns(jaxsweep.SweepWarning, match="Python value of x, so it is traced 3 times"):
        assert jaxsweep.sweep(lambda key, x=0.0: {"y": int(x)}, {"x": [0.5, 1.5, 2.5]}).table["y"].tolist() == [0, 1, 2]


def test_thousands_of_indices_are_traced_once():
    traces = []

    def run(key, data, row: jaxsweep.Batched[int] = 0):
        traces.append(row)
        return {"y": data[row]}

    assert jaxsweep.sweep(run, {"row": range(3000)}, data=np.arange(3000) * 2).table["y"].tolist() == [
        *range(0, 6000, 2)
    ]
    assert len(traces) == 2


def test_a_run_is_identified_by_the_data_that_it_reads():
    def run(key, data, name: str):
        return {"y": jax.tree.map(jnp.sum, data)[name]}

    data = {"a": np.ones(3), "b": np.ones(5)}
    for given, computed in [(data, 2), ({"0": np.ones(7)} | data, 1), (data | {"b": np.zeros(5)}, 1)]:
        results = jaxsweep.sweep(run, {"name": list(given)}, data=given, store="store")
        assert results.computed == computed and results.table["y"].tolist() == [each.sum() for each in given.values()]


def test_a_primitive_from_elsewhere_is_identified_by_what_it_lowers_to():
    from jax.interpreters import mlir

    for factor in (2, 3):
        scale = unstable.core.Primitive("scale")
        scale.def_abstract_eval(lambda x: x)
        mlir.register_lowering(scale, mlir.lower_fun(lambda x, factor=factor: factor * x, multiple_results=False))
        results = jaxsweep.sweep(lambda key, x=1.0: {"y": scale.bind(x)}, store="store", name="f")  # noqa: B023
        assert results.table["y"][0] == factor


def counted(calls):
    """An identity that counts how often it is computed. Under `vmap`, a callback is called for each lane."""
    return lambda x: jax.debug.callback(lambda x: calls.append(1), x) or x


def test_what_depends_only_on_the_seed_is_shared_by_its_lanes_and_each_run_still_logs_once():
    calls = []

    def run(key, lr: jaxsweep.Batched[int]):
        x = jax.random.normal(key, (64, 64))
        return {"y": lr * counted(calls)(jnp.linalg.norm(x @ x))}

    results = jaxsweep.sweep(run, {"lr": range(1, 8)}, [3, 4, 5], devices=2, chunk_size=8)
    assert len(calls) == 21 and set(results.provenance["shared_inputs"]) == {"seed"}
    expected = [run(jax.random.key(seed), lr)["y"] for lr in range(1, 8) for seed in (3, 4, 5)]
    np.testing.assert_allclose(results.table["y"], expected, rtol=1e-5)


def test_periodic_work_is_done_only_when_it_is_due():
    calls = []

    class Periodic(jaxsweep.Task):
        steps = 20

        def init(self, key, data):
            return jax.random.normal(key), 0

        def step(self, key, state, data):
            w, count = state
            return (jax.lax.cond(count % 10 == 0, counted(calls), lambda w: w, w), count + 1), {}

        def evaluate(self, key, state, data):
            return {"w": state[0]}

    task = dataclasses.dataclass(frozen=True)(Periodic)
    assert jaxsweep.sweep(task, seeds=4, devices=1).counts() == {"ok": 4} and len(calls) == 8
