"""Convolutions with their channels last, or, if they are small, as one matrix product.

XLA brings a convolution into that layout by itself only outside loops. Inside a training loop, the two
convolutions of each backward pass would run as naive loops.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsweep.compile.rewriting import Rule

# With more numbers in a patch, or more filters, gathering the patches costs more than it saves.
_PATCH, _FILTERS = 32, 16


def _faster(images: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    given, last = params["dimension_numbers"], images.ndim - 1
    spatial = range(1, last)
    layout = jax.lax.ConvDimensionNumbers((0, last, *spatial), (last, last - 1, *range(last - 1)), (0, last, *spatial))
    images = images.transpose(np.array(given.lhs_spec)[np.argsort(layout.lhs_spec)].tolist())
    kernel = kernel.transpose(np.array(given.rhs_spec)[np.argsort(layout.rhs_spec)].tolist())

    convolve = functools.partial(jax.lax.conv_general_dilated_p.bind, **params | {"dimension_numbers": layout})
    size = jax.eval_shape(convolve, images, kernel).shape[1:-1]
    plain = {params["feature_group_count"], params["batch_group_count"], *params["lhs_dilation"]} == {1}
    if plain and all(size) and math.prod(kernel.shape[:-1]) <= _PATCH and kernel.shape[-1] <= _FILTERS:
        convolve = functools.partial(_by_patches, size=size, **params)
    # The barriers keep XLA from folding the transposes back into the convolution.
    result = jax.lax.optimization_barrier(convolve(*jax.lax.optimization_barrier((images, kernel))))
    return result.transpose(np.array(layout.out_spec)[np.argsort(given.out_spec)].tolist())


def _by_patches(images: jax.Array, kernel: jax.Array, size: tuple[int, ...], **params: Any) -> jax.Array:
    sides = [(before, after, 0) for before, after in [(0, 0), *params["padding"], (0, 0)]]
    padded, patches = jax.lax.pad(images, jnp.zeros((), images.dtype), sides), []
    for tap in np.ndindex(kernel.shape[:-2]):
        axes = zip(np.multiply(tap, params["rhs_dilation"]).tolist(), size, params["window_strides"], strict=True)
        patches.append(padded[:, *(slice(first, first + (count - 1) * step + 1, step) for first, count, step in axes)])
    options = {name: params[name] for name in ("precision", "preferred_element_type")}
    return jnp.dot(jnp.concatenate(patches, axis=-1), jax.lax.collapse(kernel, 0, -1), **options)


RULE = Rule(
    applies=lambda eqn: eqn.primitive is jax.lax.conv_general_dilated_p,
    replace=lambda eqn, operands, around: [_faster(*map(jnp.asarray, operands), **eqn.params)],
)
