"""Several processes that run one sweep. The first decides and writes; with one process this is all trivial."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxsweep.engine import background
from jaxsweep.errors import ConfigError, SweepError, one_line

T = TypeVar("T")


class HostLostError(SweepError):
    """Another process of the sweep stopped."""

    def __init__(self) -> None:
        super().__init__(
            "Another process of this sweep stopped or became unreachable. Finished runs are in the store; "
            "run the same command on every host to go on."
        )


def leads() -> bool:
    return jax.process_index() == 0


def _together(collective: Callable[[], T]) -> T:
    try:
        return background.call(collective)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise HostLostError from error


def broadcast(content: bytes) -> bytes:
    """The first process's bytes, on every process."""
    if jax.process_count() == 1:
        return content

    def exchange() -> bytes:
        size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(content))))
        # Rounding up keeps the number of shapes, and so of compilations, small.
        padded = (content if leads() else b"").ljust(max(256, 1 << size.bit_length()))
        return np.asarray(multihost_utils.broadcast_one_to_all(np.frombuffer(padded, np.uint32))).tobytes()[:size]

    return _together(exchange)


def decide(decision: Callable[[], T]) -> T:
    """Calls `decision` on the first process, and gives its JSON result, or its error, to all."""
    if jax.process_count() == 1:
        return decision()
    message: dict[str, Any] = {}
    if leads():
        try:
            message = {"value": decision()}
        except SweepError as error:
            broadcast(json.dumps({"error": one_line(error)}).encode())
            raise
    message = json.loads(broadcast(json.dumps(message).encode()))
    if "error" in message:
        raise SweepError(f"The first process stopped: {message['error']}")
    return message["value"]


def require_same(value: str) -> None:
    """Refuses to go on if the processes were given different code, data or grids."""
    if jax.process_count() > 1:
        differs = np.bool_(decide(lambda: value) != value)
        if _together(lambda: multihost_utils.process_allgather(differs)).any():
            raise ConfigError("The hosts have different code, data or grids. Run the same sweep on each.")


def gather(tree: Any) -> Any:
    """Sharded arrays as whole NumPy arrays, on every process."""
    if all(leaf.is_fully_addressable for leaf in jax.tree.leaves(tree)):
        return jax.device_get(tree)
    x64 = jax.enable_x64.value

    def exchange() -> Any:
        with jax.enable_x64(x64):
            return multihost_utils.process_allgather(tree, tiled=True)

    return _together(exchange)


def place(array: np.ndarray, sharding: jax.sharding.Sharding) -> jax.Array:
    """An array that every process holds whole, laid out over the devices."""
    array = np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
