"""Several processes that run one sweep. This is the only place where they meet.

Runs are independent, so each host computes a share of them on its own devices, at its own width. The first host,
which leads, has the store and the terminal. A round has three steps:

1. `share`: the leader says which runs are missing.
2. `serving`: each host computes its share, and its events and questions go to the leader.
3. `share`: the leader gives out the results.

All the while they keep a `Watch`, so that the first fault or signal anywhere stops all of them, with its cause.
"""

import concurrent.futures
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import jax

from jaxsweep import background, signals, unstable
from jaxsweep.errors import HostStoppedError
from jaxsweep.schedule.channel import Channel
from jaxsweep.schedule.watch import Watch

T = TypeVar("T")
Functions = Sequence[Callable[..., Any]]

_FINISHED, _REFUSED = "finished", "refused"  # A follower's last request, and the leader's answer after a fault.
_meetings = itertools.count()  # Every host opens the same meetings in the same order.
_open: list["Joined"] = []


class Alone:
    """The one host of an ordinary sweep."""

    rank, count, leads = 0, 1, True

    def share(self, decide: Callable[[], T]) -> T:
        return decide()

    def serving(self, *functions: Callable[..., Any]) -> contextlib.AbstractContextManager[Functions]:
        return contextlib.nullcontext(functions)


class Joined:
    """One of several hosts."""

    def __init__(self) -> None:
        self.rank, self.count, self.leads = jax.process_index(), jax.process_count(), jax.process_index() == 0
        self._client, self._name = unstable.coordination_client(), f"jaxsweep/{next(_meetings)}"
        self.watch = Watch(self._client, self._name, self.rank, self.count)
        followers = range(1, self.count) if self.leads else [self.rank]
        self._decisions, self._requests, self._answers = (
            {follower: self._channel(kind, follower) for follower in followers}
            for kind in ("decisions", "requests", "answers")
        )

    def share(self, decide: Callable[[], T]) -> T:
        """Calls `decide` on the leader, and gives its result to all."""
        if not self.leads:
            return self._talk(self._decisions[self.rank].receive)
        decision = decide()
        for channel in self._decisions.values():
            self._talk(functools.partial(channel.send, decision))
        return decision

    @contextlib.contextmanager
    def serving(self, *functions: Callable[..., Any]) -> Iterator[Functions]:
        """Gives stand-ins that call the leader's `functions`, one call at a time. The leader's waits for all hosts."""
        role = self._leading(functions) if self.leads else self._following()

        def stand_in(number: int, *arguments: Any) -> Any:
            answer = call(number, *arguments)
            if self.watch.stopped:  # No signal reaches a sweep that is off the main thread.
                raise self.watch.stopped
            return answer

        self.watch.computing = True
        try:
            with role as call, self.announcing():
                yield [functools.partial(stand_in, number) for number in range(len(functions))]
        finally:
            self.watch.computing = False

    @contextlib.contextmanager
    def announcing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.watch.announce(error)
            raise

    @contextlib.contextmanager
    def _leading(self, functions: Functions) -> Iterator[Callable[..., Any]]:
        one_call, one_large_message = threading.Lock(), threading.Lock()

        def call(number: int, *arguments: Any) -> Any:
            with one_call:
                return functions[number](*arguments)

        def serve_one(follower: int) -> bool:
            with self._requests[follower].received(one_large_message) as request:
                self._answers[follower].send(None if request == _FINISHED else call(*request))
                return request != _FINISHED

        def serve(follower: int) -> None:
            try:
                while serve_one(follower):
                    pass
            except HostStoppedError:
                raise
            except Exception as error:  # The store's, for one.
                self.watch.announce(error)
                signals.request(error)
                self._answers[follower].send(_REFUSED)
                raise

        servers = [background.start(functools.partial(serve, follower)) for follower in self._requests]
        try:
            yield call
            for server in servers:
                self._wait(server)
        finally:
            concurrent.futures.wait(servers)  # After a stop, the others are saving their work.

    @contextlib.contextmanager
    def _following(self) -> Iterator[Callable[..., Any]]:
        one_call, refused = threading.Lock(), threading.Event()

        def ask(request: Any) -> Any:
            with one_call:
                if not refused.is_set():
                    self._requests[self.rank].send(request)
                    if (answer := self._answers[self.rank].receive()) != _REFUSED:
                        return answer
                refused.set()
                raise self.watch.stopped or HostStoppedError(0, "it could not take what this host sent")

        try:
            yield lambda *request: self._talk(functools.partial(ask, request))
        finally:
            concurrent.futures.wait([background.start(functools.partial(ask, _FINISHED))])

    def _channel(self, kind: str, follower: int) -> Channel:
        def give_up() -> None:
            watch = self.watch
            # After a stop, requests go on, as they carry the last checkpoints.
            if {0, follower} & watch.gone or watch.has_left or (watch.is_stopping and kind == "decisions"):
                raise watch.stopped or HostStoppedError(follower, "it has left the sweep")

        return Channel(self._client, f"{self._name}/{kind}/{follower}", give_up)

    def _talk(self, exchange: Callable[[], T]) -> T:
        """On a thread of its own, so that a signal cannot leave half a message."""
        return self._wait(background.start(exchange))

    def _wait(self, future: Future[T]) -> T:
        try:
            return background.wait(future)
        except jax.errors.JaxRuntimeError as error:
            raise self.watch.stopped or HostStoppedError(0, "it cannot be reached") from error


Hosts = Alone | Joined


@contextlib.contextmanager
def together() -> Iterator[Hosts]:
    """A stretch of the program that all hosts go through. It may be nested."""
    if _open or jax.process_count() == 1:
        yield _open[0] if _open else Alone()
        return
    hosts = Joined()
    _open.append(hosts)
    try:
        with hosts.announcing():
            yield hosts
            hosts.share(lambda: None)  # A host that left early could not hear of the leader's last fault.
    finally:
        _open.clear()
        hosts.watch.leave()


def abandon(error: BaseException) -> None:
    """For a process that is about to exit without unwinding: tells the other hosts why, if there are any."""
    for hosts in _open:
        hosts.watch.announce(error)
        hosts.watch.leave()
