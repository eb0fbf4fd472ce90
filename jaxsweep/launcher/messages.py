"""What the launcher and the processes of its jobs say to each other."""

import io
import pickle
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

Arrays = list[np.ndarray]
CallbackState = dict[tuple[int, str], bytes]  # Each attribute of each of Hydra's callbacks, pickled.


class Start(NamedTuple):
    """Run this job. `output` has the files for its stdout and stderr, unless it may write to the real ones."""

    number: int
    overrides: list[str]
    output: tuple[str, str] | None


class Began(NamedTuple):
    """A job's row of the table: the values that were overridden, its seed, and how many seeds it runs by itself."""

    values: dict[str, Any]
    seed: int
    own_seeds: int | None


class Operands(NamedTuple):
    """A call's constants and then its arguments, each with its digest."""

    digests: list[str]
    arrays: Arrays


class Asked(NamedTuple):
    """A job waits at a long call. Those of one `form` can be batched, and `identity` covers the operands too."""

    form: str
    identity: str
    operands: Operands
    on_accelerator: bool
    memory: int


class Lead(NamedTuple):
    """Compute your call for all of these lanes. Your own is the first."""

    lanes: list[Operands]


class Heard(NamedTuple):
    """The values that a lane's call gives to the callback in one of its slots."""

    lane: int
    slot: int
    values: Arrays


class Computed(NamedTuple):
    """The outputs of each lane of a team, or the reason why it has none."""

    lanes: list[Arrays | str]


class Answer(NamedTuple):
    """The outputs of your call. Without any, make it yourself."""

    outputs: Arrays | None


class Unbatched(NamedTuple):
    """A job makes a long call by itself, for this reason."""

    reason: str


class Turn(NamedTuple):
    """A job asks for its turn to call one of the hooks of Hydra's callbacks."""

    hook: str


class State(NamedTuple):
    """The callbacks' attributes. It begins a turn, and those that have changed end it."""

    attributes: CallbackState


class Ended(NamedTuple):
    """`returned` is a pickled `JobReturn`, and `memory` the most bytes that the process has held."""

    returned: bytes
    memory: int


class Exited(NamedTuple):
    """A job has called `sys.exit`."""

    code: Any


class Died(NamedTuple):
    """From the nursery: a process has gone, with this status."""

    process: int
    status: int


class Line:
    """A job's end of its connection. A callback may send from one of XLA's threads."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sending = connection, threading.Lock()

    def send(self, message: Any) -> None:
        with self._sending:
            self._connection.send(message)

    def receive(self) -> Any:
        return self._connection.recv()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        jax = sys.modules.get("jax")
        if not (jax and isinstance(value, jax.Array)):
            return NotImplemented
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(value) if is_key else value).__reduce__()


def pickled(value: Any) -> bytes:
    """With NumPy's arrays in place of JAX's, which would start JAX in the launcher."""
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
