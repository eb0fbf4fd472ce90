"""Training a world model on transitions, as Appendix D does. The tasks add where they come from."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep import nn, platforms
from jaxsweep.errors import require
from jaxsweep.nn import State
from jaxsweep.studies import checks
from jaxsweep.studies.world_models import losses
from jaxsweep.studies.world_models.model import WorldModel


class Transitions(NamedTuple):
    x: Float[Array, "n observed"]
    a: Float[Array, "n m"]
    next_x: Float[Array, "n observed"]


@dataclasses.dataclass(frozen=True)
class Model:
    """The encoder and the predictor each have `depth` linear layers."""

    width: int = 512
    depth: int = 8

    def check(self) -> None:
        checks.positive("model", self, "width", "depth")


@dataclasses.dataclass(frozen=True)
class Training:
    """AdamW with clipping, a warm-up and a cosine decay.

    Attributes:
        warmup: The share of the steps that warms up.
        precision: The type of the hidden layers' products in training; `auto` is bfloat16 on an accelerator.
            Weights, losses and metrics are always float32.
    """

    lr: float = 1e-3
    steps: int = 5000
    batch: int = 1024
    warmup: jaxsweep.Static[float] = 0.1
    weight_decay: float = 1e-5
    clip: float = 1.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    def check(self) -> None:
        checks.positive("train", self, "lr", "steps", "batch", "clip")
        checks.not_negative("train", self, "warmup", "weight_decay")
        require(self.warmup < 1, f"train.warmup={self.warmup} is a share, and must be under 1.")

    @property
    def products(self) -> Any:
        name = platforms.current().fast_products if self.precision == "auto" else self.precision
        return jnp.bfloat16 if name == "bfloat16" else None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        schedule = nn.warmup_cosine(self.lr, round(self.warmup * self.steps), self.steps)
        adamw = optax.adamw(schedule, weight_decay=self.weight_decay)
        return optax.chain(optax.clip_by_global_norm(self.clip), adamw)


@dataclasses.dataclass(frozen=True)
class Loss:
    """The weights of the two regularisers. `gauss` looks along `slices` fresh directions at each step."""

    white: float = 1.0
    gauss: jaxsweep.Weight = 0.0
    slices: int = 256

    def check(self) -> None:
        checks.not_negative("loss", self, "white", "gauss")
        checks.positive("loss", self, "slices")


@dataclasses.dataclass(frozen=True)
class Learner(jaxsweep.Task):
    model: Model = dataclasses.field(default_factory=Model)
    train: Training = dataclasses.field(default_factory=Training)
    loss: Loss = dataclasses.field(default_factory=Loss)

    @property
    def steps(self) -> int:
        return self.train.steps

    def first_state(self, key: Array, data: Transitions, latent: int) -> State:
        sizes = (data.x.shape[1], data.a.shape[1], latent, self.model.width, self.model.depth)
        params = WorldModel.create(key, *sizes).params
        return State.create(self.train.optimizer, params)

    def objective(self, params: Any, key: Array, batch: Transitions) -> tuple[Array, dict[str, Array]]:
        model = WorldModel(params, self.train.products)
        both = model.encode(jnp.concatenate([batch.x, batch.next_x]))
        y, next_y = jnp.split(both, 2)
        terms = {"prediction": losses.prediction(model.predict(y, batch.a), next_y)}
        terms["whitening"] = losses.whitening(both)
        total = terms["prediction"] + self.loss.white * terms["whitening"]
        if not jaxsweep.is_zero(self.loss.gauss):
            directions = jax.random.normal(key, (self.loss.slices, y.shape[1]))
            directions /= jnp.linalg.norm(directions, axis=1, keepdims=True)
            terms["gaussianity"] = losses.gaussianity(both, directions)
            total += self.loss.gauss * terms["gaussianity"]
        return total, terms

    def update(self, key: Array, state: State, data: Transitions) -> tuple[State, dict[str, Array]]:
        rows_key, slices_key = jax.random.split(key)
        rows = jax.random.randint(rows_key, (self.train.batch,), 0, len(data.x))
        batch = Transitions(*(part[rows] for part in data))
        # This keeps float32 products from running as TF32, and leaves bfloat16 ones as they are.
        with jax.default_matmul_precision("highest"):
            gradient, terms = jax.grad(self.objective, has_aux=True)(state.params, slices_key, batch)
        return state.updated(self.train.optimizer, gradient), terms
