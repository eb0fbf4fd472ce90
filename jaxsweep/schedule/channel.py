"""Messages of any size from one host to another, through the key-value store of JAX's coordination service.

It uses no device, so a host that has stopped leaves no other one inside a collective.
"""

import contextlib
import io
import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import jax

PART_BYTES = 2**23
_PATIENCE_MILLISECONDS = 250
# A message holds NumPy arrays and the tuples of `events`. Unpickling anything else could run code.
_NUMPY = {"dtype", "ndarray", "_frombuffer", "_reconstruct", "scalar"}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy" and name in _NUMPY
        if is_numpy or (module in ("ml_dtypes", "jaxsweep.schedule.events") and "." not in name):
            found = super().find_class(module, name)
            if is_numpy or (isinstance(found, type) and found.__module__ == module):
                return found
        raise pickle.UnpicklingError(f"A message between hosts cannot hold {module}.{name}.")


class Channel:
    """One direction between two hosts, of which each makes its own with the same `name`.

    `give_up` is called while waiting, and raises if the other host will never answer.
    """

    def __init__(self, client: Any, name: str, give_up: Callable[[], None]) -> None:
        self._client, self._give_up = client, give_up
        self._keys = (f"{name}/{number}" for number in itertools.count())

    def send(self, message: Any) -> None:
        """Arrays go a part at a time, straight from their memory, and no more than one part waits to be read."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        pieces = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        sizes = [len(piece) for piece in pieces]
        if sum(sizes) <= PART_BYTES:
            self._client.key_value_set_bytes(next(self._keys), pickle.dumps((sizes, list(map(bytes, pieces)))))
            return
        self._client.key_value_set_bytes(next(self._keys), pickle.dumps((sizes, None)))
        for piece in pieces:
            for first in range(0, len(piece), PART_BYTES):
                key = next(self._keys)
                self._client.key_value_set_bytes(key, bytes(piece[first : first + PART_BYTES]))
                self._take(f"{key}-read")

    def receive(self) -> Any:
        with self.received(contextlib.nullcontext()) as message:
            return message

    @contextlib.contextmanager
    def received(self, gate: contextlib.AbstractContextManager[Any]) -> Iterator[Any]:
        """The next message. A large one is read, and used, only within `gate`."""
        sizes, pieces = _loads(self._take(next(self._keys)))
        with gate if pieces is None else contextlib.nullcontext():
            pieces = pieces or [self._take_in_parts(size) for size in sizes]
            yield _loads(pieces[0], pieces[1:])

    def _take_in_parts(self, size: int) -> bytearray:
        piece = bytearray(size)
        for first in range(0, size, PART_BYTES):
            key = next(self._keys)
            piece[first : first + PART_BYTES] = self._take(key)
            self._client.key_value_set_bytes(f"{key}-read", b"read")
        return piece

    def _take(self, key: str) -> bytes:
        while True:
            try:
                content = self._client.blocking_key_value_get_bytes(key, _PATIENCE_MILLISECONDS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise
                self._give_up()
            else:
                self._client.key_value_delete(key)
                return content


def _loads(pickled: bytes, buffers: Any = ()) -> Any:
    return _Unpickler(io.BytesIO(pickled), buffers=buffers).load()
