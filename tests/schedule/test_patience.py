"""`validate`, `keep_best` on its metrics, and `patience`, against a plain loop."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsweep
from jaxsweep.schedule import scheduler

CALLS = []


@dataclasses.dataclass(frozen=True)
class Overshoot(jaxsweep.Task):
    """It walks past its target, so it is best at about step `target`."""

    target: float = 20.0
    steps: int = 230
    validate_every: int | None = 7
    patience: int | None = None
    keep_best: str | None = "distance"
    checked: bool = False

    def init(self, key, data):
        return jnp.zeros(())

    def step(self, key, x, data):
        if self.checked:
            jax.debug.callback(lambda x: CALLS.append(("step", float(x))), x)
        x += 1 + 0.1 * jax.random.normal(key)
        return x, {"miss": jnp.abs(x - self.target)}

    def validate(self, key, x, data):
        if self.checked:
            jax.debug.callback(lambda x: CALLS.append(("validate", float(x))), x)
        return {"distance": jnp.abs(x - self.target) + 0.01 * jax.random.uniform(key)}

    def evaluate(self, key, x, data):
        return {"x": x}


def by_hand(task, seed):
    keys = jaxsweep.streams(seed)
    x, best, stale, seen = task.init(keys[1], None), (np.inf, 0, None), 0, {"miss": {}, "distance": {}}
    step, validate = jax.jit(task.step), jax.jit(task.validate)
    for index in range(task.steps):
        x, metrics = step(jax.random.fold_in(keys[2], index), x, None)
        if task.validate_every and (index + 1) % task.validate_every == 0:
            metrics |= validate(jax.random.fold_in(keys[3], index), x, None)
        for name, value in metrics.items():
            seen[name][index + 1] = float(value)
        if task.keep_best in metrics:
            score = float(metrics[task.keep_best])
            best, stale = ((score, index + 1, float(x)), 0) if score < best[0] else (best, stale + 1)
            if stale == task.patience:
                break
    return {"x": best[2], "best_step": best[1], "stopped_step": index + 1}, seen


def assert_as_by_hand(results):
    for (_, run), series in zip(results.table.iterrows(), results.series(), strict=True):
        task = Overshoot(**{name: run[name] for name in results.fields})
        expected, seen = by_hand(task, run.seed)
        assert run.status == "ok" and run.x == pytest.approx(expected["x"], rel=1e-5)
        assert (run.best_step, run.get("stopped_step", task.steps)) == (expected["best_step"], expected["stopped_step"])
        assert series["step"].max() == expected["stopped_step"]
        for name in series.keys() - {"step"}:
            present = ~np.isnan(series[name])
            np.testing.assert_allclose(
                series[name][present], [seen[name][s] for s in series["step"][present]], atol=1e-3
            )
        if task.validate_every:
            assert (~np.isnan(series["distance"])).sum() >= len(seen["distance"]) - 1


@pytest.fixture
def short_legs(monkeypatch):
    monkeypatch.setattr(scheduler, "LEAST_LEG_SECONDS", 1e-6)


GRID = {"target": [5.0, 20.0, 61.0, 150.0, 400.0]}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"patience": 2},
        {"patience": 9, "keep_best": "miss"},
        {"patience": 3, "keep_best": "miss", "validate_every": None},
    ],
    ids=str,
)
def test_as_a_plain_loop(settings, short_legs):
    assert_as_by_hand(jaxsweep.sweep(Overshoot, GRID | settings, seeds=2))


def test_a_longer_or_a_halved_run_stops_where_a_fresh_one_does(short_legs):
    grid = GRID | {"patience": 2}
    jaxsweep.sweep(Overshoot, grid | {"steps": 100}, store="store")
    assert_as_by_hand(jaxsweep.sweep(Overshoot, grid, store="store"))
    assert_as_by_hand(jaxsweep.sweep(Overshoot, grid, search=jaxsweep.Halving("x", False, rungs=2)).where(status="ok"))


def test_nothing_is_computed_between_validations_or_after_a_stop():
    CALLS.clear()
    table = jaxsweep.sweep(Overshoot, {"target": [5.0, 61.0], "patience": 2, "checked": True}, devices=1).table
    assert sum(kind == "step" for kind, _ in CALLS) == table["stopped_step"].sum()
    assert sum(kind == "validate" for kind, _ in CALLS) == table["stopped_step"].sum() / 7


def test_runs_that_stopped_leave_their_chunks(segments, short_legs):
    grid = {"target": [*np.arange(10.0, 41), 1e6], "patience": 2, "steps": 5000}
    table = jaxsweep.sweep(Overshoot, grid, chunk_size=4, devices=1).table
    assert table["stopped_step"].max() == 5000 and segments.steps() < 0.2 * 32 * 5000


def test_settings_that_cannot_work_are_named():
    with pytest.raises(jaxsweep.ConfigError, match="patience must be None or a whole number from 1 up, not 0"):
        jaxsweep.sweep(Overshoot, {"patience": 0})
    with pytest.raises(jaxsweep.ConfigError, match="Unknown `keep_best` metric 'distance'"):
        jaxsweep.sweep(Overshoot, {"validate_every": None})
    with pytest.warns(jaxsweep.SweepWarning, match="no `keep_best`, so jaxsweep does not use its `patience`"):
        jaxsweep.sweep(Overshoot, {"keep_best": None, "patience": 3})


def test_a_functions_curves_have_steps_of_their_own():
    def run(key):
        validation = {"step": jnp.array([2, 5]), "error": jnp.array([0.5, 0.25])}
        return {"y": 1, "curves": {"loss": jnp.arange(3.0), "val": validation}}

    curves = jaxsweep.sweep(run).curves().set_index("step")
    assert curves["loss"].dropna().to_dict() == {1: 0, 2: 1, 3: 2}
    assert curves["val.error"].dropna().to_dict() == {2: 0.5, 5: 0.25}
