"""Recognising the objects of libraries that jaxsweep does not import. One that is not loaded has no objects."""

import sys
from typing import Any


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_equinox_module(value: Any) -> bool:
    return _is_instance(value, "equinox", "Module")


def is_nnx_object(value: Any) -> bool:
    """A module, an optimiser, a metric or `Rngs`."""
    return _is_instance(value, "flax.nnx", "Pytree")


def is_dict_config(value: Any) -> bool:
    return _is_instance(value, "omegaconf", "DictConfig")


def is_data_frame(value: Any) -> bool:
    return _is_instance(value, "pandas", "DataFrame")
