"""Which optimiser is best? Optimiser × rate × fold, with an Equinox network on the UCI digits of scikit-learn."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

import jaxsweep

FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Digits(jaxsweep.Task):
    optimizer: str = "adam"
    lr: float = 1e-3
    fold: int = 0
    steps: int = 400
    validate_every: int = 20

    def transform(self):
        return getattr(optax, self.optimizer)(self.lr)

    def data(self, key, shared):
        held = len(shared[0]) // FOLDS
        images, labels = (jnp.roll(array, -self.fold * held, axis=0) for array in shared)
        return {"held": (images[:held], labels[:held]), "train": (images[held:], labels[held:])}

    def init(self, key, data):
        model = eqx.nn.MLP(64, 10, 32, 1, key=key)
        return model, self.transform().init(eqx.filter(model, eqx.is_array))

    def step(self, key, state, data):
        (model, moments), (images, labels) = state, data["train"]
        rows = jax.random.randint(key, (32,), 0, len(images))

        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(images[rows]), labels[rows]).mean()

        value, gradient = eqx.filter_value_and_grad(loss)(model)
        updates, moments = self.transform().update(gradient, moments)
        return (eqx.apply_updates(model, updates), moments), {"train_loss": value}

    def validate(self, key, state, data):
        images, labels = data["held"]
        return {"accuracy": (jax.vmap(state[0])(images).argmax(1) == labels).mean()}

    def evaluate(self, key, state, data):
        return self.validate(key, state, data) | {"params": state[0]}


images, labels = load_digits(return_X_y=True)
grid = {
    "optimizer": ["sgd", "adam"],
    "lr": [0.001, 0.01, 0.1, 1],
    "fold": range(FOLDS),
}
results = jaxsweep.sweep(
    Digits, grid, seeds=5, over="fold", goal={"accuracy": "max"}, data=(images / 16, labels), store="outputs/store"
)
print(results.compare("optimizer", "accuracy"))
print(results.report("outputs/optimizers"))
