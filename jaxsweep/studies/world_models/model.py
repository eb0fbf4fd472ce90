"""An encoder and an action-conditioned predictor."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep.errors import require
from jaxsweep.studies.world_models import planning
from jaxsweep.studies.world_models.networks import MLP, with_products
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
        code, encoder = self.encoder.init_with_output(keys[0], jnp.zeros((1, *self.observed)))
        inputs = jnp.zeros((1, code.shape[1] + self.actions))
        predictor = self.predictor.init(keys[1], inputs)
        return {"encoder": _marked(self.encoder, encoder), "predictor": _marked(self.predictor, predictor)}


def _marked(network: flax.linen.Module, variables: Any) -> Any:
    state = ", ".join(name for name in variables if name != "params")
    require(not state, f"{type(network).__name__} keeps {state}. A world model's networks may have only parameters.")
    is_default = type(network) is MLP and network.activation is MLP.activation
    return variables if is_default else {_OWN: variables}


@dataclasses.dataclass(frozen=True)
class WorldModel:
    """A model from its parameters, such as `results.arrays(row)["params"]`.

    For other networks than MLPs on vectors, get it from the task's `world_model`.
    """

    params: Any
    products: Any = None
    architecture: Architecture | None = None

    @property
    def _parts(self) -> Architecture:
        return self.architecture or Architecture.of_mlps(self.params)

    def _apply(self, part: str, x: Array, axes: int) -> Array:
        """Applies a network to the last `axes` axes."""
        batch, shape = x.shape[: x.ndim - axes], x.shape[x.ndim - axes :]
        variables = self.params[part].get(_OWN, self.params[part])
        network = with_products(getattr(self._parts, part), self.products)
        return jnp.asarray(network.apply(variables, x.reshape(-1, *shape))).reshape(*batch, -1)

    def encode(self, x: Float[Array, "..."]) -> States:
        return self._apply("encoder", jnp.asarray(x, float), len(self._parts.observed))

    def predict(self, y: States, a: Actions) -> States:
        return self._apply("predictor", jnp.concatenate([jnp.asarray(y, float), jnp.asarray(a, float)], axis=-1), 1)

    def plan(self, x: Any, goal: Any, candidates: Any = None, horizon: int = planning.HORIZON) -> Actions:
        """The candidate action that, held for `horizon` steps from observation `x`, ends nearest to `goal`."""
        bank = planning.candidates(self._parts.actions) if candidates is None else candidates
        ends = planning.endpoints(self.predict, self.encode(x), bank, horizon)
        return jnp.asarray(bank)[planning.nearest(ends, self.encode(goal))]
