"""Training a world model on transitions, as Appendix D does. The tasks add where they come from."""

import dataclasses
import itertools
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
from jaxsweep.studies.world_models.model import Architecture, TrainingPass, WorldModel, with_kept
from jaxsweep.studies.world_models.networks import MLP, Network
from jaxsweep.studies.world_models.objectives import Codes, Loss

_INVERSE_DEPTH = 3


class Transitions(NamedTuple):
    """`later` has the action and the next observation of each step after the first."""

    x: Float[Array, "n *observed"]
    a: Float[Array, "n m"]
    next_x: Float[Array, "n *observed"]
    later: tuple[tuple[Array, Array], ...] = ()


@dataclasses.dataclass(frozen=True)
class Model:
    """`encoder` and `predictor` make Flax modules from `width`, `depth` and `outputs`. An MLP has `depth` layers."""

    width: int = 512
    depth: int = 8
    encoder: Network = MLP
    predictor: Network = MLP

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
class Learner(jaxsweep.Task):
    """`latent` is the width of the code. By default it is that of the state."""

    model: Model = dataclasses.field(default_factory=Model)
    train: Training = dataclasses.field(default_factory=Training)
    loss: Loss = dataclasses.field(default_factory=Loss)
    latent: int | None = dataclasses.field(default=None, kw_only=True)

    def check(self) -> None:
        require(self.latent is None or self.latent > 0, f"latent={self.latent} must be at least 1.")

    @property
    def steps(self) -> int:
        return self.train.steps

    def architecture(self, data: Transitions, dimensions: int) -> Architecture:
        sizes = {"width": self.model.width, "depth": self.model.depth, "outputs": self.latent or dimensions}
        return Architecture(
            self.model.encoder(**sizes), self.model.predictor(**sizes), data.x.shape[1:], data.a.shape[1]
        )

    def first_state(self, key: Array, parts: Architecture) -> State:
        params = parts.init(key)
        if not jaxsweep.is_zero(self.loss.ema):
            params["average"] = params["encoder"]
        if not jaxsweep.is_zero(self.loss.inverse):
            code = WorldModel(params, architecture=parts).encode(jnp.zeros((1, *parts.observed)))
            params["inverse"] = self._inverse(parts).init(jax.random.fold_in(key, 2), jnp.tile(code, 2))
        return State.create(self.train.optimizer, params)

    def _inverse(self, parts: Architecture) -> MLP:
        return MLP(self.model.width, _INVERSE_DEPTH, parts.actions)

    def objective(self, params: Any, key: Array, batch: Transitions, parts: Architecture) -> tuple[Array, Any]:
        """The loss, with its terms and the networks' new statistics."""
        training = TrainingPass(jax.random.fold_in(key, 1))
        model = WorldModel(params, self.train.products, parts, training)
        actions, observations = zip((batch.a, batch.next_x), *batch.later, strict=True)
        seen = model.encode(jnp.concatenate([batch.x, *observations]))
        first, *later = jnp.split(seen, 1 + len(actions))
        target = jnp.stack(later)
        if "average" in params:
            apart = TrainingPass(jax.random.fold_in(key, 2))
            average = dataclasses.replace(model, params={"encoder": params["average"]}, training=apart)
            target = jax.lax.stop_gradient(average.encode(jnp.stack(observations)))
        rollout = list(itertools.accumulate(actions, model.predict, initial=first))
        total, terms = self.loss.objective(Codes(jnp.stack(rollout[1:]), target, seen, key), self.loss)
        if "inverse" in params:
            guess = self._inverse(parts).apply(params["inverse"], jnp.concatenate([first, later[0]], axis=1))
            terms = terms | {"inverse": jnp.mean((jnp.asarray(guess) - batch.a) ** 2)}
            total += self.loss.inverse * terms["inverse"]
        return total, (terms, training.kept)

    def update(
        self, key: Array, state: State, data: Transitions, parts: Architecture
    ) -> tuple[State, dict[str, Array]]:
        rows_key, slices_key = jax.random.split(key)
        rows = jax.random.randint(rows_key, (self.train.batch,), 0, len(data.x))
        batch = jax.tree.map(lambda part: part[rows], data)
        # This keeps float32 products from running as TF32, and leaves bfloat16 ones as they are.
        with jax.default_matmul_precision("highest"):
            gradient, (terms, kept) = jax.grad(self.objective, has_aux=True)(state.params, slices_key, batch, parts)
        updated = state.updated(self.train.optimizer, gradient)
        updated = updated._replace(params=with_kept(updated.params, kept))
        if "average" in state.params:
            average = optax.incremental_update(updated.params["encoder"], state.params["average"], 1 - self.loss.ema)
            updated = updated._replace(params=updated.params | {"average": average})
        return updated, terms
