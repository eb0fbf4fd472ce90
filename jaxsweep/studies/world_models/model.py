"""An encoder and an action-conditioned predictor."""

import dataclasses
from typing import Any, NamedTuple

import flax.errors
import flax.linen
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep.errors import ConfigError, require
from jaxsweep.studies.world_models import planning
from jaxsweep.studies.world_models.networks import MLP, switched, with_products
from jaxsweep.studies.world_models.world import Actions, States

_OWN = "own"  # Holds the variables of any other network, whose shapes could pass for those of an MLP.


class Architecture(NamedTuple):
    """The two networks, the shape of one observation, and the number of actions."""

    encoder: flax.linen.Module
    predictor: flax.linen.Module
    observed: tuple[int, ...]
    actions: int

    @classmethod
    def of_mlps(cls, params: Any) -> "Architecture":
        """That of the default networks on vectors, from their parameters."""

        def read(part: str) -> tuple[MLP, int]:
            require(_OWN not in params[part], f"This {part} is not the default MLP. Use `task.world_model(params)`.")
            layers = params[part]["params"]
            (inputs, width), (_, outputs) = (layers[f"Dense_{i}"]["kernel"].shape for i in (0, len(layers) - 1))
            return MLP(width, len(layers), outputs), inputs

        (encoder, observed), (predictor, inputs) = read("encoder"), read("predictor")
        return cls(encoder, predictor, (observed,), inputs - encoder.outputs)

    def init(self, key: Array) -> dict[str, Any]:
        keys = jax.random.split(key)
        code, encoder = _first(self.encoder, keys[0], jnp.zeros((1, *self.observed)))
        _, predictor = _first(self.predictor, keys[1], jnp.zeros((1, code.shape[1] + self.actions)))
        return {"encoder": encoder, "predictor": predictor}


def _first(network: flax.linen.Module, key: Array, x: Array) -> tuple[Array, Any]:
    """A network's answer and its first variables."""
    network, arguments = switched(network, is_training=False)
    y, variables = network.init_with_output(key, x, **arguments)
    if type(network) is MLP and network.activation is MLP.activation:
        return y, variables
    try:
        jax.eval_shape(lambda: network.apply(variables, x, **arguments))
    except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError) as error:
        raise ConfigError(
            f"{type(network).__name__} draws random numbers or changes its variables even after training. Give its "
            "call an argument `train`, and do so only if that is true."
        ) from error
    return y, {_OWN: variables}


@dataclasses.dataclass
class TrainingPass:
    """One step's calls of the networks. Each gets a fresh key, and goes on from the statistics that the last one left.

    Attributes:
        kept: For each network that was called, its collections other than parameters, such as `batch_stats`.
    """

    key: Array
    kept: dict[str, Any] = dataclasses.field(default_factory=dict)

    def apply(self, part: str, network: flax.linen.Module, variables: Any, x: Array) -> Any:
        network, arguments = switched(network, is_training=True)
        stored = {name: values for name, values in variables.items() if name != "params"}
        kept = jax.lax.stop_gradient(self.kept.get(part, stored))
        self.key, key = jax.random.split(self.key)
        y, self.kept[part] = network.apply(variables | kept, x, **arguments, rngs=key, mutable=list(kept))
        return y


def with_kept(params: Any, kept: dict[str, Any]) -> Any:
    """The parameters with what a `TrainingPass` left."""
    return params | {part: {_OWN: params[part][_OWN] | collections} for part, collections in kept.items()}


@dataclasses.dataclass(frozen=True)
class WorldModel:
    """A model from its parameters, such as `results.arrays(row)["params"]`.

    For other networks than MLPs on vectors, get it from the task's `world_model`.
    """

    params: Any
    products: Any = None
    architecture: Architecture | None = None
    training: TrainingPass | None = None

    @property
    def _parts(self) -> Architecture:
        return self.architecture or Architecture.of_mlps(self.params)

    def _apply(self, part: str, x: Array, axes: int) -> Array:
        """Applies a network to the last `axes` axes."""
        batch, shape = x.shape[: x.ndim - axes], x.shape[x.ndim - axes :]
        variables = self.params[part].get(_OWN, self.params[part])
        network = with_products(getattr(self._parts, part), self.products)
        if self.training and _OWN in self.params[part]:
            y = self.training.apply(part, network, variables, x.reshape(-1, *shape))
        else:
            network, arguments = switched(network, is_training=False)
            y = network.apply(variables, x.reshape(-1, *shape), **arguments)
        return jnp.asarray(y).reshape(*batch, -1)

    def encode(self, x: Float[Array, "..."]) -> States:
        return self._apply("encoder", jnp.asarray(x, float), len(self._parts.observed))

    def predict(self, y: States, a: Actions) -> States:
        return self._apply("predictor", jnp.concatenate([jnp.asarray(y, float), jnp.asarray(a, float)], axis=-1), 1)

    def plan(self, x: Any, goal: Any, candidates: Any = None, horizon: int = planning.HORIZON) -> Actions:
        """The candidate action that, held for `horizon` steps from observation `x`, ends nearest to `goal`."""
        bank = planning.candidates(self._parts.actions) if candidates is None else candidates
        ends = planning.endpoints(self.predict, self.encode(x), bank, horizon)
        return jnp.asarray(bank)[planning.nearest(ends, self.encode(goal))]
