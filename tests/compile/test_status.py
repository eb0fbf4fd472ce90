"""NaN that arithmetic makes is divergence. NaN and infinity that a run writes on purpose are not."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import Descent

import jaxsweep


def statuses(task, grid, **options):
    return jaxsweep.sweep(task, grid, **options).table["status"].tolist()


@pytest.mark.parametrize(
    "returned",
    [
        lambda w: {"weights": w},
        lambda w: {"model": {"layers": [{"kernel": jnp.ones(2).at[0].set(w[0])}]}},
        lambda w: {"fit": {"loss": w[0], "history": jnp.ones(2)}},
        lambda w: {"weights": jnp.append(w, 1) - jnp.arange(4.0).std()},
        lambda w: {"curves": {"spread": jnp.append(1.0, jnp.median(w))}},
        lambda w: {"z": w[0] * 1j},
        lambda w: {"weights": w.astype(jnp.bfloat16)},
        lambda w: {"curves": {"loss": jnp.append(1.0, w)}},
        lambda w: {"curves": {"loss": jnp.append(1.0, w) / jnp.ones(4).cumsum()}},
        lambda w: {"weights": jnp.exp(100 * jnp.isnan(w))},
    ],
)
def test_nan_diverges_a_run_whatever_it_is_called(returned):
    def run(key, x: float):
        return {"accuracy": 1.0} | returned(jnp.log(jnp.full(3, x)))

    assert statuses(run, {"x": [1, -1]}) == ["ok", "diverged"]


def test_padding_and_bounds_are_not_divergence():
    def run(key, data, x: float):
        kept = jax.lax.fori_loop(0, 2, lambda i, kept: kept.at[i].set(x), jnp.full(4, jnp.nan))
        gaps = jnp.array([x, 0, x, 0]) / jnp.array([1, 0, 1, 0])
        return {
            "returns": 2 * kept,
            "plateau": optax.contrib.reduce_on_plateau().init(x),
            "observed": x * data,
            "curves": {"padded": kept, "gaps": gaps},
            "params": {"w": jnp.full(2, x), "mask": jnp.where(jnp.eye(2, dtype=bool), x, -jnp.inf)},
            "log_probabilities": jnp.log(jnp.array([x, 0])),
        }

    assert statuses(run, {"x": [1, 2]}, data=np.array([1, np.nan])) == ["ok", "ok"]


def test_an_overflow_shows_in_a_curve_that_was_filled_with_padding():
    def run(key, x: float):
        grown = x ** jnp.arange(1.0, 4)
        return {"curves": {"loss": jnp.full(5, jnp.nan).at[:3].set(grown)}}

    assert statuses(run, {"x": [2, 1e30]}) == ["ok", "diverged"]


def test_optional_may_name_the_state():
    class Empty(Descent):
        def init(self, key, data):
            return jnp.zeros(()) / 0

        def step(self, key, mean, data):
            return mean, {}

        def evaluate(self, key, mean, data):
            return {"y": 1.0}

    assert statuses(Empty, {}) == ["diverged"]
    Empty.optional = ("state",)
    assert statuses(Empty, {}) == ["ok"]


def test_optional_names_a_tree_or_a_part_of_one():
    def run(key, x: float):
        return {"scores": {"by_class": jnp.log(jnp.array([1, x - 1]))}}

    assert statuses(run, {"x": 0}) == ["diverged"]
    for run.optional in ("scores", ("scores.by_class",)):
        assert statuses(run, {"x": 0}) == ["ok"]


@pytest.mark.parametrize("size", [4, 5000])
def test_a_state_may_start_with_infinity_and_with_padding(size):
    optimizer = optax.contrib.reduce_on_plateau(accumulation_size=50)

    class Plateau(Descent):
        def init(self, key, data):
            return jnp.ones(self.size), optimizer.init(jnp.ones(self.size)), jnp.full(100, jnp.nan)

        def step(self, key, state, data):
            w, plateau, history = state
            update, plateau = optimizer.update(-self.lr * w, plateau, w, value=1.0)
            return (w + update, plateau, jnp.roll(history, 1).at[0].set(1)), {"gain": plateau.best_value - 1}

        def evaluate(self, key, state, data):
            return {"y": 1.0}

    assert statuses(Plateau(size=size), {"lr": [0.1, 1e30]}) == ["ok", "diverged"]


def test_a_state_that_is_nan_from_the_start_diverges():
    class Broken(Descent):
        def init(self, key, data):
            return jnp.sqrt(self.lr) * jnp.ones(2)

        def step(self, key, w, data):
            return w, {}

        def evaluate(self, key, w, data):
            return {"y": 1.0}

    assert statuses(Broken, {"lr": [1, -1]}) == ["ok", "diverged"]


@pytest.mark.parametrize(
    "due, steps",
    [
        (lambda step: step % 10 == 1, np.arange(1, 1001, 10)),
        (lambda step: step & (step - 1) == 0, 2 ** np.arange(10)),
        (lambda step: step % 2 == 1, np.append(np.arange(15, 1001, 16), 999)),
    ],
)
def test_a_metric_that_has_a_value_now_and_then_keeps_its_points(due, steps):
    @dataclasses.dataclass(frozen=True)
    class Sparse(jaxsweep.Task):
        steps: int = 1000
        optional = ("rare",)

        def init(self, key, data):
            return 0

        def step(self, key, count, data):
            return count + 1, {"always": count + 1, "rare": jnp.where(due(count + 1), count + 1, jnp.nan)}

        def evaluate(self, key, count, data):
            return {"count": count}

    curves = jaxsweep.sweep(Sparse).curves()
    for name, expected in {"rare": steps, "always": np.append(np.arange(16, 1001, 16), 1000)}.items():
        points = curves.dropna(subset=name)
        assert points["step"].tolist() == points[name].tolist() == expected.tolist()


def test_a_step_may_mask_with_infinity_and_a_best_that_never_comes_leaves_the_last_state():
    class Masked(Descent):
        keep_best = optional = "rare"

        def step(self, key, w, data):
            return jax.nn.log_softmax(jnp.where(jnp.arange(self.size) < 2, w, -jnp.inf)), {"rare": jnp.nan}

        def evaluate(self, key, w, data):
            return {"first": jnp.exp(w[0])}

    assert jaxsweep.sweep(Masked).table[["status", "first"]].to_numpy().tolist() == [["ok", pytest.approx(0.5)]]
