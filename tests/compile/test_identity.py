"""A stored run is reused if, and only if, it is the same computation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Descent, line, python

import jaxsweep

OFFSET = 0.0
TABLE = np.zeros(5000, np.float32)


@jax.jit
def inner(x):
    return jax.lax.scan(lambda total, _: (total + OFFSET + jnp.asarray(TABLE).sum(), None), x, length=1)[0]


def reads_globals(key, x: float = 1.0):
    return {"y": inner(x)}


def sweep(task, grid=None, seeds=1, **options):
    return jaxsweep.sweep(task, grid, seeds, store="store", name="test", devices=1, **options)


def test_only_new_runs_are_computed():
    first = sweep(line, {"slope": [0.001, 2]}, 2)
    assert first.computed == 4
    assert sweep(line, {"points": [3], "slope": [2.0, 1e-3, np.float64(2)]}, [1, 0]).computed == 0
    grown = sweep(line, {"slope": [0.001, 2, 3]}, 3)
    assert grown.computed == 5
    assert grown.where(slope=[0.001, 2], seed=[0, 1]).table.equals(first.table)


def test_another_process_reuses_the_runs():
    sweep(Descent, seeds=2)
    python("import helpers, jaxsweep; assert jaxsweep.sweep(helpers.Descent, seeds=2, store='store').computed == 0")


def test_a_changed_global_is_seen_within_one_process(monkeypatch):
    assert sweep(reads_globals).table["y"][0] == 1
    monkeypatch.setitem(globals(), "OFFSET", 1.0)
    assert sweep(reads_globals).table["y"][0] == 2
    monkeypatch.setitem(globals(), "TABLE", np.eye(1, 5000, 2500, np.float32)[0])
    assert sweep(reads_globals).table["y"][0] == 3
    assert [jaxsweep.load("store", version=n).table["y"].tolist() for n in (1, 2, None)] == [[1], [2], [3]]


def test_changed_data_is_seen():
    data = np.zeros(100)
    for expected in (0, 1):
        assert sweep(lambda key, data: {"total": data.sum()}, data=data).table["total"][0] == expected
        data[50] = 1


class OtherStep(Descent):
    def step(self, key, w, data):
        return super().step(key, 0.9 * w, data)


class OtherEvaluation(Descent):
    def evaluate(self, key, w, data):
        return {"loss": self.loss(w, data) + 1, "params": {"w": w}}


class OtherPrecision(Descent):
    float64 = True


def test_changed_code_evaluation_precision_or_length_is_computed_again():
    for task in (Descent, OtherStep, OtherEvaluation, OtherPrecision, Descent(steps=31)):
        assert sweep(task).computed == 1
    assert sweep(Descent).computed == 0


def test_swapped_arguments_and_renamed_results_are_seen():
    assert sweep(lambda key, a=1.0, b=2.0: {"y": a}).table["y"][0] == 1
    assert sweep(lambda key, a=1.0, b=2.0: {"y": b}).table["y"][0] == 2
    assert sweep(lambda key, a=1.0, b=2.0: {"z": b}).metrics == ["z"]


def test_versions_are_never_pooled_even_if_they_share_programs():
    sweep(lambda key, n=0: {"y": n}, {"n": 2})
    sweep(lambda key, n=0: {"y": n - 1}, {"n": [2, 3]})
    assert jaxsweep.load("store").table["y"].tolist() == [1, 2]
    sweep(lambda key, n=0, unused="a": {"y": n - 1}, {"n": [2, 3]})
    assert len(jaxsweep.load("store")) == 2 and len(jaxsweep.stored("store")) == 3


def test_a_python_callback_is_never_reused():
    @dataclasses.dataclass(frozen=True)
    class Callback(jaxsweep.Task):
        def evaluate(self, key, state, data):
            return {"y": jax.pure_callback(lambda: np.float32(value), jax.ShapeDtypeStruct((), np.float32))}

    for value in (1, 2):
        with pytest.warns(jaxsweep.SweepWarning, match="never reused"):
            assert sweep(Callback).table["y"][0] == value


def test_a_run_keeps_the_identity_that_existing_stores_know_it_by():
    def run(key, a=0.0, n=1, w: np.ndarray = (0.0, 0.0)):
        return {"y": a + jax.random.normal(key)}

    results = sweep(run, {"a": 0.5, "n": 3, "w": [1, 2]}, [7])
    assert results.provenance["run"].tolist() == ["5244b29b7db7cea0cc91c349e373cc2e"]
