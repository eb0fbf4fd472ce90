"""Work on other threads, so that the main one can always answer Ctrl-C and SIGTERM."""

import concurrent.futures
import contextlib
import functools
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_received: list[int] = []
# Threads are used again, the latest first, because each one keeps some of the memory that it has freed.
_idle: list[queue.SimpleQueue] = []


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM arrived."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


def start(function: Callable[[], T]) -> Future[T]:
    """Runs `function` on a daemon thread, which, unlike an executor's, never delays the exit."""
    future: Future[T] = Future()
    try:
        inbox = _idle.pop()
    except IndexError:
        threading.Thread(target=_serve, args=(inbox := queue.SimpleQueue(),), daemon=True).start()
    inbox.put((function, future))
    return future


def _serve(inbox: queue.SimpleQueue) -> None:
    while True:
        function, future = inbox.get()
        try:
            answer = functools.partial(future.set_result, function())
        except BaseException as error:
            answer = functools.partial(future.set_exception, error)
        _idle.append(inbox)
        answer()
        del function, future, answer


def wait(future: Future[T]) -> T:
    while True:
        # Python drops an exception that a signal raises during garbage collection, so look again here.
        if _received:
            raise Stopped(_received[-1])
        if concurrent.futures.wait([future], timeout=0.1).done:
            return future.result()


def call(function: Callable[[], T]) -> T:
    return wait(start(function))


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Makes both signals raise `Stopped`, unless the program, or its scheduler, handles them itself."""

    def stop(number: int, frame: Any) -> None:
        _received.append(number)
        raise Stopped(number)

    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    on_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, handler in usual.items() if on_main and signal.getsignal(number) == handler]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, usual[number])  # type: ignore[arg-type]
            _received.clear()
