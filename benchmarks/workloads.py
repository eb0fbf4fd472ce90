"""The training workloads, and each one's data, first weights and batches as plain arrays for the peers."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax

import jaxsweep
from jaxsweep.studies import duffing_gru as gru
from jaxsweep.studies import linear_gaussian as mlp
from jaxsweep.studies import world_models as world
from jaxsweep.studies.linear_theory import Triangular


class TrainingOnly:
    """The peers train and do not evaluate, so neither do these."""

    def evaluate(self, key, state, data):
        return {"checksum": sum(leaf.sum() for leaf in jax.tree.leaves(state[0]))}


class Encoder(TrainingOnly, mlp.LinearGaussian):
    pass


class Recurrent(TrainingOnly, gru.DuffingGRU):
    pass


class World(TrainingOnly, world.Identifiability):
    pass


class SmallConvolutions(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x))
        x = nn.relu(nn.Conv(32, (3, 3), strides=2, padding="VALID")(x))
        return nn.Dense(10)(x.mean((1, 2)))


@dataclasses.dataclass(frozen=True)
class Convolutional(TrainingOnly, jaxsweep.Task):
    """What a user would write, with no thought of speed."""

    lr: float = 1e-3
    steps: int = 100

    def init(self, key, data):
        params = SmallConvolutions().init(key, data[0][:1])
        return params, optax.adam(self.lr).init(params)

    def step(self, key, state, data):
        rows = jax.random.randint(key, (64,), 0, len(data[0]))

        def loss(params):
            logits = SmallConvolutions().apply(params, data[0][rows])
            return optax.softmax_cross_entropy_with_integer_labels(logits, data[1][rows]).mean()

        value, gradient = jax.value_and_grad(loss)(state[0])
        updates, optimizer = optax.adam(self.lr).update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), optimizer), {"loss": value}


class Workload(NamedTuple):
    """`runs` is for two CPU cores, and `gpu_runs` for an accelerator. Batched peers are timed on `sample` of them."""

    title: str
    kind: str
    task: Any
    runs: int
    sample: int
    gpu_runs: int

    def shared(self):
        images = np.random.default_rng(0).normal(size=(2048, 16, 16, 1)).astype(np.float32)
        return (images, images[:, :10].sum((2, 3)).argmax(1).astype(np.int32)) if self.kind == "conv" else None


def _encoder(width, depth, trajectories, epochs):
    train = mlp.Training(epochs=epochs, trajectories=trajectories)
    return Encoder(Triangular(0.5, 0.8, -0.5, 0.005), model=mlp.Model(width, depth), train=train)


def _world(width, depth, batch, steps, **system):
    return World(world.Model(width, depth), world.Training(steps=steps, batch=batch, precision="float32"), **system)


_MIXING = np.random.default_rng(0).normal(size=(32, 8)) / 8**0.5
_A, _B, _K = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 8, 8))).Q
_EIGHT = world.Matrices(0.5 * _A, 0.5 * _B, _K, map=lambda z: jax.numpy.sinh(_MIXING @ z))

WORKLOADS = {
    "mlp": Workload("MLP, paper size", "mlp", _encoder(64, 2, 5000, 100), 64, 4, 512),
    "gru": Workload("GRU, paper size", "gru", Recurrent(train=gru.Training(epochs=8)), 96, 24, 120),
    "world": Workload("World model, paper size", "world", _world(512, 8, 1024, 150), 2, 2, 48),
    "mlp_deep": Workload("MLP, depth 4", "mlp", _encoder(64, 4, 2000, 50), 16, 4, 256),
    "mlp_wide": Workload("MLP, width 512", "mlp", _encoder(512, 2, 1000, 50), 96, 4, 256),
    "gru_other": Workload(
        "GRU, width 80, window 8", "gru", Recurrent(model=gru.Model(80, 8), train=gru.Training(epochs=6)), 48, 12, 120
    ),
    "world_8": Workload("World model, dimension 8", "world", _world(128, 4, 512, 200, system=_EIGHT), 24, 8, 120),
    "conv": Workload("A user's convolutional network", "conv", Convolutional(), 32, 4, 128),
}


def _layers(params, prefix=""):
    layers = params["params"]
    return {f"{prefix}{name}.{part}": layers[name][part] for name in layers for part in ("kernel", "bias")}


def problem(workload, seed):
    """(params, data, batches) of one run. `batches` has the rows of each update, as the task draws them."""
    task, keys = workload.task, jaxsweep.streams(seed)
    data = task.data(keys[0], workload.shared())
    params = task.init(keys[1], data)[0]
    steps = jax.vmap(jax.random.fold_in, (None, 0))(keys[2], np.arange(task.steps))
    match workload.kind:
        case "mlp":
            params = _layers(params["encoder"]) | {"alpha": params["alpha"]}
            data, batches = [x.transpose(1, 2, 0) for x in data], np.zeros((task.steps, 1), np.int32)
        case "gru":
            params, data = params["params"], [task._windows(data[0]).transpose(2, 0, 1)]
            orders = jax.vmap(lambda key: jax.random.permutation(task._own(key), len(data[0])))(steps)
            batches = orders.reshape(-1, task.train.batch)
        case "world":
            data = data.x, data.a, data.next_x
            params = _layers(params["encoder"], "encoder.") | _layers(params["predictor"], "predictor.")
            keys = jax.vmap(lambda key: jax.random.split(task.system.own_key(key))[0])(steps)
            batches = jax.vmap(lambda key: jax.random.randint(key, (task.train.batch,), 0, len(data[0])))(keys)
        case "conv":
            params = _layers(params)
            batches = jax.vmap(lambda key: jax.random.randint(key, (64,), 0, len(data[0])))(steps)
    return dict(params), list(data), batches


def operations(workload):
    """The multiplications and additions in the matrix products of one update, as a textbook would do it."""
    params, data, batches = jax.eval_shape(lambda: problem(workload, 0))
    sizes = {name: weights.size for name, weights in params.items() if weights.ndim > 1}
    match workload.kind:
        case "mlp":
            return sum(sizes.values()) * (6 * data[0].size + 2 * data[1].size) // data[0].shape[-1]
        case "gru":
            return 6 * (sizes["input"] + sizes["hidden"]) * batches.shape[1] * (data[0].shape[1] - 1)
        case "world":
            data = data.x, data.a, data.next_x
            return 6 * batches.shape[1] * sum(size * (1 + ("encoder" in name)) for name, size in sizes.items())
    return 6 * batches.shape[1] * (14 * 14 * sizes["Conv_0.kernel"] + 6 * 6 * sizes["Conv_1.kernel"])
