"""Section S4: one GRU, trained under one condition."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep import nn
from jaxsweep.errors import require
from jaxsweep.nn import State
from jaxsweep.studies import checks
from jaxsweep.studies.duffing_gru.system import Duffing, Trajectories

# A window's states, and then the one to predict.
Windows = Float[Array, "window+1 2 batch"]
_BOTH, _SYSTEM = (1.0, 1.0), (1.0, 0.0)


@dataclasses.dataclass(frozen=True)
class Model:
    width: int = 32
    window: int = 20

    def check(self) -> None:
        checks.positive("model", self, "width", "window")


@dataclasses.dataclass(frozen=True)
class Training:
    """Adam on shuffled windows. The last `validation_trajectories` are held out, and the last epoch is kept."""

    lr: float = 1e-3
    epochs: int = 60
    batch: int = 64
    trajectories: int = 40
    validation_trajectories: int = 8
    test_trajectories: int = 200
    length: int = 80

    def check(self) -> None:
        checks.positive("train", self, "lr", "epochs", "batch", "validation_trajectories")
        require(self.test_trajectories > 2, "train.test_trajectories must be at least 3, to give a correlation.")
        require(
            self.trajectories > self.validation_trajectories,
            f"train.trajectories={self.trajectories} leaves none to train on beside "
            f"train.validation_trajectories={self.validation_trajectories}.",
        )


def largest_correlation(hidden: Float[Array, "units n"], signal: Float[Array, " n"]) -> Array:
    """maxⱼ |r(hⱼ, signal)|, over the units that vary."""
    hidden, signal = hidden - hidden.mean(1, keepdims=True), signal - signal.mean()
    return jnp.nanmax(jnp.abs((hidden * signal).sum(1)) / jnp.linalg.norm(hidden, axis=1) / jnp.linalg.norm(signal))


@dataclasses.dataclass(frozen=True)
class DuffingGRU(jaxsweep.Task):
    """`unconstrained` predicts (s, e), `grounded` only s, and `boundary` also sees only s."""

    system: Duffing = dataclasses.field(default_factory=Duffing)
    condition: jaxsweep.Batched[Literal["unconstrained", "grounded", "boundary"]] = "unconstrained"
    model: Model = dataclasses.field(default_factory=Model)
    train: Training = dataclasses.field(default_factory=Training)

    def check(self) -> None:
        require(
            self.model.window < self.train.length,
            f"model.window={self.model.window} must be shorter than train.length={self.train.length}.",
        )

    @property
    def steps(self) -> int:
        return self.train.epochs

    @property
    def network(self) -> nn.GRU:
        return nn.GRU(self.model.width, outputs=2)

    def _own(self, key: Array) -> Array:
        """The paper's tests take its tasks as independent: each cell draws anew, and its conditions are paired."""
        return jaxsweep.fold_in(key, self.system.alpha_e, self.system.gamma)

    def _scored(self, errors: Float[Array, "2"]) -> Array:
        """The mean over the coordinates that this condition predicts."""
        weights = jnp.where(self.condition == "unconstrained", jnp.array(_BOTH), jnp.array(_SYSTEM))
        return (weights * errors).sum() / weights.sum()

    def _predict(self, params: Any, states: Float[Array, "window 2 batch"]) -> Any:
        seen = jnp.where(self.condition == "boundary", jnp.array(_SYSTEM), jnp.array(_BOTH))
        return self.network.apply(params, states * seen[:, None])

    def _squared_errors(self, params: Any, windows: Windows) -> Float[Array, "2 batch"]:
        return (self._predict(params, windows[:-1])[0] - windows[-1]) ** 2

    def _windows(self, x: Trajectories) -> Windows:
        starts = len(x) - self.model.window
        index = jnp.arange(self.model.window + 1)[:, None] + jnp.arange(starts)
        return x[index].swapaxes(1, 2).reshape(self.model.window + 1, 2, -1)

    def data(self, key: Array, shared: None) -> tuple[Trajectories, Trajectories]:
        x = self.system.simulate(self._own(key), self.train.length, self.train.trajectories)
        return x[..., : -self.train.validation_trajectories], x[..., -self.train.validation_trajectories :]

    def init(self, key: Array, data: tuple[Trajectories, Trajectories]) -> State:
        params = self.network.init(self._own(key), data[0][:1])
        return State.create(optax.adam(self.train.lr), params)

    def step(self, key: Array, state: State, data: tuple[Trajectories, Trajectories]) -> tuple[State, dict[str, Array]]:
        """One epoch. A last batch that is short is padded with windows of no weight."""
        windows = self._windows(data[0])
        count, size = windows.shape[-1], min(self.train.batch, windows.shape[-1])
        order = jnp.pad(jax.random.permutation(self._own(key), count), (0, -count % size), constant_values=-1)

        def loss(params: Any, batch: Array) -> Array:
            return self._scored(self._squared_errors(params, windows[..., batch]).mean(1, where=batch[None] >= 0))

        def update(state: State, batch: Array) -> tuple[State, Array]:
            value, gradient = jax.value_and_grad(loss)(state.params, batch)
            return state.updated(optax.adam(self.train.lr), gradient), value

        state, losses = jax.lax.scan(update, state, order.reshape(-1, size))
        return state, {"loss": losses.mean()}

    def _mean_errors(self, params: Any, x: Trajectories) -> Float[Array, "2"]:
        def at(start: Array) -> Array:
            return self._squared_errors(params, jax.lax.dynamic_slice_in_dim(x, start, self.model.window + 1)).mean(1)

        return jax.lax.map(at, jnp.arange(len(x) - self.model.window)).mean(0)

    def evaluate(self, key: Array, state: State, data: tuple[Trajectories, Trajectories]) -> dict[str, Any]:
        systems = (self.system, self.system.shifted())
        tests = [
            system.simulate(own, self.train.length, self.train.test_trajectories)
            for system, own in zip(systems, jax.random.split(self._own(key)), strict=True)
        ]
        with jax.default_matmul_precision("highest"):
            errors, shifted_errors = jax.lax.map(lambda x: self._mean_errors(state.params, x), jnp.stack(tests))
            validation = self._mean_errors(state.params, data[1])
            _, hidden = self._predict(state.params, tests[0][-self.model.window :])
        with_s, with_e = (largest_correlation(hidden, signal) for signal in tests[0][-1])
        floor, shifted_floor = (self._scored(system.noise_scale() ** 2) for system in systems)
        return {
            "params": state.params,
            "correlation_s": with_s,
            "correlation_e": with_e,
            "dominance_ratio": with_e / with_s,
            "validation_mse": self._scored(validation),
            "test_mse": self._scored(errors),
            "ood_inflation": self._scored(shifted_errors) / self._scored(errors),
            "ood_inflation_s": shifted_errors[0] / errors[0],
            "ood_floor": shifted_floor / floor,
        }
