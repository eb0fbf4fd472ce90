"""A digest of Python code and of the values that it reads, which is the same in any process.

It follows a function into its defaults, and into the parts of its closure and its globals that it names. An installed
library's function counts by its name and its closure, and by its own instructions if the name may not be its alone.
 Comments, docstrings and line numbers do not count.
"""

import argparse
import contextlib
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
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, enum.Enum, np.dtype, os.PathLike)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_LOOK_AHEAD = 12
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


def is_library_file(path: str) -> bool:
    """Whether it is part of Python, of an installed package or of jaxsweep."""
    return path.startswith((*_LIBRARIES, "<frozen"))


def fingerprint(value: Any) -> Fingerprint:
    walk = _Walk(package="")
    walk.add(value)
    return Fingerprint(walk.digest.hexdigest()[:32], walk.complete)


class Code(NamedTuple):
    """`parts` say what has changed: a digest of each function's own instructions, and each number that one names."""

    digest: str
    parts: dict[str, str]


def of_task(task: Any, parts: Iterable[Any]) -> Code:
    """A task's code. Its own package is followed even if installed, and its defaults are left out."""
    walk = _Walk(package=(getattr(task, "__module__", None) or "").partition(".")[0])
    walk.without_defaults = inspect.unwrap(task)
    walk.add([task, *parts])
    return Code(walk.digest.hexdigest()[:32], walk.parts)


class _Walk:
    def __init__(self, package: str) -> None:
        self.digest, self.complete = hashlib.sha256(), True
        self.without_defaults: Any = None
        self.parts: dict[str, str] = {}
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
            try:
                self._object(value)
            except Exception:  # It objects to being read, as a config with a missing value does. The run may not mind.
                self.complete = False
                self._text(type(value).__qualname__)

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
        elif isinstance(value, types.MethodType | classmethod | staticmethod):
            self.add((value.__func__, getattr(value, "__self__", None)))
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
        elif isinstance(value, MutableSequence):
            self._items("list", value)
        elif hasattr(kind, "__array__") and hasattr(kind, "shape"):
            self._array(value)
            self.add(list(getattr(value, "columns", ())))
        elif dataclasses.is_dataclass(value):
            self.add((kind, *(getattr(value, field.name, None) for field in dataclasses.fields(value))))
        else:
            self.add(kind)
            self._instance(value)

    def _instance(self, value: Any) -> None:
        kind, members, jax = type(value), getattr(value, "__dict__", None), sys.modules.get("jax")
        if isinstance(value, _NAMESPACES) or not self._is_library(kind.__module__):
            self.complete &= members is not None
            self.add(members)
        elif jax and not jax.tree_util.all_leaves([value]):
            children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
            self.complete = False
            self.add((children, structure.node_data()[1]))
        elif callable(value) and "__wrapped__" in (members or ()):  # The rest may hold paths and line numbers.
            self.complete = False
            self.add({name: member for name, member in (members or {}).items() if callable(member)})
        else:  # The standard library's objects change as they are used, as a logger or a file does.
            self.complete = False
            self.add(None if kind.__module__.partition(".")[0] in sys.stdlib_module_names else members)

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
        closure = _closure(function)
        if function is not self.without_defaults:
            self.add((function.__defaults__, function.__kwdefaults__))
        if self._is_library(function.__globals__.get("__name__")):
            self._text(function.__module__, function.__qualname__)
            if "<" in function.__qualname__:  # A lambda or an inner function may share its name with another.
                self._text(_own_instructions(function.__code__))
            self.add(tuple(closure.values()))
            return
        scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_NAME": function.__globals__, "LOAD_DEREF": closure}
        instructions = list(_instructions(function.__code__))
        own = _own_instructions(function.__code__)
        name = f"{function.__qualname__.rpartition('<locals>.')[2]}()"
        self.parts[name] = hashlib.sha256(repr((self.parts.get(name), own)).encode()).hexdigest()[:8]
        for place, each in enumerate(instructions):
            self._text(each.opname)
            if not isinstance(each.argval, types.CodeType):
                self.add(each.argval)
            if each.opname in scopes and each.argval in scopes[each.opname]:
                following = instructions[place + 1 : place + _LOOK_AHEAD]
                read = self._part_read(value := scopes[each.opname][each.argval], following)
                self.add(read)
                if type(value) in (bool, int, float):  # Text is left out, as it may be a secret.
                    self.parts[each.argval] = repr(value)
            elif each.opname == "IMPORT_NAME":
                self._imported(each.argval)

    def _part_read(self, value: Any, following: Sequence[dis.Instruction]) -> Any:
        """Of `args.scale` or `config["lr"]`, only that part. A list that is only appended to is not read at all."""
        if len(following) < 2 or (isinstance(value, types.ModuleType) and self._is_library(value.__name__)):
            return value
        first, name = following[0], following[0].argval
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if type(value) is list and name == "append":
                return None
            members = value if isinstance(value, Mapping) and not hasattr(type(value), name) else _members(value)
            rest = following[1:]
        elif first.opname == "LOAD_CONST" and following[1].opname == "BINARY_SUBSCR" and isinstance(value, Mapping):
            members, rest = value, following[2:]
        else:
            return value
        return self._part_read(members[name], rest) if name in members else value

    def _imported(self, name: str) -> None:
        """A module of the user's that a function imports for itself. It may not be loaded yet, so its text counts."""
        package, *inner = name.split(".")
        spec = importlib.util.find_spec(package) if package and package != "__main__" else None
        for root in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
            path = Path(root or "none", *inner)
            for file in (path.with_suffix(".py"), path / "__init__.py"):
                if root and not root.startswith(_LIBRARIES) and file.is_file():
                    self.digest.update(file.read_bytes())


def _members(value: Any) -> Mapping[str, Any]:
    """Those of a class do not count, as its methods may read all the others."""
    return {} if isinstance(value, type) else getattr(value, "__dict__", {})


def _closure(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


@functools.lru_cache(1024)
def _own_instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    return [(each.opname, each.argval) for each in _instructions(code) if isinstance(each.argval, (*_PLAIN, tuple))]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        if instruction.opname != "EXTENDED_ARG":
            yield instruction
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
