"""The stand-in for a float field, and Python's arithmetic on it.

A stand-in is a number to Python and an array to JAX. What Python would have computed from it, such as `1 - decay`, is
noted as a formula, which the host computes for every run in double precision. The program gets the results as inputs.
"""

import contextlib
import dataclasses
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.values.digests import digest
from jaxsweep.values.fingerprints import is_library_file

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_UNARY = ("neg", "pos", "abs")
# What gives a number's value away, and the function that does the same to the real one.
_QUESTIONS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, str)},
    **{function.__name__: function for function in (repr, format, round, divmod)},
    "index": operator.index,
    "array": lambda value, dtype=None, copy=None: np.array(value, dtype),
}
_PYTHON_NUMBERS = (bool, int, float, np.float64, np.int64)
# Each is an input of the program. With more, as from a new rate in each turn of a loop, a trace for each value is less.
_MOST_INPUTS = 256


class NeedsValuesError(Exception):
    """The code has looked at the values of some fields, so no stand-in will do for them."""

    def __init__(self, fields: set[str]) -> None:
        self.fields = sorted(fields)


class Formula(NamedTuple):
    """One of `operator`'s functions, of constants and of other formulas by name. A field has no operation."""

    operation: str | None
    operands: tuple[Any, ...]
    kind: type
    fields: frozenset[str]

    def computed(self, known: Mapping[str, Any]) -> Any:
        operands = [known[each] if isinstance(each, str) else np.float64(each) for each in self.operands]
        with np.errstate(all="ignore"):
            return np.asarray(getattr(operator, str(self.operation))(*operands), float)


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """Attributes:
    formulas: By name, each after those that it uses. A name is a field's, or a digest of how the number is made.
    inputs: For each of the program's inputs, the name of its formula.
    """

    formulas: Mapping[str, Formula] = dataclasses.field(default_factory=dict)
    inputs: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def fields(self) -> set[str]:
        return {name for name, formula in self.formulas.items() if formula.operation is None}

    def _computed(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        known: dict[str, np.ndarray] = {}
        for name, formula in self.formulas.items():
            known[name] = formula.computed(known) if formula.operation else np.asarray(values[name], float)
        return known

    def columns(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The program's inputs, from the fields' values."""
        known = self._computed(values)
        return {name: known[each].astype(self.formulas[each].kind, copy=False) for name, each in self.inputs.items()}

    def is_regular(self, values: Mapping[str, Any], runs: int) -> np.ndarray:
        """For each run, whether all its numbers are finite. If not, Python may have raised where NumPy does not."""
        regular = np.ones(runs, bool)
        for column in self._computed(values).values():
            regular &= np.isfinite(column)
        return regular


class StandIns(unstable.Trace):
    """Those of one trace, with the fields whose values were asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[str, Number] = {}
        self.asked: set[str] = set()

    def field(self, name: str, example: float) -> "Number":
        self.numbers[name] = Number(self, name, Formula(None, (), float, frozenset([name])), np.float64(example))
        return self.numbers[name]

    def derived(self, operation: str, *operands: Any) -> "Number":
        names = tuple(each.formula_name if type(each) is Number else each for each in operands)
        name = digest(repr((operation, names)))
        if name not in self.numbers:
            numbers = [each for each in operands if type(each) is Number]
            ones = [each.formula.kind(1) if type(each) is Number else type(each)(1) for each in operands]
            fields = frozenset().union(*(each.formula.fields for each in numbers))
            formula = Formula(operation, names, type(getattr(operator, operation)(*ones)), fields)
            example = formula.computed({each.formula_name: each.example for each in numbers})
            self.numbers[name] = Number(self, name, formula, example)
        return self.numbers[name]

    def arithmetic(self, used: list["Number"]) -> Arithmetic:
        """The formulas of the numbers that reached JAX, in that order, and of all that Python computed besides."""
        if len(used) > _MOST_INPUTS:
            self.asked.update(*(each.formula.fields for each in used if each.formula.operation))
        inputs = {
            f"_number {place}" if each.formula.operation else each.formula_name: each.formula_name
            for place, each in enumerate(used)
        }
        operands = {name for each in self.numbers.values() for name in each.formula.operands if isinstance(name, str)}
        read = operands | set(inputs.values())
        kept = {name: each.formula for name, each in self.numbers.items() if each.formula.operation or name in read}
        return Arithmetic(kept, inputs)


@contextlib.contextmanager
def standing_in() -> Iterator[StandIns]:
    """Raises `NeedsValuesError` at the end if a value was asked for, whatever the code inside has caught or raised."""
    stand_ins = StandIns()
    try:
        yield stand_ins
    except Exception:
        if not stand_ins.asked:
            raise
    finally:
        stand_ins.invalidate()
    if stand_ins.asked:
        raise NeedsValuesError(stand_ins.asked)


class Number(unstable.Tracer):
    """JAX takes it for a value of some outer trace, and so lists it among the constants of what it traces."""

    def __init__(self, stand_ins: StandIns, name: str, formula: Formula, example: Any) -> None:
        super().__init__(stand_ins, jax.typeof(formula.kind(1)))
        self.formula_name, self.formula, self.example, self._line_info = name, formula, example, None

    def _answer(self) -> Any:
        """One run's value. The trace goes on with it, to find all fields that are asked for, and is then dropped."""
        self._trace.asked |= self.formula.fields
        return self.formula.kind(self.example)

    def __hash__(self) -> NoReturn:  # A cache that held it would give its results to the real number.
        self._answer()
        raise TypeError("A stand-in cannot be hashed.")

    def __deepcopy__(self, memo: Any = None) -> "Number":
        return self

    __copy__ = __deepcopy__

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """The user's own `isinstance` finds a float, so that a test of the value behind it is made, and noticed."""
        caller: Any = sys._getframe(1)
        while caller.f_globals.get("__name__") == "abc":
            caller = caller.f_back
        return Number if is_library_file(caller.f_code.co_filename) else self.formula.kind


def _operator(operation: str, reflected: bool = False) -> Callable[..., Any]:
    def method(number: Number, *others: Any) -> Any:
        if not all(type(other) is Number or type(other) in _PYTHON_NUMBERS for other in others):
            return getattr(unstable.Tracer, f"__{'r' * reflected}{operation}__")(number, *others)
        return number._trace.derived(operation, *((*others, number) if reflected else (number, *others)))

    return method


def _question(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda number, *arguments, **options: function(number._answer(), *arguments, **options)


for _name in (*_BINARY, *_COMPARISONS, *_UNARY):
    setattr(Number, f"__{_name}__", _operator(_name))
for _name in _BINARY:
    setattr(Number, f"__r{_name}__", _operator(_name, reflected=True))
for _name, _function in _QUESTIONS.items():
    setattr(Number, f"__{_name}__", _question(_function))
