"""Rewrites a program's convolutions and products into forms for which XLA has faster CPU kernels.

Each module says which equations it `applies` to, and computes one in its `faster` form. Only rounding changes.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxsweep import unstable
from jaxsweep.compile.kernels import convolutions, products

# It is recorded with each run that was rewritten. Raise it with any change to a rule.
REVISION = 1


def applies(eqn: Any) -> bool:
    return convolutions.applies(eqn) or products.applies(eqn)


def _replaced(eqn: Any, transposed: set[int]) -> Any:
    if convolutions.applies(eqn):
        faster = functools.partial(convolutions.faster, **eqn.params)
    elif products.applies(eqn):
        faster = functools.partial(products.faster, transposed=id(eqn.outvars[0]) in transposed, **eqn.params)
    else:
        return eqn.replace(params={name: _rewritten(value) for name, value in eqn.params.items()})
    shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars]
    return jax.make_jaxpr(jax.jit(faster))(*shapes).eqns[0].replace(invars=eqn.invars, outvars=eqn.outvars)


def _rewritten(item: Any) -> Any:
    if type(item) is tuple:
        return tuple(map(_rewritten, item))
    if not hasattr(item, "eqns"):
        return item
    if getattr(item, "jaxpr", item) is not item:
        return item.replace(jaxpr=_rewritten(item.jaxpr))
    transposed = {id(eqn.invars[0]) for eqn in item.eqns if eqn.primitive is jax.lax.transpose_p}
    return item.replace(eqns=[_replaced(eqn, transposed) for eqn in item.eqns])


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = unstable.as_function(_rewritten(jaxpr))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return call
