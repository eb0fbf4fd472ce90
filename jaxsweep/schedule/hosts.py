"""Several processes that run one sweep. This is the only place where they meet.

Runs are independent, so each host computes a share of them on its own devices, at its own width. The first host,
which leads, has the store and the terminal. A round has three steps:

1. `Hosts.share`: the leader says which runs are missing.
2. `Hosts.serving`: each host computes its share, and its events and questions go to the leader.
3. `Hosts.share`: the leader gives out the results.

All the while, a thread on each host watches the others. The first fault or signal anywhere stops all, with its cause.
"""

import concurrent.futures
import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

from jaxsweep import background, signals, unstable
from jaxsweep.errors import HostStoppedError, one_line
from jaxsweep.schedule.channel import Channel

T = TypeVar("T")

_BEAT_SECONDS, _SILENCE_SECONDS, _LAST_WORDS_SECONDS = 0.25, 8, 0.5
_GONE = "gone"
_meetings = itertools.count()  # Every host opens the same meetings in the same order.
_open: list["Hosts"] = []


@contextlib.contextmanager
def together() -> Iterator["Hosts"]:
    """A stretch of the program that all hosts go through. It may be nested, and with one host it does nothing."""
    if _open or jax.process_count() == 1:
        yield _open[0] if _open else Hosts(None)
        return
    hosts = Hosts(unstable.coordination_client())
    _open.append(hosts)
    try:
        with hosts.announcing():
            yield hosts
            hosts.share(lambda: None)  # A host that left early could not hear of the leader's last fault.
    finally:
        _open.clear()
        hosts.leave()


class Hosts:
    def __init__(self, client: Any) -> None:
        self.rank: int = 0 if client is None else jax.process_index()
        self.count: int = 1 if client is None else jax.process_count()
        self.leads, self._client = self.rank == 0, client
        if client is None:
            return
        self._name, self._leaving = f"jaxsweep/{next(_meetings)}", threading.Event()
        self._stopped: HostStoppedError | None = None  # Why another host has stopped.
        self._announced = False
        self._gone: set[int] = set()
        peers = range(1, self.count) if self.leads else [0]
        self._to = {peer: self._channel(self.rank, peer) for peer in peers}
        self._from = {peer: self._channel(peer, self.rank) for peer in peers}
        self._decisions = {peer: self._channel(0, max(peer, self.rank), "decisions") for peer in peers}
        self._watching = background.start(self._watch)

    def share(self, decide: Callable[[], T]) -> T:
        """Calls `decide` on the leader, and gives its result to all."""
        if self.leads:
            decision = decide()
            for peer in range(1, self.count):
                self._talk(functools.partial(self._decisions[peer].send, decision))
            return decision
        return self._talk(self._decisions[0].receive)

    @contextlib.contextmanager
    def serving(self, *functions: Callable[..., Any]) -> Iterator[list[Callable[..., Any]]]:
        """Gives stand-ins that call the leader's `functions`, one call at a time. It ends when every host's has."""
        if self.count == 1:
            yield list(functions)
            return
        lock, unanswered = threading.Lock(), threading.Event()

        def on_leader(number: int, *arguments: Any) -> Any:
            with lock:
                return functions[number](*arguments)

        def ask(request: Any) -> Any:
            with lock:  # On a thread of its own, so that a signal cannot leave half a message.
                if not unanswered.is_set():
                    self._to[0].send(request)
                    if (answer := self._from[0].receive()) != _GONE:
                        return answer
                unanswered.set()
                raise self._stopped or HostStoppedError(0, "it could not store what this host sent")

        def from_afar(number: int, *arguments: Any) -> Any:
            return self._talk(functools.partial(ask, (number, *arguments)))

        def serve(peer: int) -> None:
            try:
                while (request := self._from[peer].receive()) is not None:
                    self._to[peer].send(on_leader(*request))
                self._to[peer].send(None)
            except HostStoppedError:
                raise
            except Exception as error:  # The store's, for one. The host that is waiting for an answer gives up.
                self._announce(error)
                signals.request(error)
                self._to[peer].send(_GONE)
                raise

        servers = [background.start(functools.partial(serve, peer)) for peer in self._from if self.leads]
        call = on_leader if self.leads else from_afar
        try:
            with self.announcing():
                yield [functools.partial(call, number) for number in range(len(functions))]
                for server in servers:
                    self._answer(server)
                if not self.leads:
                    self._talk(functools.partial(ask, None))
        except BaseException:
            concurrent.futures.wait(servers)  # The others are saving their work.
            if not self.leads:
                concurrent.futures.wait([background.start(functools.partial(ask, None))])
            raise

    @contextlib.contextmanager
    def announcing(self) -> Iterator[None]:
        """Tells the other hosts of any exception."""
        try:
            yield
        except BaseException as error:
            self._announce(error)
            raise

    def leave(self) -> None:
        """The leader holds the coordination service, and waits until the others no longer need it."""
        deadline = time.monotonic() + _SILENCE_SECONDS
        while self.leads and len(self._gone) < self.count - 1 and time.monotonic() < deadline:
            time.sleep(_BEAT_SECONDS / 5)
        if self.leads and (self._announced or self._stopped):
            time.sleep(_LAST_WORDS_SECONDS)  # JAX aborts them when the service ends, perhaps before they have said why.
        self._leaving.set()
        self._watching.result()
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._client.key_value_set(f"{self._name}/beats/{self.rank}", _GONE, allow_overwrite=True)

    def _channel(self, sender: int, receiver: int, kind: str = "calls") -> Channel:
        def give_up() -> None:
            stopped = self._stopped is not None or self._announced
            # After a stop, calls go on, as they carry the last checkpoints.
            if {sender, receiver} & self._gone or self._leaving.is_set() or (stopped and kind != "calls"):
                raise self._stopped or HostStoppedError(max(sender, receiver), "it has left the sweep")

        return Channel(self._client, f"{self._name}/{kind}/{sender}-{receiver}", give_up)

    def _talk(self, exchange: Callable[[], T]) -> T:
        return self._answer(background.start(exchange))

    def _answer(self, future: concurrent.futures.Future[T]) -> T:
        try:
            return background.wait(future)
        except jax.errors.JaxRuntimeError as error:
            raise self._stopped or HostStoppedError(0, "it cannot be reached") from error

    def _announce(self, error: BaseException) -> None:
        if self._announced or self._stopped:
            return
        self._announced = True
        rank, cause = self.rank, "it was interrupted" if isinstance(error, KeyboardInterrupt) else one_line(error)
        if isinstance(error, HostStoppedError):
            rank, cause = error.rank, error.cause
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._client.key_value_set(f"{self._name}/stops/{self.rank}", f"{rank} {cause}")

    def _watch(self) -> None:
        heard: dict[int, tuple[str, float]] = {}
        for beat in itertools.count():
            if stopping := signals.stopping():  # At once, so that all hosts save their work at the same time.
                self._announce(stopping)
            try:
                self._client.key_value_set(f"{self._name}/beats/{self.rank}", str(beat), allow_overwrite=True)
                silent = self._silent(heard) if self.leads else []
                stops = [text.split(" ", 1) for _, text in self._client.key_value_dir_get(f"{self._name}/stops/")]
            except jax.errors.JaxRuntimeError:
                silent, stops = [0], []
            stops += [[str(rank), "it was killed, or cannot be reached"] for rank in silent]
            if stops and not (self._announced or self._stopped):
                error = HostStoppedError(int(stops[0][0]), stops[0][1])
                if silent:
                    self._announce(error)
                self._stopped = error
                signals.request(error)
            self._gone.update(silent)
            if self._leaving.wait(_BEAT_SECONDS):
                return

    def _silent(self, heard: dict[int, tuple[str, float]]) -> list[int]:
        """The hosts that have stopped beating without a word. One that has yet to begin may only be late."""
        now = time.monotonic()
        for key, beat in self._client.key_value_dir_get(f"{self._name}/beats/"):
            rank = int(key.rpartition("/")[2])
            if beat == _GONE:
                self._gone.add(rank)
            elif rank not in heard or heard[rank][0] != beat:
                heard[rank] = beat, now
        return [rank for rank, (_, at) in heard.items() if now - at > _SILENCE_SECONDS and rank not in self._gone]
