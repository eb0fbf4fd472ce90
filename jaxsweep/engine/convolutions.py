"""Convolutions in the one layout for which XLA has fast CPU kernels.

XLA brings a convolution into that layout by itself only outside loops. Inside a training loop, the two
convolutions of each backward pass would run as naive loops.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core


def _channels_last(images: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    given, last = params["dimension_numbers"], images.ndim - 1
    spatial = range(1, last)
    layout = jax.lax.ConvDimensionNumbers((0, last, *spatial), (last, last - 1, *range(last - 1)), (0, last, *spatial))
    images = images.transpose(np.array(given.lhs_spec)[np.argsort(layout.lhs_spec)].tolist())
    kernel = kernel.transpose(np.array(given.rhs_spec)[np.argsort(layout.rhs_spec)].tolist())
    # The barriers keep XLA from folding the transposes back into the convolution.
    operands = jax.lax.optimization_barrier((images, kernel))
    result = jax.lax.conv_general_dilated_p.bind(*operands, **params | {"dimension_numbers": layout})
    return jax.lax.optimization_barrier(result).transpose(
        np.array(layout.out_spec)[np.argsort(given.out_spec)].tolist()
    )


def _rewritten(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_rewritten, item))
    if not hasattr(item, "eqns"):
        return item
    if getattr(item, "jaxpr", item) is not item:
        return item.replace(jaxpr=_rewritten(item.jaxpr))
    equations = []
    for eqn in item.eqns:
        if eqn.primitive is jax.lax.conv_general_dilated_p:
            call = jax.jit(functools.partial(_channels_last, **eqn.params))
            shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars]
            equations.append(jax.make_jaxpr(call)(*shapes).eqns[0].replace(invars=eqn.invars, outvars=eqn.outvars))
        else:
            equations.append(eqn.replace(params={name: _rewritten(value) for name, value in eqn.params.items()}))
    return item.replace(eqns=equations)


def relaid(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with each of its convolutions computed channels last."""

    def call(*arguments: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = core.jaxpr_as_fun(_rewritten(jaxpr))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return call
