"""What a task says about how it is to be run. Any of it may be an attribute, a field or a property."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxsweep.describe.schema import Schema
from jaxsweep.describe.task import BATCHED, Choice, Task
from jaxsweep.errors import is_whole, require, require_flag


class Settings(NamedTuple):
    """`steps`, `validate_every` and `patience` are zero where they do not apply."""

    steps: int
    keep_best: str | None
    maximize: bool
    float64: bool
    optional: tuple[str, ...]
    validate_every: int
    patience: int

    @classmethod
    def of(cls, task: Task) -> "Settings":
        name = type(task).__name__
        steps, keep_best, maximize, float64, optional, validate_every, patience = _given(task)
        require(
            steps is None or (is_whole(steps) and 0 < steps < 2**31),
            f"{name} needs `steps`, as a field or a property, from 1 to 2**31 - 1.",
        )
        require_flag(maximize, f"{name}.maximize")
        require_flag(float64, f"{name}.float64")
        for setting, count in {"validate_every": validate_every, "patience": patience}.items():
            valid = count is None or (is_whole(count) and 0 < count < 2**31)
            require(valid, f"{name}.{setting} must be None or a whole number from 1 up, not {count!r}.")
        names = (optional,) if isinstance(optional, str) else tuple(optional)
        counts = int(validate_every or 0), int(patience or 0)
        return cls(int(steps or 0), keep_best, bool(maximize), bool(float64), names, *counts)

    @property
    def of_program(self) -> "Settings":
        """A program serves runs of any length, so its `steps` say only whether it has any."""
        return self._replace(steps=min(1, self.steps))

    def is_optional(self, name: str) -> bool:
        """Whether a dotted name, or a tree that it is part of, is listed in `optional`."""
        return any(name == listed or name.startswith(f"{listed}.") for listed in self.optional)


def _given(task: Task) -> tuple[Any, ...]:
    steps = None if type(task).step is Task.step else getattr(task, "steps", 0)
    validate_every = getattr(task, "validate_every", None) if _validates(task) else None
    patience = getattr(task, "patience", None) if steps is not None and task.keep_best else None
    return steps, task.keep_best, task.maximize, task.float64, task.optional, validate_every, patience


def _validates(task: Task) -> bool:
    return type(task).validate is not Task.validate


def unheeded(task: Task) -> Iterator[str]:
    """A message for each setting that needs another to take effect. The task may well use the name for itself."""
    name = type(task).__name__
    if _validates(task) and not hasattr(task, "validate_every"):
        yield f"{name} has no `validate_every`, so jaxsweep never calls its `validate`."
    if hasattr(task, "validate_every") and not _validates(task):
        yield f"{name} has no `validate` method, so jaxsweep does not use its `validate_every`."
    if hasattr(task, "patience") and not task.keep_best:
        yield f"{name} has no `keep_best`, so jaxsweep does not use its `patience`."


def batched_task(schema: Schema, static: Mapping[str, Any], values: Mapping[str, Any]) -> Task:
    """The task with traced `values` in place of some of its `static` ones."""
    fields = schema.fields
    traced = {
        name: Choice(fields[name].options, value) if fields[name].marker == BATCHED and fields[name].options else value
        for name, value in values.items()
    }
    return schema.build({**static, **traced})
