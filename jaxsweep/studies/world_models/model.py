"""An encoder and an action-conditioned predictor."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep import nn
from jaxsweep.studies.world_models import planning
from jaxsweep.studies.world_models.world import Actions, States

# Computing the sigmoid again in the backward pass is faster than storing it.
_SILU = jax.checkpoint(jax.nn.silu)


def _network(width: int, depth: int, outputs: int, products: Any = None) -> nn.MLP:
    # With PyTorch's default initialisation, eight SiLU layers start as nearly a constant.
    return nn.MLP(width, depth, outputs, _SILU, "he", products)


@dataclasses.dataclass(frozen=True)
class WorldModel:
    """A model from its parameters, such as `results.arrays(row)["params"]`."""

    params: Any
    products: Any = None

    @classmethod
    def create(cls, key: Array, observed: int, actions: int, latent: int, width: int, depth: int) -> "WorldModel":
        network, keys = _network(width, depth, latent), jax.random.split(key)
        encoder = network.init(keys[0], jnp.zeros(observed))
        return cls({"encoder": encoder, "predictor": network.init(keys[1], jnp.zeros(latent + actions))})

    def _sizes(self, part: str) -> list[tuple[int, int]]:
        layers = self.params[part]["params"]
        return [layers[f"Dense_{index}"]["kernel"].shape for index in range(len(layers))]

    def _apply(self, part: str, x: Array) -> Array:
        sizes = self._sizes(part)
        return jnp.asarray(_network(sizes[0][1], len(sizes), sizes[-1][1], self.products).apply(self.params[part], x))

    def encode(self, x: Float[Array, "*n observed"]) -> States:
        return self._apply("encoder", jnp.asarray(x, float))

    def predict(self, y: States, a: Actions) -> States:
        return self._apply("predictor", jnp.concatenate([jnp.asarray(y, float), jnp.asarray(a, float)], axis=-1))

    def plan(self, x: Any, goal: Any, candidates: Any = None, horizon: int = planning.HORIZON) -> Actions:
        """The candidate action that, held for `horizon` steps from observation `x`, ends nearest to `goal`."""
        sizes = self._sizes("predictor")
        bank = planning.candidates(sizes[0][0] - sizes[-1][1]) if candidates is None else candidates
        ends = planning.endpoints(self.predict, self.encode(x), bank, horizon)
        return jnp.asarray(bank)[planning.nearest(ends, self.encode(goal))]
