"""A digest of Python code and of the values that it reads, which is the same in any process.

It follows a function into its closure, its defaults, and the globals and modules that it names. An installed
library's function counts by its name and its closure. Comments, docstrings and line numbers do not count.
"""

import argparse
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, enum.Enum, np.dtype, os.PathLike)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_LIBRARIES = tuple(
    folder + os.sep
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
        str(Path(__file__).parents[1]),
    )
)


class Fingerprint(NamedTuple):
    """It is not `complete` if it met an object that it cannot look into, such as an open file."""

    digest: str
    complete: bool


def fingerprint(value: Any) -> Fingerprint:
    walk = _Walk(package="")
    walk.add(value)
    return Fingerprint(walk.digest.hexdigest()[:32], walk.complete)


def of_task(task: Any, parts: Iterable[Any]) -> str:
    """The digest of a task's code. Its own package is followed even if installed, and its defaults are left out."""
    walk = _Walk(package=(getattr(task, "__module__", None) or "").partition(".")[0])
    walk.without_defaults = inspect.unwrap(task)
    walk.add([task, *parts])
    return walk.digest.hexdigest()[:32]


class _Walk:
    def __init__(self, package: str) -> None:
        self.digest, self.complete = hashlib.sha256(), True
        self.without_defaults: Any = None
        self._package = package
        self._seen: dict[int, tuple[int, Any]] = {}  # Holding an object keeps its id from being used again.

    def _text(self, *parts: Any) -> None:
        self.digest.update(repr(parts).encode(errors="backslashreplace"))

    def _is_library(self, module_name: str | None) -> bool:
        name = module_name or ""
        package = name.partition(".")[0]
        if package in (self._package, "__main__"):
            return False
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        return package in sys.stdlib_module_names or file.startswith(_LIBRARIES)

    def add(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._text(value)
        elif isinstance(value, tuple):
            self._items(type(value).__name__, value)
        elif id(value) in self._seen:
            self._text("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._object(value)

    def _items(self, kind: str, items: Iterable[Any]) -> None:
        self._text(kind)
        for item in items:
            self.add(item)
        self._text("end")

    def _mapping(self, mapping: Mapping[Any, Any]) -> None:
        # `items_ex` is OmegaConf's, whose `items` raises at a missing value.
        items = mapping.items_ex(resolve=False) if hasattr(type(mapping), "items_ex") else mapping.items()  # type: ignore[attr-defined]
        self._items("mapping", sorted(items, key=lambda item: repr(item[0])))

    def _object(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
            self._text(getattr(value, "__module__", None), value.__name__)
        elif isinstance(value, types.MethodType):
            self.add((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self.add((value.func, value.args, value.keywords))
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif isinstance(value, Mapping) and value is not os.environ:
            self._mapping(value)
        elif isinstance(value, set | frozenset):
            self._text(sorted(fingerprint(item).digest for item in value))
        elif isinstance(value, list) or kind.__name__ == "ListConfig":
            self._items("list", value)
        elif hasattr(kind, "__array__") and hasattr(kind, "shape"):
            self._array(value)
        elif dataclasses.is_dataclass(value):
            self.add((kind, *(getattr(value, field.name, None) for field in dataclasses.fields(value))))
        elif isinstance(value, _NAMESPACES) or not self._is_library(kind.__module__):
            self.complete &= hasattr(value, "__dict__")
            self.add((kind, getattr(value, "__dict__", None)))
        else:  # A library's object may change as it is used, as a logger does. Only what it wraps is followed.
            self.complete = False
            self.add((kind, getattr(value, "__wrapped__", None) if callable(value) else None))

    def _array(self, value: Any) -> None:
        try:
            array = np.asarray(value)
        except (TypeError, RuntimeError):  # A random key, a tracer, or an array that was donated.
            self.complete = False
            self._text(repr(value) if "key<" in repr(value)[:80] else "array")
            return
        self._text(str(array.dtype), array.shape)
        if array.dtype.hasobject:
            self.add(array.tolist())
        else:
            self.digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _class(self, cls: type) -> None:
        self._text(cls.__qualname__)
        if self._is_library(cls.__module__):
            self._text(cls.__module__)
            return
        self.add(cls.__bases__)
        # A dataclass's defaults, and the methods that are made from them, are values of fields and not code.
        fields = vars(cls).get("__dataclass_fields__", ())
        for name, member in vars(cls).items():
            special = name.startswith("__") or name == "_abc_impl"
            written = inspect.isfunction(member) and inspect.unwrap(member).__code__.co_filename != "<string>"
            if name not in fields and (written or not special):
                self.add((name, member))

    def _function(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            try:
                self.add(cell.cell_contents)
            except ValueError:  # The variable has no value yet.
                self._text("empty")
        if function is not self.without_defaults:
            self.add((function.__defaults__, function.__kwdefaults__))
        if self._is_library(function.__globals__.get("__name__")):
            self._text(function.__module__, function.__qualname__)
            return
        instructions = list(_instructions(function.__code__))
        names = dict.fromkeys(each.argval for each in instructions if each.opcode in dis.hasname)
        for each in instructions:
            self._text(each.opname)
            if not isinstance(each.argval, types.CodeType):
                self.add(each.argval)
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval in function.__globals__:
                self._named(function.__globals__[each.argval], names, ())
            elif each.opname == "IMPORT_NAME":
                self._imported(each.argval)

    def _named(self, value: Any, names: Iterable[str], within: tuple[Any, ...]) -> None:
        """A global and, if it is one of the user's modules, those of its members that the function names."""
        self.add(value)
        if isinstance(value, types.ModuleType) and value not in within and not self._is_library(value.__name__):
            for name in names:
                if name in vars(value):
                    self._named(vars(value)[name], names, (*within, value))

    def _imported(self, name: str) -> None:
        """A module of the user's that a function imports for itself. It may not be loaded yet, so its text counts."""
        package, *inner = name.split(".")
        spec = importlib.util.find_spec(package) if package and package != "__main__" else None
        for root in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
            path = Path(root or "none", *inner)
            for file in (path.with_suffix(".py"), path / "__init__.py"):
                if root and not root.startswith(_LIBRARIES) and file.is_file():
                    self.digest.update(file.read_bytes())


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
