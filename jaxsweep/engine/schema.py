"""The fields of a task or a function, and how to build one run from their values."""

import contextlib
import dataclasses
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jaxsweep.engine.fields import REQUIRED, Field
from jaxsweep.engine.task import Call, Task
from jaxsweep.errors import ConfigError, require, unknown

RESERVED = ("seed", "status", "block", "exception", "run", "sweep", "diverged_step", "best_step", "pruned_step")


@dataclasses.dataclass(frozen=True)
class _Node:
    construct: Callable[..., Any]
    children: Mapping[str, "Field | _Node"]

    def fields(self) -> Iterator[Field]:
        for child in self.children.values():
            yield from child.fields() if isinstance(child, _Node) else [child]

    def build(self, values: Mapping[str, Any], check: bool) -> Any:
        built = self.construct(
            **{
                name: child.build(values, check) if isinstance(child, _Node) else values[child.name]
                for name, child in self.children.items()
            }
        )
        if check and self._has_check():
            built.check()
        return built

    def _has_check(self) -> bool:
        check = getattr(self.construct, "check", None)
        return callable(check) and check is not Task.check

    def has_checks(self) -> bool:
        return self._has_check() or any(c.has_checks() for c in self.children.values() if isinstance(c, _Node))


class Schema:
    """A function `f(key, ...)`, a `Task` class or a `Task` instance, seen as a flat list of fields."""

    def __init__(self, task: Any) -> None:
        origin = type(task) if isinstance(task, Task) else task
        self.is_function = not (isinstance(origin, type) and issubclass(origin, Task))
        self.takes_data = True
        if self.is_function:
            require(callable(task), f"A sweep needs a function or a jaxsweep.Task, not {task!r}.")
            while isinstance(origin, functools.partial):
                origin = origin.func
            self._root = self._function(task, getattr(inspect.unwrap(origin), "__globals__", {}))
        else:
            declared = "__dataclass_fields__" in vars(origin)
            require(
                declared or (dataclasses.is_dataclass(origin) and not inspect.get_annotations(origin)),
                f"Decorate {origin.__name__} with @dataclasses.dataclass(frozen=True).",
            )
            self._root = _dataclass(task, "")
        self.name: str = getattr(origin, "__name__", type(origin).__name__)
        self.path = f"{getattr(origin, '__module__', '')}.{self.name}"
        self.float64 = bool(getattr(task, "float64", False))
        self.optional = tuple(getattr(task, "optional", ()))
        self.fields = {field.name: field for field in self._root.fields()}
        for name in self.fields:
            require(
                name not in RESERVED and not name.startswith("_"),
                f"A field cannot be called '{name}': the table uses that name. Rename it.",
            )

    def _function(self, function: Callable[..., Any], namespace: dict[str, Any]) -> _Node:
        parameters = list(inspect.signature(function).parameters.values())
        require(
            parameters and parameters[0].kind != inspect.Parameter.KEYWORD_ONLY,
            "The function's first parameter must be its random key: f(key, ...).",
        )
        takes_data = self.takes_data = any(parameter.name == "data" for parameter in parameters[1:])
        children = {
            p.name: _child(p.name, p.annotation, REQUIRED if p.default is p.empty else p.default, namespace)
            for p in parameters[1:]
            if p.name != "data" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        return _Node(lambda **arguments: Call(function, arguments, takes_data), children)

    def field(self, name: str) -> Field:
        require(name != "seed", "Seeds are not a field: use `seeds`, with a count or a list.")
        if name not in self.fields:
            raise unknown("field", name, self.fields)
        return self.fields[name]

    def build(self, values: Mapping[str, Any]) -> Task:
        return self._root.build(values, check=False)

    def check(self, configurations: Iterator[Mapping[str, Any]]) -> None:
        """Runs the `check` methods of the task and its parts on each configuration."""
        if self._root.has_checks():
            for values in configurations:
                try:
                    self._root.build(values, check=True)
                except ValueError as error:
                    raise ConfigError(str(error)) from error


def _dataclass(source: Any, prefix: str) -> _Node:
    cls = source if isinstance(source, type) else type(source)
    children = {}
    for field in dataclasses.fields(source):
        if field.init:
            default = getattr(source, field.name, REQUIRED)
            if default is REQUIRED and field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            owner = next(base for base in cls.__mro__ if field.name in inspect.get_annotations(base))
            namespace = vars(sys.modules[owner.__module__]) if owner.__module__ in sys.modules else {}
            children[field.name] = _child(prefix + field.name, field.type, default, namespace)
    return _Node(cls, children)


def _child(name: str, hint: Any, default: Any, namespace: dict[str, Any]) -> Field | _Node:
    if isinstance(hint, str):
        # One at a time, so that a name imported only for type checkers costs only its own annotation.
        with contextlib.suppress(NameError, SyntaxError):
            holder = types.SimpleNamespace(__annotations__={name: hint})
            hint = typing.get_type_hints(holder, namespace, include_extras=True)[name]
    nested = hint if default is REQUIRED else default
    # A callable dataclass, such as a Flax module, is one value and not a group of fields.
    is_class = isinstance(nested, type)
    if dataclasses.is_dataclass(nested) and is_class == (default is REQUIRED) and "__call__" not in dir(nested):
        return _dataclass(nested, f"{name}.")
    return Field.annotated(name, hint, default)
