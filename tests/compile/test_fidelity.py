"""Code for which batching could give another result than the run gives alone."""

import collections
import dataclasses
import enum
import functools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from helpers import Descent
from jaxtyping import Array, Int

import jaxsweep
from jaxsweep import Batched, ConfigError, SweepWarning, sweep
from jaxsweep.compile import jaxprs
from jaxsweep.compile.passes import lanes

BATCHED = {"devices": 1, "chunk_size": 8}


def test_floats_do_not_promote_arrays():
    def run(key, data, lr: float = 1e-3):
        return {"w": jnp.ones(2, jnp.bfloat16) - lr * data["scale"]}

    assert sweep(run, data={"scale": 0.5}).arrays()["w"].dtype == jnp.bfloat16


def test_a_runs_length_and_precision_are_its_own():
    @dataclasses.dataclass(frozen=True)
    class Euler(jaxsweep.Task):
        dt: float = 0.1
        speed: float = 1.0
        float64: bool = False

        @property
        def steps(self):
            return round(1 / self.dt)

        def init(self, key, data):
            return 0

        def step(self, key, x, data):
            return x + self.speed / self.steps, {}

        def evaluate(self, key, x, data):
            return {"x": x, "bits": 8 * x.dtype.itemsize}

    grid = {"dt": [0.5, 0.125], "float64": [False, True], "speed": [1, 2]}
    table = sweep(Euler, grid).table
    assert table["x"].tolist() == [1, 2] * 4 and table["bits"].tolist() == [32, 32, 64, 64] * 2
    assert jaxsweep.preview(Euler, grid)["runs"].tolist() == [2] * 4


def test_what_is_bound_to_a_function_reaches_it():
    def run(key, data=None, rows=None):
        return {"y": (jnp.zeros(3) if data is None else data)[rows].sum(), "bits": 8 * jnp.ones(()).dtype.itemsize}

    run.float64 = True
    bound = functools.partial(run, data=jnp.arange(3.0), rows=np.array([1, 2]))
    assert sweep(bound).table[["y", "bits"]].to_numpy().tolist() == [[3, 64]]
    assert sweep(bound, data=np.ones(3)).table["y"][0] == 2


def test_an_array_field_keeps_its_kind_of_number():
    def run(key, z: jax.Array, rows: Int[Array, " n"], keep=np.array([True, False]), lr: jax.Array = 0.1):  # noqa: B008
        return {"y": lr * jnp.where(~keep, z.imag[rows], 0).sum()}

    table = sweep(run, {"z": [1j, 3j], "rows": [0, 1], "lr": [1, 2]}).table
    assert table["y"].tolist() == [3, 6]
    with pytest.raises(ConfigError, match="rows holds numbers of type int64"):
        sweep(run, {"z": [1j], "rows": [0.5]})


@pytest.mark.parametrize(
    "options, message",
    [
        ({"grid": {"x": 1e-40}}, "x=1e-40 is zero in float32"),
        ({"grid": {"x": 1e40}}, "infinite in float32"),
        ({"grid": {"x": 1 - 1e-8}}, "0.99999999 and 1.0 are the same number"),
        ({"grid": {"x": [2**24, 2**24 + 1]}}, "are the same number in float32"),
        ({"grid": {"x": np.ma.masked_equal([1.0, 2.0], 2)}}, "x is a masked array"),
        ({"grid": {"flag": "no"}}, "would count as true"),
        ({"data": {"a": np.ma.masked_equal([1.0, 2.0], 2)}}, r"data\['a'\] is a masked array"),
        ({"data": np.array([1e300])}, "data has 1e\\+300"),
        ({"progress": "false"}, "progress must be true or false"),
        ({"chunk_size": True}, "chunk_size must be a whole number"),
    ],
)
def test_nothing_is_narrowed_or_taken_as_true(options, message):
    with pytest.raises(ConfigError, match=message):
        sweep(lambda key, data, x=1.0, flag=False: {"y": x}, **options)


def test_random_draws_that_collide_in_single_precision_are_not_refused():
    rates = np.random.default_rng(0).uniform(1, 1.001, 5000)
    assert len(np.unique(np.float32(rates))) < len(sweep(lambda key, x=1.0: {"y": x}, {"x": rates})) == 5000


class Mode(enum.Enum):
    A = 1
    B = 2


@pytest.mark.parametrize(
    "hint, read",
    [
        (Literal[True, False], lambda x: 1 if x else 0),
        (Literal[True, False], lambda x: x is False),
        (Mode, lambda x: jaxsweep.select(x, {Mode.A: 1, Mode.B: 2}) + (x is Mode.B)),
        (Literal["a", "b"], lambda x: {"a": 1}.get(x, 0)),
        (Literal["a", "bb"], lambda x: len(f"{x}")),
        (Literal["a", "b"], lambda x: isinstance(x, str)),
    ],
)
def test_a_batched_choice_that_is_read_as_a_python_value_gets_that_value(hint, read):
    def run(key, x: Batched[hint]):
        return {"y": read(x)}

    options = list(getattr(hint, "__args__", hint))
    assert sweep(run, {"x": options}).table["y"].tolist() == list(map(read, options))


def test_a_generator_that_the_run_seeds_gives_one_split():
    class Split(Descent):
        def data(self, key, shared):
            return np.random.default_rng(0).permutation(self.size)

        def step(self, key, w, order):
            return w.at[order[:-1]].set(1), {}

        def evaluate(self, key, w, order):
            return {"seen": w.sum(), "leaked": w[order[-1]]}

    assert sweep(Split).table[["seen", "leaked"]].to_numpy().tolist() == [[3, 0]]


def test_data_from_a_callback_is_made_once_for_each_run():
    calls = []

    def load():
        calls.append(1)
        return np.float32(len(calls))

    class Loaded(Descent):
        def data(self, key, shared):
            return jax.experimental.io_callback(load, jax.ShapeDtypeStruct((), np.float32))

        def step(self, key, w, data):
            return w * 0 + data, {}

        def evaluate(self, key, w, data):
            return {"change": w[0] - data}

    assert sweep(Loaded).table["change"][0] == 0 and len(calls) == 1


@struct.dataclass
class Phased:
    w: jax.Array
    warm: bool = struct.field(pytree_node=False)


def stepping(first, step):
    class Stepping(Descent):
        def init(self, key, data):
            return first

        def step(self, key, state, data):
            return step(state), {}

        def evaluate(self, key, state, data):
            return {"state": state}

    return Stepping(steps=3)


@pytest.mark.parametrize(
    "first, step, message",
    [
        ({"w": 1.0, "m": 0.0}, lambda s: {"w": s["w"], "x": s["m"]}, r"has \['m'\], \['w'\] from `init`"),
        (Phased(1.0, False), lambda s: s.replace(warm=True), "a static part"),
        ({"w": 0.5}, lambda s: {"w": jnp.int32(1)}, r"state\['w'\] is ~?float32\[\] from `init`, and int32"),
        ((1.0,), lambda s: (jnp.ones(2),), "must keep the shape and type"),
    ],
)
def test_a_state_of_another_structure_is_refused(first, step, message):
    with pytest.raises(ConfigError, match=message):
        sweep(stepping(first, step))


def test_a_state_is_matched_by_its_names():
    task = stepping(collections.OrderedDict(w=100, m=0), lambda s: {"m": s["m"], "w": s["w"] + 0.5})
    assert sweep(task).table[["state.w", "state.m"]].to_numpy().tolist() == [[101.5, 0]]


def test_a_custom_vmap_rule_never_stands_in_for_the_function():
    double = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    double.def_vmap(lambda size, batched, x: (3 * x, batched[0]))
    assert sweep(lambda key, x: {"y": double(x)}, {"x": [1.0, 2.0]}, **BATCHED).table["y"].tolist() == [2, 4]


def test_a_loop_ends_in_a_lane_that_has_left_the_loop_around_it():
    def run(key, n: float):
        def count_down(state):
            left, total = state
            return left - 1, total + jax.lax.while_loop(lambda i: i != left, lambda i: i + 1, 1.0)

        def once(_, x):
            return None, jax.jit(lambda: jax.lax.while_loop(lambda s: s[0] > 0, count_down, (n, x))[1])()

        return {"y": jax.lax.scan(once, None, jnp.zeros(2))[1].sum()}

    assert sweep(run, {"n": [1, 2, 4]}, **BATCHED).table["y"].tolist() == [2, 6, 20]


def checked(x, vmap_method):
    def check(x):
        if np.any(x < 0):
            raise RuntimeError("no root exists")
        return x

    return jax.pure_callback(check, jax.ShapeDtypeStruct((), np.float32), x, vmap_method=vmap_method)


@pytest.mark.filterwarnings("ignore::jaxsweep.SweepWarning")
@pytest.mark.parametrize("vmap_method, options", [(None, BATCHED), ("expand_dims", {"chunk_size": 64})])
def test_an_error_at_run_time_fails_only_its_run(vmap_method, options):
    values = np.arange(-1.0, 40)
    results = sweep(lambda key, x: {"y": checked(x, vmap_method)}, {"x": values}, store="store", **options)
    assert results.table["y"][1:].tolist() == values[1:].tolist() and results.computed == 40
    assert results.table[["status", "exception"]].iloc[0].tolist() == ["failed", "RuntimeError: no root exists"]
    assert jaxsweep.load("store").counts() == {"ok": 40, "failed": 1}


@pytest.mark.filterwarnings("ignore::jaxsweep.SweepWarning")
def test_an_error_in_a_step_fails_only_its_run():
    class Draining(Descent):
        def step(self, key, w, data):
            return w + self.lr, {"left": checked(1 - w[0], "sequential")}

    assert sweep(Draining, {"lr": [0.01, 0.5, 0.02]}, devices=1).table["status"].tolist() == ["ok", "failed", "ok"]


@pytest.mark.filterwarnings("ignore::jaxsweep.SweepWarning")
def test_a_callback_is_not_called_in_a_branch_that_is_not_taken():
    def run(key, x: float):
        return {"y": jax.lax.cond(x > 0, lambda: checked(x, "expand_dims"), lambda: -x)}

    results = sweep(run, {"x": [-1, 2]}, **BATCHED)
    assert results.table["y"].tolist() == [1, 2] and set(results.provenance["chunk_width"]) == {2}


def test_results_of_any_type_are_stored():
    def run(key):
        kinds = {"complex": jnp.complex128, "float8": jnp.float8_e4m3fn, "int4": jnp.int4}
        return {name: jnp.arange(3).astype(kind) for name, kind in kinds.items()} | {"z": 2j, "none": jnp.zeros(0)}

    run.float64 = True
    results = sweep(run, seeds=[5])
    results.report("out")
    for found in (results.arrays(), jaxsweep.load("out").arrays()):
        assert [str(found[name].dtype) for name in ("complex", "float8", "int4")] == [
            "complex128",
            "float8_e4m3fn",
            "int4",
        ]
        assert found["complex"].tolist() == [0, 1, 2] and found["z"] == 2j and found["none"].shape == (0,)


def test_results_that_would_share_a_column_are_refused():
    with pytest.raises(ConfigError, match="the same dotted name"):
        sweep(lambda key: {"a.b": 1.0, "a": {"b": 2.0}})


@pytest.mark.parametrize("unread", [{"momentum": [0.1, 0.9]}, {"layers": [1, 2]}])
def test_a_swept_field_that_is_never_read_is_pointed_out(unread):
    def run(key, lr: float = 0.1, width: int = 1, momentum: float = 0.0, layers: int = 1):
        return {"y": lr * jnp.ones(width).sum()}

    with pytest.warns(SweepWarning) as said:
        sweep(run, {"lr": [1, 2], "width": [1, 2]} | unread)
    assert [str(each.message).split(",")[0] for each in said if each.category is SweepWarning] == [
        f"run never reads {name}" for name in unread
    ]


def test_the_primitives_that_are_known_by_name_still_have_those_names():
    def run(x):
        key, scalar = jax.random.key(0, impl="rbg"), jax.ShapeDtypeStruct((), np.float32)
        jax.random.gamma(jax.random.split(jax.random.fold_in(key, 1))[0], x), jax.random.bits(key)
        jax.lax.rng_bit_generator(jax.random.key_data(key), ()), jax.custom_batching.sequential_vmap(jnp.sin)(x)
        jax.pure_callback(float, scalar, x), jax.experimental.io_callback(float, scalar, x)
        jax.ffi.ffi_call("none", scalar)(x)

    equations = [eqn for eqn, _ in jaxprs.equations(jax.make_jaxpr(run)(1.0))]
    assert {eqn.primitive.name for eqn in equations if lanes.batches_wrongly(eqn)} == {
        *("random_seed", "random_fold_in", "random_split", "random_gamma", "random_bits", "rng_bit_generator"),
        *("custom_vmap_call", "pure_callback", "io_callback", "ffi_call"),
    }


def test_a_first_call_may_differ_from_the_later_ones():
    @functools.cache
    def imported():
        jnp.log(2.0)

    assert sweep(lambda key: imported() or {"y": 1.0}).counts() == {"ok": 1}
