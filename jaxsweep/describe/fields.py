"""One hyperparameter: what its annotation allows, and whether its values can share a program."""

import collections.abc
import dataclasses
import enum
import math
import numbers
import pkgutil
import types
import typing
from typing import Any, Literal

import jax
import numpy as np

from jaxsweep.describe.task import BATCHED, STATIC, WEIGHT
from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.values import rounding
from jaxsweep.values.labels import doubles, is_array, key_of, label, tuples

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
_TRUTHS = ("true", "false", "yes", "no", "on", "off")


@dataclasses.dataclass(frozen=True)
class Field:
    """A hyperparameter, named by its dotted path.

    Attributes:
        is_list: Its annotation or its default is a list, so a run gets one.
    """

    name: str
    default: Any
    kind: Kind
    ndim: int = 0
    options: tuple[Any, ...] = ()
    marker: str | None = None
    nullable: bool = False
    dtype: Any = None
    is_list: bool = False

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
        valid = marker != BATCHED or options or hint in (int, float)
        require(valid, f"{name}: `Batched` needs `int`, a `Literal` or an `Enum`.")
        kind: Kind = "option" if options else _KINDS.get(origin or hint, "any")
        if kind == "any":  # An int default may stand for a float, so that one is left to the values.
            like = np.ndarray if is_array(default) else type(default)
            kind = _KINDS[like] if like in (float, np.ndarray, tuple, list) else "any"
        ndim = 0
        if hasattr(hint, "dims"):  # jaxtyping's Float[Array, "rows columns"]
            ndim, kind = len(hint.dims), "array"
        elif kind == "array" and default is not REQUIRED and default is not None:
            ndim = _depth(default)
        elif kind in ("array", "tuple"):
            ndim = max(1, _depth(default))
        dtype = _declared_dtype(hint, default) if kind == "array" else None
        return cls(name, default, kind, ndim, options, marker, nullable, dtype, list in (origin or hint, type(default)))

    def axis(self, given: Any) -> list[Any]:
        """The distinct values in a grid's entry, which is an axis if it is deeper than the field."""
        require_unmasked(given, self.name)
        if is_array(given) and given.ndim == 1 and not self.ndim:
            given = np.asarray(given)  # Far quicker than taking its scalars one by one.
            values = (rounding.meant(given) if given.dtype.kind == "f" else given).tolist()
        else:
            values = _without_rounding(list(given) if _depth(given) > self.ndim else [given])
        require(values, f"{self.name} has an empty axis. Give it at least one value.")
        return list({key_of(value): value for value in map(self.coerce, values)}.values())

    def first(self) -> Any:
        """The default, in the form that it would have in a grid."""
        require(self.default is not REQUIRED, f"{self.name} has no default. Give it a value in the grid.")
        return self.coerce(_without_rounding([self.default])[0])

    def coerce(self, value: Any) -> Any:
        """The one form of a value, so that `1`, `1.0` and `np.float64(1)` are the same run."""
        if value is None and (self.nullable or self.kind == "any"):
            return None
        if type(value) is not float and is_array(value):
            require_unmasked(value, self.name)
            value = value if value.ndim else value.item()
        match self.kind:
            case "float" | "any" if isinstance(value, float):
                if math.isnan(value):
                    raise ConfigError(f"{self.name} is NaN. Give it a number.")
                return value + 0.0  # -0.0 becomes 0.0
            case "float" if _is_number(value):
                return float(value)
            case "int" if _is_number(value) and (isinstance(value, int) or float(value).is_integer()):
                return int(value)
            case "bool" | "str" if type(value).__name__ == self.kind:
                return value
            case "array" if _depth(value) == self.ndim or not self.ndim:
                array = self._array(value)
                return array if array.ndim or array.dtype != np.float64 else array.item()
            case "tuple" if _depth(value):
                return tuples(value)
            case "option":
                return self._option(value)
            case "callable" if isinstance(value, str):
                return resolve(value, self.name)
            case "callable" if callable(value):
                return value
            case "any" if isinstance(self.default, bool) and isinstance(value, str) and value.lower() in _TRUTHS:
                raise ConfigError(f"{self.name} must be true or false. The text {value!r} would count as true.")
            case "any":
                return tuples(value)
        rank = f" with {self.ndim} dimension(s)" if self.kind == "array" else ""
        raise ConfigError(f"{self.name} must be {_EXPECTED[self.kind]}{rank}, not {value!r}.")

    def _array(self, value: Any) -> np.ndarray:
        invalid = f"{self.name} must be an array of numbers with rows of one length."
        try:
            given = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise ConfigError(invalid) from error
        require(given.dtype.kind in "biufcV", invalid)
        require(not np.isnan(given).any(), f"{self.name} holds a NaN.")
        # A list has no type of its own, and its whole numbers stand for floats.
        own = _kept_dtype(given.dtype) if is_array(value) or given.dtype.kind in "bc" else np.dtype(float)
        dtype = own if self.dtype is None else self.dtype
        array = given if dtype.kind == "c" else given.real
        array = doubles(array) if dtype == np.float64 else array.astype(dtype)
        exact = dtype.kind in "biu" or given.dtype.kind == "c"
        require(not exact or np.array_equal(array, given), f"{self.name} holds numbers of type {dtype}, not {value!r}.")
        return array

    def _option(self, value: Any) -> Any:
        exactly = [option for option in self.options if key_of(option) == key_of(value)]
        for option in exactly or self.options:
            if value == option or value == label(option):
                return option
        raise unknown(f"value of {self.name}", value, map(label, self.options))

    def handed(self, value: Any) -> Any:
        """A value as the user's code gets it."""
        return _lists(value) if self.is_list and self.kind != "array" else value

    def traced(self, value: Any) -> np.ndarray | float | int | None:
        """What a program receives for this value, or None if the value is compiled into the program."""
        if self.marker == STATIC or value is None or (self.marker == WEIGHT and value == 0):
            return None
        if self.marker == BATCHED and not self.options:
            return value
        if self.marker == BATCHED:
            return [key_of(option) for option in self.options].index(key_of(value))
        return value if self.kind != "option" and isinstance(value, float | np.ndarray) else None


def resolve(path: str, name: str) -> Any:
    """The object at an import path such as `my_module.train`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{name}: cannot import '{path}': {error}.") from error


def require_unmasked(value: Any, name: str) -> None:
    require(
        not np.ma.is_masked(value),
        f"{name} is a masked array, and JAX has no masks. Give its `filled()` values and its `mask` as two arrays.",
    )


def _declared_dtype(hint: Any, default: Any) -> Any:
    """The type of an array field's numbers, where its annotation or its default has one."""
    if names := getattr(hint, "dtypes", None):  # jaxtyping's, which may allow several kinds
        kinds = {str(name).rstrip("0123456789_").removeprefix("u") for name in names} if type(names) is tuple else {}
        for kind, dtype in (("float", np.float64), ("complex", np.complex128), ("int", np.int64), ("bool", bool)):
            if kind in kinds:
                return None if kind == "float" and "int" in kinds else np.dtype(dtype)
    return _kept_dtype(np.asarray(default).dtype) if is_array(default) and default.ndim else None


def _kept_dtype(dtype: np.dtype) -> np.dtype:
    """Single and double floats are one type, which is narrowed to the task's precision. Others stay as they are."""
    return {np.dtype("f4"): np.dtype("f8"), np.dtype("c8"): np.dtype("c16")}.get(dtype, dtype)


def _without_rounding(values: list[Any]) -> list[Any]:
    """The values of an axis, with each float as its author meant it."""
    if not set(map(type, values)) <= {float, int, str, bool, type(None)}:
        values = [np.asarray(value)[()] if is_array(value) and not value.ndim else value for value in values]
    values = list(values)
    for kind in set(map(type, values)) & {float, np.float64, np.float32, np.float16}:
        places = [place for place, value in enumerate(values) if type(value) is kind]
        meant = rounding.meant(np.array([values[place] for place in places]))
        for place, value in zip(places, meant.tolist(), strict=True):
            values[place] = value
    return values


def _lists(value: Any) -> Any:
    return list(map(_lists, value)) if type(value) is tuple else value


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _depth(value: Any) -> int:
    if type(value) in (list, tuple, range):
        items = value[:1] if isinstance(value, range) else value
        return 1 + max((_depth(item) for item in items if type(item) is not float), default=0)
    return value.ndim if is_array(value) else 0
