"""Section S8: one encoder, trained on trajectories of one linear system."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep import nn, platforms
from jaxsweep.errors import require
from jaxsweep.nn import State
from jaxsweep.studies import checks
from jaxsweep.studies import linear_theory as theory
from jaxsweep.studies.linear_theory.systems import LinearSystem

Trajectories = Float[Array, "n time trajectories"]
COLLAPSED_BELOW = 0.01
# The fused form unrolls over the inputs, so it suits only a few of them.
_FUSED_INPUTS = 8
_BYTES_PER_UNIT = 16  # Of the cache, for one unit at one point: four arrays of floats are in use at a time.


@dataclasses.dataclass(frozen=True)
class Model:
    """A ReLU encoder of `depth` linear layers."""

    width: int = 64
    depth: int = 2

    def check(self) -> None:
        checks.positive("model", self, "width", "depth")

    @property
    def network(self) -> nn.MLP:
        return nn.MLP(self.width, self.depth, outputs=1)

    def encode(self, params: Any, x: Float[Array, "n *points"]) -> Float[Array, "*points"]:
        points = x.reshape(len(x), -1)
        if self.depth == 2 and len(x) <= _FUSED_INPUTS:
            return nn.shallow_relu(params, points).reshape(x.shape[1:])
        cache = platforms.current().cache_bytes
        tile = max(128, cache // (_BYTES_PER_UNIT * self.width)) if cache else points.shape[1]
        codes = nn.tiled_map(lambda rows: self.network.apply(params, rows), points.T, tile)
        return codes.reshape(x.shape[1:])


@dataclasses.dataclass(frozen=True)
class Training:
    """Full-batch Adam. The last `validation_steps` of each trajectory choose the epoch that is kept."""

    lr: float = 1e-3
    epochs: int = 2000
    trajectories: int = 5000
    length: int = 20
    validation_steps: int = 4
    first_alpha: float = 0.5
    test_points: int = 1000

    def check(self) -> None:
        checks.positive("train", self, "lr", "epochs", "trajectories", "test_points")
        require(
            2 <= self.validation_steps <= self.length - 2,
            f"train.validation_steps={self.validation_steps} must leave two of train.length={self.length} "
            "steps or more on each side.",
        )


def simulate(key: Array, process: theory.Process, length: int, count: int) -> Trajectories:
    """Trajectories that start from the stationary distribution."""
    draws = jax.random.normal(key, (length, len(process.A), count))
    with jax.default_matmul_precision("highest"):
        first = jnp.linalg.cholesky(process.covariance) @ draws[0]
        noise = jnp.linalg.cholesky(process.Q) @ draws[1:]
        _, rest = jax.lax.scan(lambda x, xi: (process.A @ x + xi,) * 2, first, noise)
    return jnp.concatenate([first[None], rest]).swapaxes(0, 1)


def causal_fidelity(process: theory.Process, gradients: Float[Array, "points n"]) -> tuple[Array, Array]:
    """S24, averaged over the points where the encoder has a gradient, and the number where it has none."""
    flat = (gradients == 0).all(axis=1)
    return jnp.mean(theory.fidelity(process, gradients), where=~flat), flat.sum()


@dataclasses.dataclass(frozen=True)
class LinearGaussian(jaxsweep.Task):
    """The paper does not say whether gradients pass through the target: they do under `paper`, and not under
    `stop_gradient`. `unit_variance` is the control: the centred risk over the variance, which no constant lowers.
    """

    system: LinearSystem = dataclasses.field(default_factory=theory.Triangular)
    objective: jaxsweep.Batched[Literal["paper", "stop_gradient", "unit_variance"]] = "paper"
    model: Model = dataclasses.field(default_factory=Model)
    train: Training = dataclasses.field(default_factory=Training)

    keep_best = "validation_loss"
    # Not defined for an encoder that is flat at every test point, nor `collapsed` for the control.
    optional = ("fidelity", "collapsed", "normalized_risk")

    @property
    def steps(self) -> int:
        return self.train.epochs

    def data(self, key: Array, shared: None) -> tuple[Trajectories, Trajectories]:
        x = simulate(key, self.system.process(), self.train.length, self.train.trajectories)
        return x[:, : -self.train.validation_steps], x[:, -self.train.validation_steps :]

    def init(self, key: Array, data: tuple[Trajectories, Trajectories]) -> State:
        params = {
            "encoder": self.model.network.init(key, data[0][:, 0, 0]),
            "alpha": jnp.asarray(self.train.first_alpha, float),
        }
        return State.create(optax.adam(self.train.lr), params)

    def loss(self, params: Any, x: Trajectories) -> Array:
        y = self.model.encode(params["encoder"], x)
        control = self.objective == "unit_variance"
        y = y - jnp.where(control, y.mean(), 0)
        target = jnp.where(self.objective == "stop_gradient", jax.lax.stop_gradient(y[1:]), y[1:])
        return jnp.mean((target - params["alpha"] * y[:-1]) ** 2) / jnp.where(control, jnp.mean(y**2), 1)

    def step(self, key: Array, state: State, data: tuple[Trajectories, Trajectories]) -> tuple[State, dict[str, Array]]:
        loss, gradient = jax.value_and_grad(self.loss)(state.params, data[0])
        state = state.updated(optax.adam(self.train.lr), gradient)
        return state, {"loss": loss, "validation_loss": self.loss(state.params, data[1])}

    def evaluate(self, key: Array, state: State, data: tuple[Trajectories, Trajectories]) -> dict[str, Any]:
        process, encoder = self.system.process(), state.params["encoder"]
        points = simulate(key, process, 1, self.train.test_points)[:, 0].T
        with jax.default_matmul_precision("highest"):
            gradients = jax.grad(lambda x: jnp.asarray(self.model.network.apply(encoder, x)).sum())(points)
            variance = jnp.var(self.model.encode(encoder, data[1]))
            risk = self.loss(state.params, data[1])
            linear = theory.optimal_encoder(process).encoder
            linear_variance = linear @ process.covariance @ linear
        fidelity, flat_points = causal_fidelity(process, gradients)
        slowest, slowest_risk = theory.slowest_encoder(process)
        linear_risk, control = theory.latent_risk(process, linear), self.objective == "unit_variance"
        return {
            "params": state.params,
            "fidelity": fidelity,
            "flat_points": flat_points,
            "risk": risk,
            "variance": variance,
            "variance_ratio": variance / linear_variance,
            "normalized_risk": jnp.where(control, risk, risk / variance),
            "collapsed": jnp.where(control, jnp.nan, variance < COLLAPSED_BELOW * linear_variance),
            "linear_risk": linear_risk,
            "nz_risk": theory.nz_risk(process),
            "optimal_risk": jnp.where(control, slowest_risk, linear_risk),
            "slowest_fidelity": theory.fidelity(process, slowest),
            "optimal_fidelity": theory.fidelity(process, jnp.where(control, slowest, linear)),
        }
