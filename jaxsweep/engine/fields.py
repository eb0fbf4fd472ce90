"""One hyperparameter: what its annotation allows, and whether its values can share a program."""

import collections.abc
import dataclasses
import enum
import hashlib
import json
import math
import numbers
import pkgutil
import re
import types
import typing
from typing import Any, Literal

import jax
import numpy as np

from jaxsweep.engine.task import BATCHED, STATIC, WEIGHT
from jaxsweep.errors import ConfigError, require, unknown

REQUIRED: Any = type("Required", (), {})()
Kind = Literal["float", "array", "int", "bool", "str", "option", "tuple", "callable", "any"]
_KINDS: dict[Any, Kind] = {
    float: "float",
    int: "int",
    bool: "bool",
    str: "str",
    np.ndarray: "array",
    jax.Array: "array",
    tuple: "tuple",
    list: "tuple",
    collections.abc.Sequence: "tuple",
    collections.abc.Callable: "callable",
}
_EXPECTED = {
    "float": "a number",
    "array": "an array of numbers",
    "int": "a whole number",
    "bool": "true or false",
    "str": "text",
    "tuple": "a list",
    "callable": "a function, or its import path",
}


@dataclasses.dataclass(frozen=True)
class Field:
    """A hyperparameter, named by its dotted path."""

    name: str
    default: Any
    kind: Kind
    ndim: int = 0
    options: tuple[Any, ...] = ()
    marker: str | None = None
    nullable: bool = False

    @classmethod
    def annotated(cls, name: str, hint: Any, default: Any) -> "Field":
        marker, nullable = None, default is None
        while True:
            origin, args = typing.get_origin(hint), typing.get_args(hint)
            if origin is typing.Annotated:
                hint, marker = args[0], next((m for m in args[1:] if m in (STATIC, BATCHED, WEIGHT)), marker)
            elif origin in (typing.Union, types.UnionType):
                members = [arg for arg in args if arg is not type(None)]
                nullable |= len(members) < len(args)
                hint = members[0] if len(members) == 1 else Any
            else:
                break
        options = args if origin is Literal else tuple(hint) if isinstance(hint, enum.EnumMeta) else ()
        require(options or marker != BATCHED, f"{name}: `Batched` needs a `Literal` or an `Enum`.")
        kind: Kind = "option" if options else _KINDS.get(origin or hint, "any")
        if kind == "any":  # An int default may stand for a float, so that one is left to the values.
            like = np.ndarray if _is_array(default) else type(default)
            kind = _KINDS[like] if like in (float, np.ndarray, tuple, list) else "any"
        ndim = 0
        if hasattr(hint, "dims"):  # jaxtyping's Float[Array, "rows columns"]
            ndim = len(hint.dims)
            kind = "array" if ndim else "float"
        elif kind in ("array", "tuple"):
            ndim = max(1, _depth(default))
        return cls(name, default, kind, ndim, options, marker, nullable)

    def axis(self, given: Any) -> list[Any]:
        """The distinct values in a grid's entry, which is an axis if it is deeper than the field."""
        if isinstance(given, np.ndarray) and given.ndim == 1 and not self.ndim:
            given = given.tolist()  # Far quicker than taking NumPy's scalars one by one.
        values = list(given) if _depth(given) > self.ndim else [given]
        require(values, f"{self.name} has an empty axis. Give it at least one value.")
        if self.kind == "any" and any(isinstance(value, float | np.floating) for value in values):
            values = [float(value) if _is_number(value) else value for value in values]
        return list({key_of(value): value for value in map(self.coerce, values)}.values())

    def coerce(self, value: Any) -> Any:
        """The one form of a value, so that `1`, `1.0` and `np.float64(1)` are the same run."""
        if value is None and (self.nullable or self.kind == "any"):
            return None
        if type(value) is not float and _is_array(value) and value.ndim == 0:
            value = value.item()
        match self.kind:
            case "float" | "any" if isinstance(value, float):
                if math.isnan(value):
                    raise ConfigError(f"{self.name} is NaN. Give it a number.")
                return value + 0.0  # -0.0 becomes 0.0
            case "float" if _is_number(value):
                return float(value)
            case "int" if _is_number(value) and float(value).is_integer():
                return int(value)
            case "bool" | "str" if type(value).__name__ == self.kind:
                return value
            case "array" if _depth(value) == self.ndim:
                return self._array(value)
            case "tuple" if _depth(value):
                return _tuples(value)
            case "option":
                return self._option(value)
            case "callable" if isinstance(value, str):
                return resolve(value, self.name)
            case "callable" if callable(value):
                return value
            case "any":
                return _tuples(value)
        rank = f" with {self.ndim} dimension(s)" if self.kind == "array" else ""
        raise ConfigError(f"{self.name} must be {_EXPECTED[self.kind]}{rank}, not {value!r}.")

    def _array(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value, dtype=np.float64) + 0.0
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{self.name} must be an array of numbers with rows of one length.") from error
        require(not np.isnan(array).any(), f"{self.name} holds a NaN.")
        return array

    def _option(self, value: Any) -> Any:
        for option in self.options:
            if value == option or value == label(option):
                return option
        raise unknown(f"value of {self.name}", value, map(label, self.options))

    def traced(self, value: Any) -> np.ndarray | float | int | None:
        """What a program receives for this value, or None if the value is compiled into the program."""
        if self.marker == STATIC or value is None or (self.marker == WEIGHT and value == 0):
            return None
        if self.marker == BATCHED:
            return self.options.index(value)
        return value if self.kind != "option" and isinstance(value, float | np.ndarray) else None


def resolve(path: str, name: str) -> Any:
    """The object at an import path such as `my_module.train`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{name}: cannot import '{path}': {error}.") from error


def key_of(value: Any) -> Any:
    """Equal for values that make the same run."""
    if type(value) is float:
        return value
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    try:
        hash(value)
    except TypeError:
        return id(value), "unhashable"
    return type(value), value


def label(value: Any) -> Any:
    """A value as it stands in a table: a number, a bool, text or None."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.size <= 16:
            return json.dumps(value.tolist())
        return f"{'×'.join(map(str, value.shape))} array {hashlib.sha256(value.tobytes()).hexdigest()[:8]}"
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return f"[{', '.join(str(label(item)) for item in value)}]"
    return getattr(value, "__name__", None) or " ".join(re.sub(r" at 0x\w+", "", repr(value)).split())


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "ndim")


def _depth(value: Any) -> int:
    if type(value) in (list, tuple, range):
        items = value[:1] if isinstance(value, range) else value
        return 1 + max((_depth(item) for item in items if type(item) is not float), default=0)
    return value.ndim if _is_array(value) else 0


def _tuples(value: Any) -> Any:
    if _is_array(value):
        value = np.asarray(value).tolist()
    return tuple(map(_tuples, value)) if type(value) in (list, tuple, range) else value
