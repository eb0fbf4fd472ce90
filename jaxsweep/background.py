"""Work on other threads, so that the main one can always answer Ctrl-C and SIGTERM."""

import atexit
import concurrent.futures
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

# Threads are used again, the latest first, because each one keeps some of the memory that it has freed.
_idle: list[queue.SimpleQueue] = []
_awaited_at_exit: set[Future] = set()


def start(function: Callable[[], T], awaited_at_exit: bool = True) -> Future[T]:
    """Runs `function` on a daemon thread.

    A thread that comes back from the compiler while Python shuts down aborts the process, so the exit waits for it.
    """
    future: Future[T] = Future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put((function, future))
    if awaited_at_exit:  # Only now: a signal may have come before the work was handed over.
        _awaited_at_exit.add(future)
        future.add_done_callback(_awaited_at_exit.discard)
    return future


def _serve(inbox: queue.SimpleQueue) -> None:
    while True:
        function, future = inbox.get()
        try:
            answer = functools.partial(future.set_result, function())
        except BaseException as error:
            answer = functools.partial(future.set_exception, error)
        del function  # Before anyone hears of the end, so that what it held is free by then.
        _idle.append(inbox)
        answer()
        del future, answer


def wait(future: Future[T]) -> T:
    while not concurrent.futures.wait([future], timeout=0.1).done:
        pass  # Signals are handled between the waits, whichever thread they were delivered to.
    return future.result()


def call(function: Callable[[], T]) -> T:
    return wait(start(function))


atexit.register(lambda: concurrent.futures.wait(list(_awaited_at_exit)))
