"""A multilayer perceptron."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def symmetric_uniform(bound: float) -> Callable[..., Array]:
    return lambda key, shape, dtype=float: jax.random.uniform(key, shape, dtype, -bound, bound)


class MLP(nn.Module):
    """`depth` linear layers, of which all but the last are `width` wide and followed by `activation`.

    Attributes:
        scheme: `torch` draws weights and biases from ±1/√fan_in, as PyTorch does; `he` is He-normal.
        products: The type in which the square layers multiply. Weights and outputs keep their own.
    """

    width: int
    depth: int
    outputs: int
    activation: Callable[[Array], Array] = nn.relu
    scheme: Literal["torch", "he"] = "torch"
    products: Any = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        narrow = self.products if self.depth > 2 else None  # With two layers, none is square.
        for layer in range(self.depth):
            last = layer == self.depth - 1
            kernel = bias = symmetric_uniform(x.shape[-1] ** -0.5)
            if self.scheme == "he":
                kernel, bias = (
                    nn.initializers.variance_scaling(2.0, "fan_in", "normal"),
                    nn.initializers.zeros,
                )
            dense = nn.Dense(
                self.outputs if last else self.width,
                dtype=None if last or layer == 0 else self.products,
                param_dtype=jnp.result_type(float),
                kernel_init=kernel,
                bias_init=bias,
            )
            x = dense(x)
            if not last:  # The next product would narrow it anyway, and a narrow activation is half the traffic.
                x = self.activation(x.astype(narrow or x.dtype))
        return x
