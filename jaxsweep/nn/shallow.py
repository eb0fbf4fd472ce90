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
    linear = _affine((weights * heads).sum(1) / 2, x)
    if not platforms.current().cache_bytes:  # XLA computes a sum once, and would repeat a chain in each of its readers.
        return linear + (heads[:, None] / 2 * jnp.abs(_affine(weights[..., None], x))).sum(0)
    units, size = jnp.concatenate([weights, heads[None] / 2]).T, min(_UNITS, len(heads))
    groups = jnp.pad(units, ((0, -len(units) % size), (0, 0))).reshape(-1, size, units.shape[1])

    def add(total: Array, group: Array) -> tuple[Array, None]:
        for unit in group:
            total = total + unit[-1] * jnp.abs(_affine(unit[:-1], x))
        return total, None

    # The loop also keeps XLA from fusing this pass into each of its consumers, and so repeating it.
    return jax.lax.scan(add, linear, groups)[0]


def _forward(weights: Array, heads: Array, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    return _network(weights, heads, x), (weights, heads, x)


def _backward(saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, Array, None]:
    """Each unit's gradients all follow from Σ g·xᵢ and Σ g over the points where it is active."""
    weights, heads, x = saved
    sums = (_sums_by_tiles if platforms.current().cache_bytes else _sums_without_a_mask)(weights, x, cotangent)
    return sums * heads, (sums * weights).sum(0), None


def _sums_by_tiles(weights: Array, x: Array, g: Array) -> Float[Array, "inputs+1 units"]:
    """Each tile's mask stays in the cache."""

    def add(total: Array, tile: tuple[Array, Array]) -> tuple[Array, None]:
        x, g = tile
        active = _affine(weights, x[..., None]) > 0
        return total + jnp.concatenate([g * x, g[None]]) @ active.astype(g.dtype), None

    padding = -x.shape[1] % _TILE
    tiles = jnp.pad(x, ((0, 0), (0, padding))).reshape(len(x), -1, _TILE).swapaxes(0, 1)
    return jax.lax.scan(add, jnp.zeros_like(weights), (tiles, jnp.pad(g, (0, padding)).reshape(-1, _TILE)))[0]


def _sums_without_a_mask(weights: Array, x: Array, g: Array) -> Float[Array, "inputs+1 units"]:
    """XLA writes a mask to memory if several sums read it, so each sum makes its own. A complex sum does for two."""
    moments, sums = [*(g * coordinate for coordinate in x), g], []
    for place in range(0, len(moments), 2):
        pair = moments[place : place + 2]
        # A power of two changes no sign, and keeps XLA from noticing that these and the forward pass are the same.
        active = _affine(2 ** (place + 1) * weights[..., None], x) > 0
        total = jnp.where(active, jax.lax.complex(*pair) if len(pair) == 2 else pair[0], 0).sum(1)
        sums += [total.real, total.imag][: len(pair)]
    return jnp.stack(sums)


_network.defvjp(_forward, _backward)
