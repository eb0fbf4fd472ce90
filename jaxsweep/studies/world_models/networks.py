"""The supplied networks. Any Flax module can stand in, if it is made from `width`, `depth` and `outputs`."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import flax.linen
import jax
from jaxtyping import Array, Float

from jaxsweep import nn
from jaxsweep.errors import require

Network = Callable[..., flax.linen.Module]
_CHANNELS = (8, 16)
# The usual names of a module's switch, and the value of each in training.
_SWITCHES = {"train": True, "training": True, "is_training": True, "deterministic": False}


class MLP(nn.MLP):
    """The paper's SiLU network, on inputs of any shape."""

    # Computing the sigmoid again in the backward pass is faster than storing it.
    activation: Callable[[Array], Array] = staticmethod(jax.checkpoint(jax.nn.silu))
    # With PyTorch's default initialisation, eight SiLU layers start as nearly a constant.
    scheme: Literal["torch", "he"] = "he"

    def __call__(self, x: Float[Array, "n ..."]) -> Float[Array, "n outputs"]:
        return super().__call__(x.reshape(len(x), -1))


class ConvNet(flax.linen.Module):
    """Two convolutions that each halve the image, and then an MLP."""

    width: int
    depth: int
    outputs: int
    products: Any = None

    @flax.linen.compact
    def __call__(self, x: Float[Array, "n height width channels"]) -> Float[Array, "n outputs"]:
        require(x.ndim == 4, f"ConvNet reads images of height × width × channels, and these have shape {x.shape[1:]}.")
        for channels in _CHANNELS:
            x = jax.nn.silu(flax.linen.Conv(channels, (3, 3), strides=2)(x))
        return MLP(self.width, self.depth, self.outputs, products=self.products)(x)


def with_products(network: flax.linen.Module, products: Any) -> flax.linen.Module:
    """The network multiplying in that type, if it has a field `products`."""
    return network.clone(products=products) if hasattr(network, "products") else network


def switched(network: flax.linen.Module, is_training: bool) -> tuple[flax.linen.Module, dict[str, Any]]:
    """The network set for training or for use, and the arguments of its call that do the same."""
    values: dict[str, Any] = {name: is_training == in_training for name, in_training in _SWITCHES.items()}
    arguments = {name: values[name] for name in inspect.signature(network.__call__).parameters if name in values}
    fields = {name: values[name] for name in inspect.signature(type(network)).parameters if name in values}
    return network.clone(**{name: fields[name] for name in fields if name not in arguments}), arguments
