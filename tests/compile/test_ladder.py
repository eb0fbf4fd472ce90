"""Which way a run is computed: with stand-ins, with a trace for each value, or by a plain call."""

import dataclasses
import functools
import itertools
import random
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import Descent, plain_loop, python

import jaxsweep
from jaxsweep import preview, sweep


def loop(function, grid, seeds=1, name="y"):
    """No `jit`, and real values."""
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return [float(function(jax.random.key(seed), **point)[name]) for point in points for seed in range(seeds)]


def test_pythons_arithmetic_is_exact_for_every_value_and_takes_no_more_traces():
    calls = []

    def run(key, dt: float, decay: float = 0.9999999):
        calls.append(dt)
        weight = 1e7 * (1 - decay) if isinstance(decay, float) else 0
        return {"y": jnp.floor(0.3 / dt) + weight + jnp.array([dt // 0.01, -(abs(dt) ** 2)]).sum()}

    steps = [0.3 / count for count in range(1, 200)]
    results = sweep(run, {"dt": steps})
    assert len(calls) == 3
    np.testing.assert_allclose(results.table["y"], loop(run, {"dt": results.table["dt"].tolist()}), rtol=1e-6)


def test_optimisers_and_control_flow_keep_their_stand_ins():
    def run(key, lr: float, b1: float = 0.9, clip: float = 1.0):
        optimizer = optax.chain(optax.clip_by_global_norm(clip), optax.adamw(lr, b1, weight_decay=lr / 10))

        def step(carry, _):
            updates, state = optimizer.update(jnp.tanh(carry[0]), carry[1], carry[0])
            return (jax.lax.cond(updates[0] > 0, lambda: b1 * carry[0], lambda: carry[0] + updates), state), None

        w = jax.random.normal(key, (3,))
        w = jax.lax.while_loop(lambda w: jnp.abs(w).max() > clip, lambda w: b1 * w, w)
        return {"y": jax.lax.scan(step, (w, optimizer.init(w)), length=5)[0][0].sum()}

    results = sweep(run, {"lr": [0.1, 0.2], "b1": [0.5, 0.9]})
    assert set(results.provenance["merged_groups"]) == {1} and results.provenance["program"].nunique() == 1
    np.testing.assert_allclose(results.table["y"], loop(run, {"lr": [0.1, 0.2], "b1": [0.5, 0.9]}), rtol=1e-5)


def test_only_the_field_that_needs_it_is_traced_for_each_value():
    def run(key, a: float = 1.0, b: float = 1.0, c: float = 1.0):
        return {"y": a * c * (b if type(b) is float else 0.0)}

    results = sweep(run, {"a": [1, 2, 3], "b": [1, 2], "c": [1, 5]})
    assert set(results.provenance["merged_groups"]) == {2} and results.table["y"].sum() == 6 * 3 * 6


def test_where_pythons_arithmetic_raises_only_that_run_fails():
    table = sweep(lambda key, x=1.0: {"y": 1 / x}, {"x": [2.0, 0.0, 4.0]}).table
    assert table["status"].tolist() == ["ok", "failed", "ok"] and "ZeroDivisionError" in table["exception"][1]


def test_arithmetic_is_part_of_a_runs_identity_and_differs_between_merged_groups():
    for power in (1, 2):

        def run(key, lr: float, width: int, power=power):
            return {"y": jnp.sin(lr / width**power)}

        grid = {"lr": [1.0, 3.0], "width": [5, 7]}
        results = sweep(run, grid, store="store")
        assert results.computed == 4 and set(results.provenance["merged_groups"]) == {2}
        np.testing.assert_allclose(results.table["y"], loop(run, grid), rtol=1e-6)


def test_a_buffer_that_is_shuffled_in_place_is_read_as_it_was_each_time():
    def run(key, lr: float):
        generator, order, w = np.random.default_rng(0), np.arange(6), 0.0
        for _ in range(3):
            generator.shuffle(order)
            w = jax.lax.scan(lambda w, index: (w - lr * (w - index), None), w, order)[0]
        return {"y": w}

    np.testing.assert_allclose(sweep(run, {"lr": [0.5, 0.9]}).table["y"], loop(run, {"lr": [0.5, 0.9]}), rtol=1e-6)


def test_an_object_stays_itself_and_keeps_nothing_of_a_trace():
    class Table:
        def __init__(self):
            self.uses = []

        @functools.cached_property
        def values(self):
            return jnp.arange(3.0)

    first, second = Table(), Table()
    second.uses.append("earlier")

    def run(key, table=None):
        table.uses.append(1)
        return {"y": table.values.sum() + 10 * len(table.uses) + 100 * (table is second)}

    assert sweep(run, {"table": [first, second]}).table["y"].tolist() == [13, 123]
    assert vars(first) == {"uses": []}


@pytest.mark.parametrize("kind", ["cache", "lru_cache", "dict", "attribute"])
def test_a_cache_of_the_users_is_left_with_arrays(kind):
    held, holder = {}, types.SimpleNamespace(values=None)

    def make():
        return jnp.sin(jnp.arange(3.0))

    def in_attribute():
        holder.values = make() if holder.values is None else holder.values
        return holder.values

    table = {
        "cache": functools.cache(make),
        "lru_cache": functools.lru_cache(4)(make),
        "dict": lambda: held.setdefault("values", make()),
        "attribute": in_attribute,
    }[kind]

    def run(key, lr: float, row: int):
        return {"y": lr * table()[row]}

    grid = {"lr": [1.0, 2.0], "row": [1, 2]}
    assert set(preview(run, grid)["not_batched"]) == {""}
    np.testing.assert_allclose(sweep(run, grid).table["y"], loop(run, grid), rtol=1e-6)


def halved(key, limit: float):
    x = jnp.abs(jax.random.normal(key)) + 5
    while x > limit:
        x = x / 2
    return {"y": x}


def guarded(key, limit: float):
    try:
        return {"y": float(jax.random.normal(key)) * limit}
    except Exception:
        return {"y": 0.0}


def waited(key, limit: float):
    return {"y": limit * jax.random.normal(key).block_until_ready()}


def fitted(key, limit: float):
    from sklearn.linear_model import Ridge

    x = jax.random.normal(key, (9, 2))
    return {"y": Ridge(limit).fit(x, x.sum(1)).coef_[0]}


@pytest.mark.parametrize(
    "run, line", [(halved, "while x >"), (guarded, "float(jax"), (waited, "until_ready"), (fitted, "Ridge(limit)")]
)
def test_what_cannot_be_traced_is_called_and_stored_and_never_reused(run, line, capsys):
    grid = {"limit": [0.5, 2.0]}
    assert all(line in reason and "test_ladder.py, line" in reason for reason in preview(run, grid)["not_batched"])
    for _ in range(2):
        results = sweep(run, grid, 2, store="store", progress=False)
        assert results.computed == 4 and results.table["y"].tolist() == loop(run, grid, 2)
        assert [line in said for said in capsys.readouterr().err.splitlines()] == [True]
    assert jaxsweep.load("store").table.equals(results.table) and len(jaxsweep.stored("store")) == 1


def test_unseeded_draws_come_in_the_order_of_a_plain_loop(capsys):
    def run(key, mode: str):
        noise = {"none": lambda: 0.0, "numpy": np.random.normal, "python": random.random}[mode]()
        return {"y": noise + jax.random.normal(key)}

    grid, found = {"mode": ["none", "numpy", "python"]}, []
    for compute in (lambda: sweep(run, grid, 3).table["y"], lambda: loop(run, grid, 3)):
        np.random.seed(0), random.seed(0)
        found.append(compute())
    np.testing.assert_allclose(*found, rtol=1e-6)
    assert "noise + jax.random.normal" in capsys.readouterr().err
    assert sweep(lambda key: {"y": time.perf_counter_ns()}, seeds=3).table["y"].is_unique


GENERATOR, BEST = np.random.default_rng(0), {"value": 0.0}


def test_called_runs_find_the_globals_as_a_plain_loop_would():
    def run(key, lr: float):
        BEST["value"] = BEST["value"] + lr * jax.random.uniform(key)
        return {"y": BEST["value"] + GENERATOR.normal() + next(batches)}

    found = []
    for compute in (lambda: sweep(run, {"lr": [1, 2]}, 2).table["y"], lambda: loop(run, {"lr": [1.0, 2.0]}, 2)):
        BEST["value"], batches = 0.0, iter([10, 20, 30, 40, 50, 60, 70, 80, 90])
        GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state
        found.append(compute())
    np.testing.assert_allclose(*found, rtol=1e-6)


def test_a_draw_that_seldom_matters_is_not_frozen():
    assert all(preview(lambda key: {"y": 1.0 * (np.random.rand() < 1e-9)})["not_batched"])


def test_a_step_that_changes_python_objects_is_called():
    @dataclasses.dataclass
    class Decaying(jaxsweep.Task):
        lr: float = 1.0
        steps: int = 4

        def init(self, key, data):
            return 0.0

        def step(self, key, w, data):
            self.lr *= 0.5
            return w + self.lr, {}

        def evaluate(self, key, w, data):
            return {"y": w}

    assert sweep(Decaying, {"lr": [1, 2]}).table["y"].tolist() == [0.9375, 1.875]


def collected(key, lr: float):
    heard = []
    jax.debug.callback(heard.append, lr * jax.random.normal(key))
    jax.effects_barrier()
    return {"y": sum(heard)}


def in_double(key, lr: float):
    with jax.enable_x64(True):
        return {"y": ((jnp.ones(()) + 1e-12 * lr - 1) * 1e12).astype(jnp.float32)}


@pytest.mark.parametrize("run", [collected, in_double])
def test_what_a_recording_cannot_stand_for_is_called(run):
    assert sweep(run, {"lr": [1, 2]}).table["y"].tolist() == loop(run, {"lr": [1.0, 2.0]})


def test_a_called_run_may_fail_alone_diverge_and_return_curves_of_any_length():
    def run(key, data, count: int):
        assert isinstance(data, np.ndarray)
        losses = [float(data[index]) for index in range(count)]
        return {"loss": losses[-1], "curves": {"loss": losses}}

    results = sweep(run, {"count": [1, 2, 3, 4]}, data=np.array([1 + 1e-12, 2, np.inf]))
    assert results.table["status"].tolist() == ["ok", "ok", "diverged", "failed"]
    assert results.table["loss"][0] == 1 + 1e-12 and "IndexError" in results.table["exception"][3]
    assert results.where(status="ok").curves()["step"].tolist() == [1, 1, 2]
    results.report("out")


def test_an_error_in_the_code_is_raised_after_one_call():
    calls = []

    def run(key, lr: float, width: int):
        calls.append(type(key))
        return {"y": lr * missing}

    with pytest.raises(NameError, match="missing"):
        sweep(run, {"lr": [1.0, 2.0], "width": [1, 2]}, seeds=5)
    assert calls.count(type(jax.random.key(0))) == 1


@dataclasses.dataclass(frozen=True)
class Patient(Descent):
    validate_every: int = 2
    patience: int = 2
    steps: int = 300
    noise: float = 0.3
    keep_best = "val"

    def validate(self, key, w, data):
        return {"val": self.loss(w, data)}


@pytest.mark.parametrize("task", [Descent(steps=130), Patient()])
def test_a_called_task_gives_what_the_traced_one_gives(task):
    class Called(type(task)):
        def step(self, key, w, data):
            return super().step(key, jnp.asarray(np.asarray(w)), data)

    traced, called = (sweep(each, {"lr": [0.05, 0.2]}) for each in (task, Called(**vars(task))))
    assert set(called.provenance["chunk_width"]) == {1}
    for ours, theirs in [(called.table, traced.table), (called.curves(), traced.curves())]:
        assert list(ours) == list(theirs)
        np.testing.assert_allclose(*(each.select_dtypes("number") for each in (ours, theirs)), rtol=2e-3, atol=1e-6)


def test_a_search_prunes_a_called_task():
    class Called(Descent):
        def init(self, key, data):
            return jnp.zeros(self.size) * float(data[0][0, 0])

    results = sweep(Called(steps=9), {"lr": [0.001, 0.01, 0.1]}, search=jaxsweep.Halving("loss", rungs=2))
    assert results.table["status"].tolist() == ["pruned", "pruned", "ok"]
    assert results.table["loss"][2] == pytest.approx(float(plain_loop(Descent(steps=9), 0)[0]["loss"]), rel=1e-4)


def sharded(key, lr: float):
    mesh, each = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P("i")
    mean = jax.shard_map(lambda x: jax.lax.pmean(x, "i"), mesh=mesh, in_specs=each, out_specs=each)
    return {"y": lr * mean(jax.random.normal(key, (4,)))[0]}


def chains(key, lr: float):
    return {"y": jax.pmap(lambda key: lr * jax.random.normal(key))(jax.random.split(key, 2)).sum()}


def on_one_device(key, lr: float):
    return {"y": jax.pmap(lambda x: jax.lax.pmean(lr * x, "i"), "i")(jax.random.normal(key, (1,)))[0]}


def printing(key, lr: float):
    jax.debug.print("first {}", lr, ordered=True)
    return {"y": lr * jax.random.normal(key)}


def in_place(key, lr: float):
    total = jax.new_ref(0.0)
    jax.lax.fori_loop(0, 3, lambda _, x: total.__setitem__(..., total[...] + lr * x) or x, jax.random.normal(key))
    return {"y": total[...]}


@pytest.mark.parametrize("run, width", [(sharded, 1), (chains, 1), (on_one_device, 4), (printing, 1), (in_place, 4)])
def test_what_jit_takes_is_compiled_once_and_reused(run, width):
    results = sweep(run, {"lr": [0.5, 2.0]}, 2, store="store")
    np.testing.assert_allclose(results.table["y"], loop(run, {"lr": [0.5, 2.0]}, 2), rtol=1e-5)
    assert set(results.provenance["chunk_width"]) == {width}
    assert sweep(run, {"lr": [0.5, 2.0]}, 2, store="store").computed == 0


def test_each_runs_callback_reads_its_own_fields_once_in_one_program():
    heard = []

    def run(key, lr: float, name: str):
        jax.debug.callback(lambda x: heard.append((name, lr, round(float(x), 3))), 2 * lr)
        return {"y": jax.pure_callback(lambda: np.float32(lr), jax.ShapeDtypeStruct((), np.float32))}

    with pytest.warns(jaxsweep.SweepWarning, match="never reused"):
        results = sweep(run, {"lr": [0.5, 1.0, 2.0], "name": ["a", "b"]})
    assert sorted(heard) == [(name, lr, 2 * lr) for name in "ab" for lr in (0.5, 1, 2)]
    assert results.table["y"].equals(results.table["lr"]) and set(results.provenance["merged_groups"]) == {6}


def test_constants_that_exceed_their_share_of_memory_come_back_from_disk():
    def run(key, split: int):
        return {"y": jnp.sum(np.random.default_rng(split).random(100_000, np.float32))}

    grid = {"split": list(range(12))}
    np.testing.assert_allclose(sweep(run, grid, memory="6MB").table["y"], loop(run, grid), rtol=1e-5)


def test_idle_cores_are_pointed_out_once():
    code = """
        import jax.numpy as jnp, jaxsweep
        from jaxsweep.schedule import limits
        limits.cores, _ = lambda: 3, jnp.ones(1)
        for _ in range(2):
            jaxsweep.sweep(lambda key: {"y": jnp.ones(())}, seeds=2)
    """
    assert python(code).count("JAX_NUM_CPU_DEVICES=3") == 1
