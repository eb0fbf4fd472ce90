import dataclasses
import enum
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Descent, line, plain_loop, python
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep.schedule import worker


@pytest.fixture(scope="module")
def looped():
    return {(lr, seed): plain_loop(Descent(lr=lr), seed) for lr in (0.01, 0.1) for seed in range(3)}


@pytest.mark.parametrize("devices, chunk_size", [(1, 1), (1, 4), (4, 4), (4, 8), (4, None)])
def test_a_task_equals_a_plain_loop(looped, devices, chunk_size):
    results = jaxsweep.sweep(Descent, {"lr": [0.01, 0.1]}, 3, devices=devices, chunk_size=chunk_size)
    assert set(results.provenance["devices"]) == {devices}
    for row, run in results.table.iterrows():
        expected, history = looped[run["lr"], run["seed"]]
        # The weights start as a constant, whose gradient a checked shard_map would sum across devices.
        np.testing.assert_allclose(results.arrays(row)["params"]["w"], expected["params"]["w"], rtol=1e-4)
        np.testing.assert_allclose(run["loss"], expected["loss"], rtol=1e-3)
        np.testing.assert_allclose(results.series()[row]["loss"], [m["loss"] for m, _ in history], rtol=1e-3)


@pytest.mark.parametrize("runs", [1, 3, 13])
def test_four_devices_give_the_table_of_one(runs):
    one, four = (jaxsweep.sweep(line, {"slope": np.arange(runs) + 1.0}, [7], devices=n).table for n in (1, 4))
    np.testing.assert_allclose(four["y"], one["y"], rtol=1e-6)
    np.testing.assert_allclose(one["y"], one["slope"] * float(line(jax.random.key(7))["y"]), rtol=1e-5)


def test_segment_length_never_changes_a_result(monkeypatch):
    whole = jaxsweep.sweep(Descent, seeds=2, chunk_size=2).table
    monkeypatch.setattr(worker, "SEGMENT_SECONDS", 0)
    assert jaxsweep.sweep(Descent, seeds=2, chunk_size=2).table.equals(whole)


def test_the_best_state_is_kept():
    class Best(Descent):
        keep_best = "loss"

    results = jaxsweep.sweep(Best(noise=0.5))
    losses = [float(metrics["loss"]) for metrics, _ in plain_loop(Best(noise=0.5), 0)[1]]
    assert results.table["best_step"][0] == np.argmin(losses) + 1 < len(losses)
    assert results.table["loss"][0] == pytest.approx(min(losses), rel=1e-4)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def test_only_what_changes_a_program_splits_it():
    def run(
        key,
        w: Float[Array, " n"],
        rate: float = 1,
        mode: jaxsweep.Batched[Literal["a", "b"]] = "a",
        colour: Colour = Colour.RED,
        cut: jaxsweep.Static[float] = 0.0,
    ):
        return {"y": rate * w.sum() * jaxsweep.select(mode, {"a": 1, "b": 10}) + colour.value + int(cut)}

    batched = {"w": [[1, 2], [3, 4]], "rate": [1, 2], "mode": ["a", "b"]}
    assert jaxsweep.preview(run, batched)["runs"].tolist() == [8]
    table = jaxsweep.sweep(run, batched | {"colour": ["RED", "BLUE"], "cut": 100.5}).table
    assert table["y"].tolist() == [r * w * m + c + 100 for w in (3, 7) for r in (1, 2) for m in (1, 10) for c in (1, 2)]
    assert len(jaxsweep.preview(run, {"w": [[1], [1, 2]], "cut": [1, 2]})) == 2  # The cuts differ only in a constant.


def test_shared_data_is_not_copied_for_each_run():
    @dataclasses.dataclass(frozen=True)
    class Reader(jaxsweep.Task):
        steps: int = 2

        def init(self, key, data):
            return 0

        def step(self, key, total, data):
            return total + data[jax.random.randint(key, (), 0, len(data))], {}

        def evaluate(self, key, total, data):
            return {"total": total}

    data = np.full(1_000_000, 0.5, np.float32)
    assert jaxsweep.preview(Reader, seeds=64, data=data, devices=1, chunk_size=64)["memory"][0] < 2 * data.nbytes
    assert jaxsweep.sweep(Reader, data=data).table["total"][0] == 1


def test_float64_is_asked_for_by_the_task():
    @dataclasses.dataclass(frozen=True)
    class Precise(jaxsweep.Task):
        x: float = 1 + 1e-12
        float64 = True

        def evaluate(self, key, state, data):
            return {"excess": self.x - 1}

    assert jaxsweep.sweep(Precise).table["excess"][0] == pytest.approx(1e-12, rel=1e-3)
    assert jnp.ones(1).dtype == jnp.float32


def test_batched_linear_algebra_does_not_hang_when_every_thread_has_a_device():
    python(
        """
        import jax, jax.numpy as jnp, jaxsweep

        def run(key, stack: int):
            def step(a, _):
                return a + 1e-3 * jnp.linalg.eigh(jnp.tanh(a @ a.mT))[1] + jnp.linalg.eigh(a + a.mT)[1], None
            return {"y": jax.lax.scan(step, jax.random.normal(key, (stack, 96, 96)), length=8)[0].mean()}

        assert jaxsweep.sweep(run, {"stack": 1}, seeds=16, chunk_size=16).counts() == {"ok": 16}
        """
    )
