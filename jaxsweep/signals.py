"""Ctrl-C, SIGTERM and a fault on another host, each as one exception on the main thread."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_RETRY_SECONDS = 0.02
_raised: list["Stopped"] = []
_requested: list["Stopped"] = []


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM arrived, or a stop was requested with an `error`. No `except Exception` can swallow it."""

    def __init__(self, number: int, error: Exception | None = None) -> None:
        super().__init__()
        self.signal, self.error = number, error


class _Leave:
    """A handler that never returns, for times when there is nothing to save."""

    def __init__(self, leave: Callable[[BaseException], NoReturn]) -> None:
        self._leave = leave

    def __call__(self, number: int, frame: Any) -> None:
        stop = _reason(number)
        self._leave(stop.error or stop)


def _reason(number: int) -> Stopped:
    return _requested.pop() if _requested else Stopped(number)


def _raise(number: int, frame: Any) -> None:
    stop = _reason(number)
    # A scheduler signals all hosts at once, and another's news may come first. Only a second signal cuts saving short.
    only_echoes = bool(_raised) and (stop.error is not None or all(earlier.error for earlier in _raised))
    _raised.append(stop)
    if not only_echoes:
        raise stop


def leave_at_once(leave: Callable[[BaseException], NoReturn]) -> None:
    """Makes both signals call `leave`, except within `stoppable`. An import could swallow an exception."""
    for number, usual in _USUAL.items():
        if signal.getsignal(number) == usual:
            signal.signal(number, _Leave(leave))


def request(error: Exception) -> None:
    """From any thread, stops the main one with `error`, if a handler of ours is there to do so."""
    _send(Stopped(signal.SIGTERM, error))


def _send(stop: Stopped) -> None:
    ours = [number for number in _USUAL if (found := signal.getsignal(number)) is _raise or isinstance(found, _Leave)]
    if ours and not _raised:  # If it is stopping already, it must be left to save its work.
        _requested.append(stop)
        if hasattr(signal, "pthread_kill"):  # Unlike the other, this also ends a sleep.
            signal.pthread_kill(threading.main_thread().ident or 0, ours[-1])
        else:
            signal.raise_signal(ours[-1])


def stopping() -> BaseException | None:
    """What a signal has raised within the present `stoppable`, if anything."""
    return (_raised[0].error or _raised[0]) if _raised else None


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Makes both signals raise `Stopped`, unless the program, or its scheduler, handles them itself."""
    before = {number: signal.getsignal(number) for number in _USUAL}
    taken = [number for number, handler in before.items() if handler == _USUAL[number] or isinstance(handler, _Leave)]
    if not taken or threading.current_thread() is not threading.main_thread():
        yield
        return
    usual_hook = sys.unraisablehook

    def raise_again(dropped: Any) -> None:
        # Python drops an exception that a signal raises during garbage collection.
        if dropped.exc_value in _raised:
            _raised.remove(dropped.exc_value)
            threading.Timer(_RETRY_SECONDS, _send, [dropped.exc_value]).start()
        else:
            usual_hook(dropped)

    sys.unraisablehook = raise_again
    for number in taken:
        signal.signal(number, _raise)
    try:
        yield
    except BaseException as error:
        # An extension module turns the signal's exception into an ImportError, for one.
        if _raised and (stop := _raised[0].error or _raised[0]) is not error:
            raise stop from None
        raise
    finally:
        for number in taken:
            signal.signal(number, before[number])
        sys.unraisablehook = usual_hook
        _raised.clear()
