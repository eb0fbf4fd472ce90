"""Calling an executable so that the caller can be interrupted. XLA cannot be: what it has begun, it finishes."""

import concurrent.futures
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax

from jaxsweep import background
from jaxsweep.errors import SweepError

_PATIENCE_SECONDS = 10
_SHORTEST_NAP, _LONGEST_NAP, _NAP_SHARE = 2e-5, 0.005, 0.005
_abandoned: set[Future] = set()


def start(executable: Callable[..., Any], *arguments: Any) -> Future[Any]:
    x64 = jax.enable_x64.value

    def call() -> Any:
        began = time.perf_counter()
        with jax.enable_x64(x64):  # The setting holds for one thread only.
            outputs = executable(*arguments)
        # A thread that is blocked inside JAX aborts the process when Python shuts down, and one that sleeps does not.
        for leaf in jax.tree.leaves(outputs):
            while not leaf.is_ready():
                time.sleep(min(_LONGEST_NAP, max(_SHORTEST_NAP, _NAP_SHARE * (time.perf_counter() - began))))
        return jax.block_until_ready(outputs)

    return background.start(call, awaited_at_exit=False)


def wait(future: Future[Any]) -> Any:
    try:
        return background.wait(future)
    finally:
        if not future.done():
            _abandoned.add(future)
            future.add_done_callback(_abandoned.discard)


def require_free_devices() -> None:
    """Gives a call that an interrupted sweep left behind some time to end."""
    if concurrent.futures.wait(list(_abandoned), _PATIENCE_SECONDS).not_done:
        raise SweepError(
            "A chunk of a sweep that was interrupted still occupies the devices, and XLA cannot cancel it. "
            "Wait for it, or restart Python. Write a long run as a jaxsweep.Task, which can stop between steps."
        )
