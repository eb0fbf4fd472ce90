"""The fields of a task or a function, and how to build one run from their values."""

import contextlib
import dataclasses
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jaxsweep.describe.fields import REQUIRED, Field
from jaxsweep.describe.task import STATIC, Call, Task
from jaxsweep.errors import require, unknown
from jaxsweep.values import configs, fingerprints, labels
from jaxsweep.values.paths import RESERVED


@dataclasses.dataclass(frozen=True)
class _Node:
    construct: Callable[..., Any]
    children: Mapping[str, "Field | _Node"]

    def fields(self) -> Iterator[Field]:
        for child in self.children.values():
            yield from child.fields() if isinstance(child, _Node) else [child]

    def constructors(self) -> Iterator[Callable[..., Any]]:
        yield self.construct
        for child in self.children.values():
            if isinstance(child, _Node):
                yield from child.constructors()

    def build(self, values: Mapping[str, Any], check: bool) -> Any:
        built = self.construct(
            **{
                name: child.build(values, check) if isinstance(child, _Node) else child.handed(values[child.name])
                for name, child in self.children.items()
            }
        )
        if check and _has_check(self.construct):
            built.check()
        return built


def _has_check(construct: Any) -> bool:
    check = getattr(construct, "check", None)
    return callable(check) and check is not Task.check


class Schema:
    """A function `f(key, ...)`, a `Task` class or a `Task` instance, seen as a flat list of fields.

    Attributes:
        parts: For each field that is a part of a config, the field that holds that config.
    """

    def __init__(self, task: Any) -> None:
        origin = type(task) if isinstance(task, Task) else task
        self.is_function = not (isinstance(origin, type) and issubclass(origin, Task))
        self.takes_data = True
        if self.is_function:
            require(callable(task), f"A sweep needs a function or a jaxsweep.Task, not {task!r}.")
            origin = _layers(task)[-1]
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
        self._task, self.origin = task, origin
        self.has_checks = any(map(_has_check, self._root.constructors()))
        self.fields = {field.name: field for field in self._root.fields()}
        self.parts: dict[str, str] = {}
        self._configs = {name: field.default for name, field in self.fields.items()}
        self._own_fields = list(self.fields)
        self._data_fields: list[str] = []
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
        data = next((parameter for parameter in parameters[1:] if parameter.name == "data"), None)
        self.takes_data = data is not None
        call = functools.partial(Call, function, needs_data=data is not None and data.default is data.empty)
        for setting in ("float64", "optional"):
            if owners := [layer for layer in _layers(function) if hasattr(layer, setting)]:
                call = functools.partial(call, **{setting: getattr(owners[0], setting)})
        children = {
            p.name: _child(p.name, p.annotation, REQUIRED if p.default is p.empty else p.default, namespace)
            for p in parameters[1:]
            if p.name != "data" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        return _Node(lambda **arguments: call(arguments), children)

    def field(self, name: str) -> Field:
        """A part of a config becomes a field when it is first asked for."""
        require(name != "seed", "Seeds are not a field: use `seeds`, with a count or a list.")
        if name not in self.fields:
            if (holder := self.holder(name)) is None:
                raise unknown("field", name, self.fields)
            default = configs.part(self._configs[holder], name.removeprefix(f"{holder}."), f"{holder}.")
            self.fields[name], self.parts[name] = Field.annotated(name, Any, default), holder
        return self.fields[name]

    def holder(self, name: str) -> str | None:
        """The field whose config a dotted name leads into."""
        holders = (field for field, config in self._configs.items() if isinstance(config, Mapping))
        return next((field for field in holders if name.startswith(f"{field}.")), None)

    def note_configs(self, grid: Mapping[str, Any]) -> None:
        """A config that a grid gives says which parts there are, in place of the field's default."""
        for name in grid.keys() & self._configs.keys():
            first = grid[name][0] if isinstance(grid[name], list | tuple) and grid[name] else grid[name]
            if isinstance(first, Mapping):
                self._configs[name] = first

    def choose_data_by(self, names: Sequence[str]) -> None:
        """Adds fields that pick a run's data. The shared data is then a dict, by the `data_key` of their values."""
        self._data_fields = list(names)
        self.fields |= {name: Field(name, None, "any", marker=STATIC, nullable=True) for name in names}

    def data_for(self, values: Mapping[str, Any], shared: Any) -> Any:
        return shared[data_key([values[name] for name in self._data_fields])] if self._data_fields else shared

    def _with_parts(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        whole = dict(values)
        for holder in set(self.parts.values()):
            names = sorted(name for name, each in self.parts.items() if each == holder)
            changes = {name.removeprefix(f"{holder}."): values[name] for name in names}
            whole[holder] = configs.replaced(values[holder], changes)
        return whole

    def plain_defaults(self) -> dict[str, str]:
        """Those that are numbers, text or None, as a table would spell them."""
        found = {name: field.default for name, field in self.fields.items()}
        return {
            name: labels.text(value) for name, value in found.items() if isinstance(value, int | float | str | None)
        }

    def build(self, values: Mapping[str, Any]) -> Task:
        return self._root.build(self._with_parts(values), check=False)

    def refusal(self, values: Mapping[str, Any]) -> str:
        """Why the `check` of the task, or of one of its parts, refuses a configuration. Empty if none does."""
        try:
            self._root.build(self._with_parts(values), check=True)
        except ValueError as error:
            return str(error) or "`check` refuses these values."
        return ""

    def code(self) -> fingerprints.Code:
        """A digest of the task's code, and of all that is bound to it apart from its fields' values."""
        if not self.is_function:
            return fingerprints.of_task(self.origin, [*self._own_fields, *self._root.constructors()])
        bound = [
            (layer.args, {name: value for name, value in layer.keywords.items() if name not in self._root.children})
            for layer in _layers(self._task)[:-1]
        ]
        data = inspect.signature(self._task).parameters["data"].default if self.takes_data else None
        nested = list(self._root.constructors())[1:]
        return fingerprints.of_task(self.origin, [*self._own_fields, *filter(any, bound), data, *nested])


def data_key(values: Sequence[Any]) -> str:
    return ", ".join(labels.text(labels.label(labels.tuples(value))) for value in values)


def _layers(function: Any) -> list[Any]:
    """A function's partial applications from the outside in, and then the function itself."""
    return [function, *_layers(function.func)] if isinstance(function, functools.partial) else [function]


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
