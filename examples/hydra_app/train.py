"""An ordinary Hydra application, which knows nothing of jaxsweep. Its data are scikit-learn's UCI digits."""

import logging

import flax.linen as nn
import hydra
import jax
import optax
from flax.training.train_state import TrainState
from omegaconf import DictConfig, OmegaConf
from sklearn.datasets import load_digits

log = logging.getLogger(__name__)


@jax.jit
def train_step(state, images, labels):
    def loss(params):
        return optax.softmax_cross_entropy_with_integer_labels(state.apply_fn(params, images), labels).mean()

    value, gradient = jax.value_and_grad(loss)(state.params)
    return state.apply_gradients(grads=gradient), value


@hydra.main("conf", "config", version_base="1.3")
def main(config: DictConfig) -> dict[str, float]:
    print(OmegaConf.to_yaml(config))
    images, labels = load_digits(return_X_y=True)
    images, labels = jax.numpy.asarray(images / 16), jax.numpy.asarray(labels)
    model = nn.Sequential([nn.Dense(config.width), nn.relu, nn.Dense(10)])
    key = jax.random.key(config.seed)
    optimizer = hydra.utils.instantiate(config.optimizer)
    state = TrainState.create(apply_fn=model.apply, params=model.init(key, images[:1]), tx=optimizer)

    for epoch in range(config.epochs):
        order = jax.random.permutation(jax.random.fold_in(key, epoch), 1400)
        for start in range(0, 1400, config.batch):
            rows = order[start : start + config.batch]
            state, loss = train_step(state, images[rows], labels[rows])
        log.info(f"Epoch {epoch}: loss {loss:.3f}")

    error = (model.apply(state.params, images[1400:]).argmax(1) != labels[1400:]).mean()
    return {"error": float(error), "loss": float(loss)}


if __name__ == "__main__":
    main()
