"""Full-batch losses whose activations never leave the cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def tiled_map(function: Callable[[Any], Any], points: Any, tile: int = 512) -> Any:
    """`function(points)`, computed and differentiated `tile` rows at a time.

    `function` must treat each row of `points`, a pytree of arrays, by itself. It may close over parameters,
    and any loss may be made of its outputs, including one that divides by their variance. The backward
    pass computes each tile's activations again, which on a CPU is faster than fetching them from memory.

    >>> tiled_map(lambda x: 2 * x, jnp.arange(5), tile=2).tolist()
    [0, 2, 4, 6, 8]
    """
    count = len(jax.tree.leaves(points)[0])
    tiles = -(-count // tile)
    if tiles <= 1:
        return function(points)

    def split(leaf: jax.Array) -> jax.Array:
        # Padding repeats a real row, so that it cannot bring a NaN into the gradient.
        padding = [(0, tiles * tile - count)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, "edge").reshape(tiles, tile, *leaf.shape[1:])

    outputs = jax.lax.map(jax.checkpoint(function, prevent_cse=False), jax.tree.map(split, points))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], outputs)
