"""Hydra's callbacks, whose hooks are called in each job's process, in the order of the jobs.

Under Hydra's own launcher all jobs share one callback, which may gather their results. So its attributes go from one
process to the next, and at last back to the launcher.
"""

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from hydra.experimental.callback import Callback

from jaxsweep.launcher import messages
from jaxsweep.launcher.messages import CallbackState, Line

HOOKS = "on_job_start", "on_job_end"


def have_hooks(callbacks: Sequence[Any]) -> bool:
    return any(getattr(type(each), hook, None) is not getattr(Callback, hook) for each in callbacks for hook in HOOKS)


def state_of(callbacks: Sequence[Any]) -> CallbackState:
    state = {}
    for place, callback in enumerate(callbacks):
        for name, value in getattr(callback, "__dict__", {}).items():
            with contextlib.suppress(Exception):  # An open file or a connection stays in its process.
                state[place, name] = messages.pickled(value)
    return state


def restore(callbacks: Sequence[Any], state: CallbackState) -> None:
    own = state_of(callbacks)
    for (place, name), value in state.items():
        if own.get((place, name)) != value:
            with contextlib.suppress(Exception):
                vars(callbacks[place])[name] = pickle.loads(value)


class Hooks:
    """Stands for Hydra's `Callbacks` in one job."""

    def __init__(self, callbacks: Any, line: Line) -> None:
        self._callbacks, self._line = callbacks, line
        self._own: set[tuple[int, str]] = set()  # What `on_job_start` has assigned, such as the time, is this job's.

    def on_job_start(self, **arguments: Any) -> None:
        self._own = self._call("on_job_start", arguments)

    def on_job_end(self, **arguments: Any) -> None:
        self._call("on_job_end", arguments)

    def _call(self, hook: str, arguments: dict[str, Any]) -> set[tuple[int, str]]:
        """Returns the attributes that the hook has assigned."""
        callbacks = self._callbacks.callbacks
        if not have_hooks(callbacks):
            return set()
        self._line.send(messages.Turn(hook))
        restore(
            callbacks, {key: value for key, value in self._line.receive().attributes.items() if key not in self._own}
        )
        before = state_of(callbacks)
        with _noting_assignments(callbacks) as assigned:
            getattr(self._callbacks, hook)(**arguments)
        self._line.send(messages.State(dict(state_of(callbacks).items() - before.items())))
        return assigned


@contextlib.contextmanager
def _noting_assignments(callbacks: Sequence[Any]) -> Iterator[set[tuple[int, str]]]:
    """An attribute may be given the value that it had, so a comparison would not show all of them."""
    assigned: set[tuple[int, str]] = set()
    places, kinds = {id(each): place for place, each in enumerate(callbacks)}, set(map(type, callbacks))
    watched = [kind for kind in kinds if kind.__setattr__ is object.__setattr__]

    def assign(callback: Any, name: str, value: Any) -> None:
        assigned.add((places.get(id(callback), -1), name))
        object.__setattr__(callback, name, value)

    for kind in watched:
        kind.__setattr__ = assign  # type: ignore[method-assign, assignment]
    try:
        yield assigned
    finally:
        for kind in watched:
            del kind.__setattr__
