"""A Flax linen classifier as a Task, on the UCI handwritten digits that scikit-learn ships."""

import dataclasses

import flax.linen as nn
import jax
import optax
from flax.training.train_state import TrainState
from sklearn.datasets import load_digits

import jaxsweep


@dataclasses.dataclass(frozen=True)
class LinenDigits(jaxsweep.Task):
    lr: float = 1e-3
    weight_decay: float = 0.0
    width: int = 64
    steps: int = 300

    def init(self, key, data):
        network = nn.Sequential([nn.Dense(self.width), nn.relu, nn.Dense(10)])
        optimizer = optax.adamw(self.lr, weight_decay=self.weight_decay)
        return TrainState.create(apply_fn=network.apply, params=network.init(key, data["train"][0][0]), tx=optimizer)

    def step(self, key, state, data):
        images, labels = data["train"]
        rows = jax.random.randint(key, (64,), 0, len(images))

        def loss(params):
            logits = state.apply_fn(params, images[rows])
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()

        value, gradient = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=gradient), {"loss": value}

    def evaluate(self, key, state, data):
        images, labels = data["test"]
        return {
            "accuracy": (state.apply_fn(state.params, images).argmax(1) == labels).mean(),
            "params": state.params,
        }


images, labels = load_digits(return_X_y=True)
data = {"train": (images[:1400] / 16, labels[:1400]), "test": (images[1400:] / 16, labels[1400:])}
grid = {"lr": [1e-4, 1e-3, 1e-2, 1e-1], "weight_decay": [0, 0.1, 1]}
results = jaxsweep.sweep(LinenDigits, grid, seeds=5, data=data, store="outputs/store")
best = results.best("accuracy", maximize=True)
print(best, jax.tree.map(lambda leaf: leaf.shape, best.arrays()["params"]), sep="\n")
print(results.report("outputs/digits_linen"))
