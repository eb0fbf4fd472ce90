"""The state outside a run that its code can reach: globals, closures and random generators.

Tracing calls the code more often than a plain loop would. Before any run is called as it is, what the traces have
changed there is put back.
"""

import contextlib
import functools
import pickle
import random
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxsweep.values.fingerprints import is_library_file

_DEEPEST, _MOST_ITEMS = 6, 1000  # Beyond these, a container is kept, but not what is in it.
_LARGEST_ARRAY_BYTES = 2**20
_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())), type(iter(range(0))))


class Outside:
    """As it is now, from a function or a class."""

    def __init__(self, origin: Any) -> None:
        self._restorers: list[Callable[[], Any]] = []
        self._generators: list[Callable[[], Any]] = []
        self._seen: set[int] = set()
        self._add([np.random.mtrand._rand, random.random.__self__, origin], 0)  # type: ignore[attr-defined]

    def restore(self) -> None:
        for restore in self._restorers:
            restore()

    def generators(self) -> list[Any]:
        """Equal for as long as nothing draws from one."""
        return [state() for state in self._generators]

    def _add(self, values: Iterable[Any], depth: int) -> None:
        for value in values if depth <= _DEEPEST else ():
            if id(value) not in self._seen:
                self._seen.add(id(value))
                parts = self._kept(value)
                self._add(parts if len(parts) <= _MOST_ITEMS else (), depth + 1)

    def _kept(self, value: Any) -> list[Any]:
        """Notes how to restore a value, and returns its parts."""
        kind = type(value)
        if kind is types.FunctionType:
            return self._function(value)
        if kind is functools.partial:
            return [value.func, *value.args, *value.keywords.values()]
        if kind in (dict, list, set):
            self._restorers.append(functools.partial(_refill, value, value.copy()))
            return list(value.values() if kind is dict else value)
        if kind in (np.random.Generator, np.random.RandomState):
            self._generator(lambda: pickle.dumps(value), _numpy_restorer(value))
        elif kind is random.Random:
            self._generator(value.getstate, functools.partial(value.setstate, value.getstate()))
        elif kind in _ITERATORS and len(state := value.__reduce__()) == 3 and state[2] is not None:
            self._restorers.append(functools.partial(value.__setstate__, state[2]))
        elif kind is np.ndarray and value.flags.writeable and value.nbytes <= _LARGEST_ARRAY_BYTES:
            self._restorers.append(functools.partial(np.copyto, value, value.copy()))
        elif issubclass(kind, type):
            return [
                member for base in value.__mro__ for member in vars(base).values() if type(member) is types.FunctionType
            ]
        elif kind is types.SimpleNamespace or _is_users(kind):
            return [getattr(value, "__dict__", None), kind]
        return []

    def _generator(self, read: Callable[[], Any], restore: Callable[[], Any]) -> None:
        self._generators.append(read)
        self._restorers.append(restore)

    def _function(self, function: types.FunctionType) -> list[Any]:
        parts = [getattr(function, "__wrapped__", None)]
        if is_library_file(function.__code__.co_filename):
            return parts
        named = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
        self._restorers.append(functools.partial(function.__globals__.update, named))
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                self._restorers.append(functools.partial(setattr, cell, "cell_contents", cell.cell_contents))
                parts.append(cell.cell_contents)
        return [*parts, *named.values()]


def _numpy_restorer(generator: Any) -> Callable[[], Any]:
    if type(generator) is np.random.RandomState:
        return functools.partial(generator.set_state, generator.get_state())
    return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _is_users(kind: type) -> bool:
    methods = [member for member in vars(kind).values() if type(member) is types.FunctionType]
    return not all(is_library_file(method.__code__.co_filename) for method in methods)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if type(container) is list else container.update)(contents)
