"""A thread on each host that tells the others when this one stops, and stops this one when another has."""

import contextlib
import itertools
import threading
import time
from typing import Any

import jax

from jaxsweep import background, signals
from jaxsweep.errors import HostStoppedError, one_line

_BEAT_SECONDS, _SILENCE_SECONDS, _LAST_WORDS_SECONDS = 0.25, 8, 0.5
# What a host's beat begins with. Only one that is computing must go on beating: loading data may hold up all threads.
_COMPUTING, _ELSEWHERE, _GONE = "computing", "elsewhere", "gone"


class Watch:
    """Attributes:
    stopped: Why another host has stopped.
    gone: The hosts that will never answer again.
    """

    def __init__(self, client: Any, name: str, rank: int, count: int) -> None:
        self._client, self._name, self._rank, self._count = client, name, rank, count
        self.stopped: HostStoppedError | None = None
        self.gone: set[int] = set()
        self.computing = self._announced = False
        self._left = threading.Event()
        self._heard: dict[int, tuple[str, float]] = {}
        self._thread = background.start(self._run)

    @property
    def is_stopping(self) -> bool:
        return self._announced or self.stopped is not None

    @property
    def has_left(self) -> bool:
        return self._left.is_set()

    def announce(self, error: BaseException) -> None:
        """Tells the others why this host stops, unless it is they who told it to."""
        if self.is_stopping:
            return
        self._announced = True
        rank, cause = self._rank, "it was interrupted" if isinstance(error, KeyboardInterrupt) else one_line(error)
        if isinstance(error, HostStoppedError):
            rank, cause = error.rank, error.cause
        self._set(f"stops/{self._rank}", f"{rank} {cause}")

    def leave(self) -> None:
        """The first host holds the coordination service, and JAX aborts the others if that ends before they do."""
        deadline = time.monotonic() + _SILENCE_SECONDS
        try:
            while self._rank == 0 and len(self.gone) < self._count - 1 and time.monotonic() < deadline:
                time.sleep(_BEAT_SECONDS / 5)
            if self._rank == 0 and self.is_stopping:
                time.sleep(_LAST_WORDS_SECONDS)
        finally:
            self._left.set()
        self._thread.result()

    def _set(self, key: str, value: str) -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._client.key_value_set(f"{self._name}/{key}", value, allow_overwrite=True)

    def _run(self) -> None:
        for beat in itertools.count():
            if stopping := signals.stopping():  # At once, so that all hosts save their work at the same time.
                self.announce(stopping)
            self._set(f"beats/{self._rank}", f"{_COMPUTING if self.computing else _ELSEWHERE} {beat}")
            self._look()
            if self._left.wait(_BEAT_SECONDS):
                break
        self._set(f"beats/{self._rank}", _GONE)

    def _look(self) -> None:
        try:
            lost = self._silent() if self._rank == 0 else []
            stops = [text.split(" ", 1) for _, text in self._client.key_value_dir_get(f"{self._name}/stops/")]
        except jax.errors.JaxRuntimeError:
            lost, stops = [0], []
        stops += [[str(rank), "it was killed, or cannot be reached"] for rank in lost]
        if stops and not self.is_stopping:
            error = HostStoppedError(int(stops[0][0]), stops[0][1])
            if lost:
                self.announce(error)
            self.stopped = error
            signals.request(error)
        self.gone.update(lost)

    def _silent(self) -> list[int]:
        now = time.monotonic()
        for key, beat in self._client.key_value_dir_get(f"{self._name}/beats/"):
            rank = int(key.rpartition("/")[2])
            if beat == _GONE:
                self.gone.add(rank)
            if rank not in self._heard or self._heard[rank][0] != beat:
                self._heard[rank] = beat, now
        late = {rank: beat for rank, (beat, at) in self._heard.items() if now - at > _SILENCE_SECONDS}
        return [rank for rank, beat in late.items() if beat.startswith(_COMPUTING) and rank not in self.gone]
