import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Descent, plain_loop, python

import jaxsweep


def test_a_diverged_run_is_marked_with_its_step_and_its_neighbour_goes_on():
    table = jaxsweep.sweep(Descent, {"lr": [0.1, 1e4]}, devices=1, chunk_size=2).table
    losses = [metrics["loss"] for metrics, _ in plain_loop(Descent(lr=1e4), 0)[1]]
    assert table["status"].tolist() == ["ok", "diverged"]
    assert table["diverged_step"][1] == np.argmin(np.isfinite(losses)) + 1
    assert table["loss"][0] == pytest.approx(float(plain_loop(Descent(), 0)[0]["loss"]), rel=1e-3)


@pytest.mark.parametrize("size, step", [(10, 3), (10_000, 5)])
def test_a_state_that_the_metrics_do_not_show_still_diverges(size, step):
    class Hidden(Descent):
        def step(self, key, w, data):
            return 1e15 * (w + 1), {"loss": 0.0}

        def evaluate(self, key, w, data):
            return {"loss": 0.0}

    assert jaxsweep.sweep(Hidden(size=size, steps=5)).table["diverged_step"][0] == step


def test_a_function_diverges_unless_the_metric_is_optional():
    def run(key, x: float):
        return {"log": jnp.log(x)}

    assert jaxsweep.sweep(run, {"x": [1, -1]}).table["status"].tolist() == ["ok", "diverged"]
    run.optional = ("log",)
    assert jaxsweep.sweep(run, {"x": [1, -1]}).counts() == {"ok": 2}


def test_parameters_that_are_not_finite_diverge_a_function():
    def run(key, x: float):
        return {"accuracy": 1.0, "params": {"w": jnp.log(jnp.full(3, x))}}

    assert jaxsweep.sweep(run, {"x": [1, -1]}).table["status"].tolist() == ["ok", "diverged"]


def test_integers_that_would_wrap_are_refused():
    with pytest.raises(jaxsweep.ConfigError, match=r"data\['time'\] has integers beyond 32 bits"):
        jaxsweep.sweep(lambda key, data: {"y": data["time"][0]}, data={"time": np.array([2**40])})


def test_an_exception_costs_only_its_group_and_is_tried_again(capsys):
    broken = {2}

    def run(key, size: int):
        if size in broken:
            raise RuntimeError("no such layer")
        return {"y": jnp.ones(size).sum()}

    table = jaxsweep.sweep(run, {"size": [1, 2, 3]}, store="store").table
    assert table["status"].tolist() == ["ok", "failed", "ok"]
    assert table["exception"][1] == "RuntimeError: no such layer"
    assert "size=2 failed. RuntimeError: no such layer" in capsys.readouterr().err
    broken.clear()
    assert jaxsweep.sweep(run, {"size": [1, 2, 3]}, store="store").computed == 1
    assert jaxsweep.load("store").counts() == {"ok": 3}


def test_an_ignored_key_is_pointed_out():
    with pytest.warns(jaxsweep.SweepWarning, match="never uses its key"):
        jaxsweep.sweep(lambda key, x=1.0: {"y": x + jax.random.normal(jax.random.key(0))}, seeds=2)


def test_a_task_that_is_no_dataclass_is_refused():
    class Forgot(jaxsweep.Task):
        lr: float = 0.1

    with pytest.raises(jaxsweep.ConfigError, match="Decorate Forgot"):
        jaxsweep.sweep(Forgot)


def test_a_check_refuses_a_value_before_any_work():
    @dataclasses.dataclass(frozen=True)
    class Checked(Descent):
        def check(self):
            if self.lr < 0:
                raise ValueError(f"lr={self.lr} is negative")

    with pytest.raises(jaxsweep.ConfigError, match=r"lr=-1\.0 is negative"):
        jaxsweep.sweep(Checked, {"lr": [1, -1]})


def large(key, size: int = 250_000):
    return {"y": jnp.sort(jax.random.normal(key, (size,)))[0]}


def test_a_chunk_is_narrowed_to_the_budget():
    (program,) = jaxsweep.preview(large, seeds=64, chunk_size=64, memory="20MB").itertuples()
    assert 1 < program.chunk_width < 64 and program.memory <= 20e6


def test_a_run_that_cannot_fit_is_refused_with_both_sizes():
    with pytest.raises(jaxsweep.SweepError, match=r"One run needs [\d.]+ MB, and the memory budget is 100 KB"):
        jaxsweep.sweep(large, memory="100KB")


def test_a_chunk_that_runs_out_of_memory_shrinks_and_goes_on():
    output = python(
        """
        import resource, jax, jax.numpy as jnp, jaxsweep, psutil

        def run(key, size: int):
            x = jax.lax.fori_loop(0, 2, lambda i, x: x.at[jax.random.randint(key, (), 0, size)].add(1), jnp.zeros(size))
            return {"total": x.sum()}

        jaxsweep.sweep(run, {"size": 1_000_000}, 2, devices=1)  # Starts every thread, before the limit is set.
        limit = psutil.Process().memory_info().vms + 1_000_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        results = jaxsweep.sweep(run, {"size": 25_000_000}, 16, devices=1, chunk_size=16, memory="100GB")
        assert results.table["total"].tolist() == [2] * 16 and results.provenance["chunk_width"].max() < 16
        """,
        env={"MALLOC_ARENA_MAX": "2"},
    )
    assert "Out of memory with 16 runs at once; going on with 8" in output


def test_memory_stays_flat_over_thirty_groups():
    python(
        """
        import resource, jax, jax.numpy as jnp, jaxsweep

        def run(key, size: int):
            return {"params": jnp.full(5_000_000 + size, jax.random.uniform(key))}  # 20 MB

        jaxsweep.sweep(run, {"size": range(3)})
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert len(jaxsweep.sweep(run, {"size": range(3, 33)})) == 30
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        assert grown < 200_000, f"{grown} KB"
        """
    )
