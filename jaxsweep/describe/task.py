"""What an author writes: one run."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn, TypeVar

import jax
import jax.numpy as jnp

from jaxsweep.errors import require, unknown

T = TypeVar("T")

STATIC, BATCHED, WEIGHT = "jaxsweep.Static", "jaxsweep.Batched", "jaxsweep.Weight"

Static = Annotated[T, STATIC]
"""`Static[float]` stays a Python number, as any float does whose value the code needs. Each value is traced apart."""

Batched = Annotated[T, BATCHED]
"""`Batched[Literal["a", "b"]]` is a choice whose options share one program. Read it with `select`.

`Batched[int]` is a traced integer, for an index that takes thousands of values.
"""

Weight = Annotated[float, WEIGHT]
"""A batched float whose zero is compiled apart, so that `is_zero` can skip the term that it weighs."""


class Task:
    """A long run: a frozen dataclass of hyperparameters with pure methods.

    The engine calls `data` and `init` once, `step` `steps` times and `evaluate` once, each with its own
    key. Give `steps` as a field or a property. A task without `step` is evaluated straight from `init`.
    The attributes below may be fields or properties too.

    Attributes:
        keep_best: A metric of `step` or `validate`. `evaluate` then gets the state returned with its lowest value.
        maximize: Keep the state with the highest value instead. `best` and searches then maximise that metric.
        float64: Compute in double precision.
        optional: Metrics and arrays that may be NaN or infinite without marking the run as diverged.
        validate_every: `validate` is called after every so many steps.
        patience: A run stops once the `keep_best` metric has been computed so many times without improving.
    """

    keep_best: ClassVar[str | None] = None
    maximize: ClassVar[bool] = False
    float64: ClassVar[bool] = False
    optional: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:

        @property
        def steps(self) -> int: ...

    def check(self) -> None:
        """Raises `ValueError` for impossible values. Called with plain numbers, before any work.

        Nested dataclasses may have a `check` too.
        """

    def data(self, key: jax.Array, shared: Any) -> Any:
        """This run's data, from the `data` that the sweep shares among all runs."""
        return shared

    def init(self, key: jax.Array, data: Any) -> Any:
        """The first state: any pytree, which may hold Equinox and NNX objects."""
        return None

    def step(self, key: jax.Array, state: Any, data: Any) -> tuple[Any, Mapping[str, Any]]:
        """The next state, and scalar metrics to record as curves."""
        raise NotImplementedError

    def validate(self, key: jax.Array, state: Any, data: Any) -> Mapping[str, Any]:
        """Scalar metrics that are too costly for every step. What it does to the state is thrown away."""
        raise NotImplementedError

    def evaluate(self, key: jax.Array, state: Any, data: Any) -> Mapping[str, Any]:
        """The run's results. Scalars become columns; arrays and pytrees are stored."""
        raise NotImplementedError(f"{type(self).__name__} needs an `evaluate` method.")


@dataclasses.dataclass(frozen=True)
class Call(Task):
    """A plain function with its arguments: a task with no steps."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    needs_data: bool
    float64: bool = False  # type: ignore[misc]
    optional: tuple[str, ...] = ()  # type: ignore[misc]

    def evaluate(self, key: jax.Array, state: Any, data: Any) -> Mapping[str, Any]:
        # If the sweep has no data, the function keeps what is bound to it or is its default.
        passed = {"data": data} if self.needs_data or data is not None else {}
        return self.function(key, **self.arguments, **passed)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """What a `Batched` field holds while it is traced. Comparing it with an option gives a traced bool."""

    options: tuple[Any, ...]
    index: jax.Array | int

    def __eq__(self, option: object) -> Any:
        if isinstance(option, Choice):
            return select(option, {each: each in self.options and self == each for each in option.options})
        if option not in self.options:
            raise unknown("option", option, self.options)
        return self.index == self.options.index(option)

    def __ne__(self, option: object) -> Any:
        return (self == option) ^ True

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("A Batched field has no Python value.")

    __bool__ = __str__ = __format__ = __hash__ = _refuse


def select(choice: Any, values: Mapping[Any, T]) -> T:
    """The value for a `Batched` field's option. The values are pytrees of one shape.

    >>> select("grounded", {"full": 2, "grounded": 1})
    1
    """
    if not isinstance(choice, Choice):
        return values[choice]
    if isinstance(choice.index, int):
        return values[choice.options[choice.index]]
    missing = [option for option in choice.options if option not in values]
    require(not missing, f"`select` has no value for {missing}.")
    ordered = [values[option] for option in choice.options]
    return jax.tree.map(lambda *leaves: jnp.stack(jnp.broadcast_arrays(*leaves))[choice.index], *ordered)


def is_zero(weight: Any) -> bool:
    """Whether a `Weight` field is zero, as a Python bool."""
    return isinstance(weight, int | float) and weight == 0


def fold_in(key: jax.Array, *values: Any) -> jax.Array:
    """A key that also depends on some float fields, so that their configurations draw independently."""
    for value in values:
        key = jax.random.fold_in(key, jax.lax.bitcast_convert_type(jnp.float32(value), jnp.uint32))
    return key


def streams(seed: int | jax.Array) -> jax.Array:
    """The keys of `data`, `init`, `step` and `evaluate`.

    Step `i`, counted from zero, gets its key with `i` folded in. `validate` after it gets the last key in that way.
    """
    return jax.random.split(jax.random.key(seed), 4)
