"""A value as it stands in a table. Its label follows from the value, and not from its place in a grid."""

import collections
import dataclasses
import enum
import hashlib
import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxsweep.values import configs, rounding
from jaxsweep.values.fingerprints import fingerprint

_SHOWN_NUMBERS, _MARK_LENGTH = 16, 6
# An address, an ellipsis or a rounded array in a value's text: another value could have the same text.
_INEXACT = re.compile(r"<|\.\.\.|[aA]rray\(")


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a table of configurations keeps in its `attrs`, so that its rows can be a grid.

    Attributes:
        fixed: The label of each field that has one value in all rows.
        repeated: The labels of each axis that a row stands for all values of.
        values: For each field, the values behind its labels, if they are still at hand.
    """

    KEY = "jaxsweep"
    fixed: dict[str, Any]
    repeated: dict[str, list[Any]]
    values: Mapping[str, Mapping[str, Any]]

    def __deepcopy__(self, memo: Any) -> "Origin":
        return self  # pandas copies `attrs` with every operation.


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool | enum.Enum)


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "ndim") and not isinstance(value, type)


def tuples(value: Any) -> Any:
    """Lists and arrays, at any depth, as tuples."""
    if is_array(value):
        array = np.asarray(value)
        value = (doubles(array) if array.dtype.kind == "f" else array).tolist()
    return tuple(map(tuples, value)) if type(value) in (list, tuple, range) else value


def doubles(array: np.ndarray) -> np.ndarray:
    """In double precision. An array that is small enough to have been typed gets the numbers that were meant."""
    if array.dtype.kind == "f" and array.size <= _SHOWN_NUMBERS:
        return rounding.meant(array.ravel()).reshape(array.shape)
    return np.asarray(array.astype(np.float64) + 0.0)


def is_plain(value: Any) -> bool:
    """Whether its label says all that there is to it."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str | np.ndarray)


def label(value: Any) -> Any:
    """A number, a bool, text or None. Text that could stand for several values ends with a mark of this one.

    >>> label((1, "a")), label({"b": 1, "a": 2.0}), label(np.tanh), label(2**64)
    ('[1, a]', "{'a': 2.0, 'b': 1}", 'tanh', '18446744073709551616')
    """
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if not value.ndim:
            return label(value.item())
        if value.size <= _SHOWN_NUMBERS:
            return json.dumps(value.tolist(), default=str)
        return f"{'×'.join(map(str, value.shape))} array {hashlib.sha256(value.tobytes()).hexdigest()[:8]}"
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return f"[{', '.join(str(label(item)) for item in value)}]"
    if name := getattr(value, "__name__", None):
        made = name == "<lambda>" or (getattr(value, "__closure__", None) and not _is_exported(value))
        return marked(name, value) if made else name
    text = " ".join(re.sub(r" at 0x\w+", "", repr(_in_order(configs.plain(value)))).split())
    return marked(text, value) if _INEXACT.search(text) else text


def _is_exported(function: Any) -> bool:
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(module, function.__name__, None) is function


def _in_order(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_order(value[key]) for key in sorted(value, key=repr)}
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value


def marked(name: Any, value: Any) -> str:
    mark = f" #{fingerprint(value).digest[:_MARK_LENGTH]}"
    return f"{str(name).removesuffix(mark)}{mark}"


def text(name: Any) -> str:
    """A label in a column that also holds text. A whole number has one spelling."""
    return str(int(name) if isinstance(name, float) and name.is_integer() and abs(name) < 1e16 else name)


def of_levels(levels: Sequence[Any]) -> list[Any]:
    """A distinct label for each distinct value of a field, all numbers or all text."""
    if set(map(type, levels)) == {float}:
        return list(levels)
    names = [label(level) for level in levels]
    kinds = {"number" if is_number(name) else type(name) for name in names if name is not None}
    if len(kinds) > 1:
        names = [name if name is None else text(name) for name in names]
    counts = collections.Counter(names)
    names = [marked(name, level) if counts[name] > 1 else name for name, level in zip(names, levels, strict=True)]
    # What is left are objects that cannot be looked into, and only their order tells those apart.
    seen: collections.Counter[Any] = collections.Counter()
    for index, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            names[index] = f"{name} ({seen[name]})"
    return names


def key_of(value: Any) -> Any:
    """Equal for values that make the same run."""
    if type(value) is float:
        return value
    if value is None or isinstance(value, int | str | enum.Enum):
        return type(value), value
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if type(value) is tuple:
        return tuple, *map(key_of, value)
    found = fingerprint(value)
    if found.complete:
        return str(label(value)), found.digest
    try:
        hash(value)
    except TypeError:
        return id(value), "unhashable"
    return type(value), value
