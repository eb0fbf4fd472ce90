"""A Flax NNX classifier as a Task, with successive halving, on the UCI digits that scikit-learn ships."""

import dataclasses

import jax
import optax
from flax import nnx
from sklearn.datasets import load_digits

import jaxsweep


@dataclasses.dataclass(frozen=True)
class NnxDigits(jaxsweep.Task):
    lr: float = 1e-3
    width: int = 64
    steps: int = 270

    def init(self, key, data):
        rngs = nnx.Rngs(key)
        model = nnx.Sequential(nnx.Linear(64, self.width, rngs=rngs), nnx.relu, nnx.Linear(self.width, 10, rngs=rngs))
        return model, nnx.Optimizer(model, optax.adam(self.lr), wrt=nnx.Param)

    def step(self, key, state, data):
        (model, optimizer), (images, labels) = state, data["train"]
        rows = jax.random.randint(key, (64,), 0, len(images))

        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images[rows]), labels[rows]).mean()

        value, gradient = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradient)
        return (model, optimizer), {"loss": value}

    def evaluate(self, key, state, data):
        model, (images, labels) = state[0], data["test"]
        return {"accuracy": (model(images).argmax(1) == labels).mean(), "params": model}


images, labels = load_digits(return_X_y=True)
data = {"train": (images[:1400] / 16, labels[:1400]), "test": (images[1400:] / 16, labels[1400:])}
search = jaxsweep.Halving("accuracy", maximize=True, rungs=3)
grid = {"lr": jaxsweep.LogUniform(1e-5, 1)}
results = jaxsweep.sweep(NnxDigits, grid, seeds=3, samples=27, search=search, data=data, store="outputs/store")
print(results.best("accuracy", maximize=True))
print(results.report("outputs/digits_nnx"))
