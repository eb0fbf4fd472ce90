"""Equinox, NNX, diffrax and optimistix as their own tutorials write them, against plain loops."""

import dataclasses
from typing import NamedTuple

import diffrax
import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import pytest
from flax import nnx
from flax.training.train_state import TrainState

import jaxsweep

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(12, 2)


def eager(task, seed):
    """Not even the step is jitted, so each library's objects behave as they do for its users."""
    keys = jaxsweep.streams(seed)
    state = task.init(keys[1], None)
    for index in range(task.steps):
        state, _ = task.step(jax.random.fold_in(keys[2], index), state, None)
    return float(task.evaluate(keys[3], state, None)["y"])


class Scaled(eqx.Module):
    mlp: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    scale: float

    def __init__(self, key, scale=1.0, rate=0.25, width=4):
        self.mlp, self.dropout, self.scale = eqx.nn.MLP(2, 2, width, 1, key=key), eqx.nn.Dropout(rate), scale

    def __call__(self, x, key=None):
        return self.scale * self.dropout(self.mlp(x), key=key)


@eqx.filter_jit
def equinox_step(model, state, optimizer, key):
    loss, gradient = eqx.filter_value_and_grad(lambda m: ((jax.vmap(m, (0, None))(X, key) - X) ** 2).mean())(model)
    updates, state = optimizer.update(gradient, state)
    return eqx.apply_updates(model, updates), state, loss


@dataclasses.dataclass(frozen=True)
class WithEquinox(jaxsweep.Task):
    lr: float = 0.05
    scale: float = 2.0
    rate: float = 0.25
    steps: int = 5

    def init(self, key, data):
        model = Scaled(key, self.scale, self.rate)
        optimizer = optax.adam(self.lr)
        return model, optimizer.init(eqx.filter(model, eqx.is_array)), optimizer

    def step(self, key, state, data):
        model, inner, loss = equinox_step(*state, key)
        return (model, inner, state[2]), {"loss": loss}

    def evaluate(self, key, state, data):
        model = eqx.nn.inference_mode(state[0])
        return {"y": jax.vmap(model)(X).sum(), "params": model}


def test_an_equinox_module_trains_and_comes_back_with_its_floats_untrained():
    results = jaxsweep.sweep(WithEquinox, {"scale": [2.0, 0.3], "lr": [0.05, 0.1]}, seeds=[3])
    assert set(results.provenance["merged_groups"]) == {2}  # The rates are still batched.
    for row, run in results.table.iterrows():
        assert run.y == pytest.approx(eager(WithEquinox(run.lr, run.scale), 3), rel=1e-4)
        model = results.restore(Scaled(jax.random.key(9)), row)
        assert (model.scale, model.dropout.inference) == (run.scale, True)
        assert float(jax.vmap(model)(X).sum()) == pytest.approx(run.y, rel=1e-5)


def test_a_function_does_not_train_a_swept_float_either():
    def run(key, scale: float = 1.0):
        model = Scaled(key, scale)
        for _ in range(2):
            model, _, loss = equinox_step(model, optax.sgd(0.1).init(None), optax.sgd(0.1), key)
        return {"loss": loss}

    table = jaxsweep.sweep(run, {"scale": [2.0, 3.0]}).table
    np.testing.assert_allclose(table["loss"], [run(jax.random.key(0), each)["loss"] for each in (2.0, 3.0)], 1e-5)


def test_a_python_number_in_a_module_may_still_change():
    class Counter(eqx.Module):
        count: int
        name: str

    @dataclasses.dataclass(frozen=True)
    class Counting(jaxsweep.Task):
        steps: int = 7
        rename: bool = False

        def init(self, key, data):
            return Counter(0, "a")

        def step(self, key, state, data):
            return Counter(state.count + 2, state.name + "b" * self.rename), {}

        def evaluate(self, key, state, data):
            return {"count": state.count}

    table = jaxsweep.sweep(Counting, {"rename": [False, True]}).table
    assert table["count"][0] == 14 and "`step` changes state.name" in table["exception"][1]


class Tied(nnx.Module):
    def __init__(self, rngs):
        self.first = self.again = nnx.Linear(2, 2, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        return self.again(nnx.tanh(self.dropout(self.norm(self.first(x)))))


@nnx.jit
def nnx_step(model, optimizer, metrics):
    loss, gradient = nnx.value_and_grad(lambda model: ((model(X) - X) ** 2).mean())(model)
    optimizer.update(model, gradient)
    metrics.update(loss=loss)


@dataclasses.dataclass(frozen=True)
class WithNnx(jaxsweep.Task):
    lr: float = 0.1
    steps: int = 4

    def init(self, key, data):
        model = Tied(nnx.Rngs(key))
        optimizer = nnx.Optimizer(model, optax.sgd(self.lr, 0.9), wrt=nnx.Param)
        return model, optimizer, nnx.MultiMetric(loss=nnx.metrics.Average("loss"))

    def step(self, key, state, data):
        state[0].train()
        nnx_step(*state)
        return state, state[2].compute()

    def evaluate(self, key, state, data):
        state[0].eval()
        pure = nnx.to_pure_dict(nnx.state(state[0].first))
        return {"y": (state[0](X) ** 2).sum(), "params": state[0], "pure": pure}


def test_an_nnx_model_is_updated_in_place_and_keeps_its_tied_weights():
    results = jaxsweep.sweep(WithNnx, {"lr": [0.1, 0.3]}, seeds=[1])
    for row, run in results.table.iterrows():
        assert run.y == pytest.approx(eager(WithNnx(run.lr), 1), rel=1e-4)
        like = Tied(nnx.Rngs(7))
        before = like.first.kernel[...]
        model = results.restore(like, row)
        model.eval()
        assert float((model(X) ** 2).sum()) == pytest.approx(run.y, rel=1e-5) and model.first is model.again
        assert (like.first.kernel[...] == before).all()
        layer = results.restore(nnx.eval_shape(lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(0))), row, name="pure")
        np.testing.assert_array_equal(layer(X), model.first(X))
    model.train()
    nnx_step(
        model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), nnx.MultiMetric(loss=nnx.metrics.Average("loss"))
    )


class Layer(NamedTuple):
    weight: jax.Array
    bias: jax.Array


def train_state(key):
    dense = linen.Dense(2)
    return TrainState.create(apply_fn=dense.apply, params=dense.init(key, X), tx=optax.adam(0.1))


def described(leaf):
    return jax.random.key_data(leaf) if jax.dtypes.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key) else leaf


TREES = {
    "named tuple": lambda key: Layer(*jax.random.normal(key, (2, 3))),
    "empty layers": lambda key: [(), Layer(*jax.random.normal(key, (2, 3))), {}, None, jnp.zeros((0, 2))],
    "keys": lambda key: {"key": key, "many": jax.random.split(jax.random.key(1, impl="rbg"), 3)},
    "train state": train_state,
    "scalars": lambda key: {"w": jax.random.normal(key), "count": jnp.int8(4)},
    "one number": lambda key: jax.random.normal(key),
    "narrow": lambda key: [jax.random.normal(key, (2,), jnp.bfloat16)],
}


@pytest.mark.parametrize("make", TREES.values(), ids=TREES)
def test_any_tree_comes_back_from_the_store(make):
    jaxsweep.sweep(lambda key: {"params": make(key), "y": 1}, seeds=[5], store="store")
    like, expected = make(jax.random.key(0)), make(jax.random.key(5))
    found = jaxsweep.load("store").restore(like=like)
    assert jax.tree.structure(found) == jax.tree.structure(like)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert jnp.asarray(ours).dtype == jnp.asarray(theirs).dtype
        np.testing.assert_allclose(np.asarray(described(ours), float), np.asarray(described(theirs), float), 1e-6)


def test_a_model_that_does_not_match_is_refused():
    results = jaxsweep.sweep(lambda key: {"params": Scaled(key)})
    key = jax.random.key(0)
    with pytest.raises(jaxsweep.ConfigError, match=r"layers.0.weight has the shape \(4, 2\) in this run, and \(5, 2\)"):
        results.restore(Scaled(key, width=5))
    with pytest.raises(jaxsweep.ConfigError, match=r"the run has no params.layers.0.bias.*`like` has no params.drop"):
        results.restore(Scaled(key).mlp)
    with pytest.raises(jaxsweep.ConfigError, match="has no 'model'"):
        results.restore(Scaled(key), name="model")


def decay(key, k: float = 1.0, end: int = 1):
    options = {"stepsize_controller": diffrax.PIDController(1e-5, 1e-7), "max_steps": 64}
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: -k * y), diffrax.Tsit5(), 0, end, 0.1, 1.0, **options
    )
    return {"y": solution.ys[0]}


def test_a_bad_solve_fails_alone_and_the_others_are_reused(capfd):
    grid = {"k": [1.0, 2.0, 1e6], "end": [1, 2]}
    assert len(jaxsweep.preview(decay, grid)) == 1
    table = jaxsweep.sweep(decay, grid, store="store").table
    good, bad = table[table.k < 3], table[table.k > 3]
    np.testing.assert_allclose(good.y, np.exp(-good.k * good.end), rtol=1e-3)
    assert bad["exception"].str.startswith("The maximum number of solver steps was reached").all()
    assert "Traceback" not in capfd.readouterr().err
    assert jaxsweep.sweep(decay, grid | {"k": [1.0, 2.0]}, store="store").computed == 0


def test_optimistix_says_which_root_it_could_not_find():
    def root(key, square: float = 2.0):
        solver = optimistix.Newton(1e-6, 1e-6)
        return {"y": optimistix.root_find(lambda y, _: y**2 - square, solver, jnp.array(1.3), max_steps=30).value}

    table = jaxsweep.sweep(root, {"square": [4.0, -1.0, 9.0]}, store="store").table
    np.testing.assert_allclose(table.y, [2, np.nan, 3], rtol=1e-5)
    assert "maximum number of steps" in table["exception"][1]
    assert jaxsweep.sweep(root, {"square": [4.0, 9.0]}, store="store").computed == 0
