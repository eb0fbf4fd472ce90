"""What it costs to give finished runs a tenth more steps."""

import dataclasses
import tempfile
from pathlib import Path

import flax.linen as nn
import jax
import optax

import jaxsweep
from benchmarks.process import call
from benchmarks.users.datasets import classes

STEPS = 20_000


@dataclasses.dataclass(frozen=True)
class Classifier(jaxsweep.Task):
    lr: float = 1e-3
    steps: int = STEPS

    def loss(self, params, data, rows):
        logits = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(4)]).apply(params, data["x"][rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, data["y"][rows]).mean()

    def init(self, key, data):
        params = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(4)]).init(key, data["x"][0])
        return params, optax.adam(self.lr).init(params)

    def step(self, key, state, data):
        loss, gradient = jax.value_and_grad(self.loss)(state[0], data, jax.random.randint(key, (128,), 0, 2000))
        updates, inner = optax.adam(self.lr).update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), inner), {"loss": loss}

    def evaluate(self, key, state, data):
        return {"y": self.loss(state[0], data, slice(None))}


def sweep(store, steps):
    grid = {"lr": [1e-4, 3e-4, 1e-3, 3e-3], "steps": steps}
    results = jaxsweep.sweep(Classifier, grid, 8, data=classes(), store=store, progress=False)
    kept = sum(path.stat().st_size for path in Path(store).glob("states/*/*"))
    return {"kept": kept / len(results), **results.seconds}


def measure():
    with tempfile.TemporaryDirectory() as store:
        return {
            name: call("longer.sweep", store, steps)
            for name, steps in {"fresh": STEPS, "more": STEPS * 11 // 10}.items()
        }
