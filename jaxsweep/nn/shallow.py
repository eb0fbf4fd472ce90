"""A network with one hidden ReLU layer and one output, on many points, that never stores an activation."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep import platforms

_UNITS, _TILE = 8, 1024


def shallow_relu(params: Any, x: Float[Array, "inputs points"]) -> Float[Array, " points"]:
    """`MLP(width, depth=2, outputs=1).apply(params, x.T)[:, 0]`. The points get no gradient."""
    hidden, output = params["params"]["Dense_0"], params["params"]["Dense_1"]
    weights = jnp.concatenate([hidden["kernel"], hidden["bias"][None]])
    return _network(weights, output["kernel"][:, 0], jax.lax.stop_gradient(x)) + output["bias"][0]


def _affine(weights: Array, x: Array) -> Array:
    """Σᵢ wᵢxᵢ + b as elementwise work, which fuses with what follows where a product would not."""
    total = weights[-1]
    for weight, coordinate in zip(weights[:-1], x, strict=True):
        total = total + weight * coordinate
    return total


@jax.custom_vjp
def _network(weights: Float[Array, "inputs+1 units"], heads: Float[Array, " units"], x: Array) -> Array:
    # relu(z) = (z + |z|) / 2. The linear halves sum to one unit, and |z| is cheaper than a NaN-safe maximum.
    units = jnp.concatenate([weights, heads[None] / 2]).T
    size = min(_UNITS if platforms.current().cache_bytes else 8 * _UNITS, len(units))
    groups = jnp.pad(units, ((0, -len(units) % size), (0, 0))).reshape(-1, size, units.shape[1])

    def add(total: Array, group: Array) -> tuple[Array, None]:
        for unit in group:
            total = total + unit[-1] * jnp.abs(_affine(unit[:-1], x))
        return total, None

    # The loop also keeps XLA from fusing this pass into each of its consumers, and so repeating it.
    return jax.lax.scan(add, _affine((weights * heads).sum(1) / 2, x), groups)[0]


def _forward(weights: Array, heads: Array, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    return _network(weights, heads, x), (weights, heads, x)


def _backward(saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, Array, None]:
    """Each unit's gradients all follow from Σ g·xᵢ and Σ g over the points where it is active."""
    weights, heads, x = saved

    def masked_sums(x: Array, g: Array) -> Array:
        active = _affine(weights, x[..., None]) > 0
        moments = jnp.concatenate([g * x, g[None]])
        if platforms.current().cache_bytes:
            return moments @ active.astype(g.dtype)
        return jnp.stack([jnp.where(active, moment[:, None], 0).sum(0) for moment in moments])

    if platforms.current().cache_bytes:
        padding = -x.shape[1] % _TILE
        tiles = jnp.pad(x, ((0, 0), (0, padding))).reshape(len(x), -1, _TILE).swapaxes(0, 1)
        parts = (tiles, jnp.pad(cotangent, (0, padding)).reshape(-1, _TILE))
        sums = jax.lax.scan(lambda total, part: (total + masked_sums(*part), None), jnp.zeros_like(weights), parts)[0]
    else:
        sums = masked_sums(x, cotangent)
    return sums * heads, (sums * weights).sum(0), None


_network.defvjp(_forward, _backward)
