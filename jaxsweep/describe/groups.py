"""Runs that can share one compiled program."""

import dataclasses
import json
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsweep.describe.grid import Runs, distinct
from jaxsweep.values import labels, rounding
from jaxsweep.values.digests import LENGTH, digest

_AS_ARRAYS = ("array", "option")


class Inputs(NamedTuple):
    """What tells one run of a program from another."""

    seed: Any
    values: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Group:
    """Attributes:
    signature: Equal for groups that are the same in this process.
    static: The label of each field that is compiled into its program.
    floats: The batched fields that are Python floats. The others are JAX arrays to a run.
    """

    signature: Hashable
    static: dict[str, str]
    example: dict[str, Any]
    title: str
    floats: list[str]
    rows: np.ndarray
    inputs: Inputs

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def description(self) -> str:
        """Its static values and batched shapes, as text that is the same in any process."""
        return json.dumps([self.static, {name: _form(column[0]) for name, column in self.inputs.values.items()}])

    def shapes(self) -> Inputs:
        """One run's inputs as `jax.jit` would see them: a number takes on the type of the array that it meets."""

        def shape(column: np.ndarray) -> jax.ShapeDtypeStruct:
            weak = column.ndim == 1 and column.dtype in (np.float64, np.int64)
            return jax.ShapeDtypeStruct(column.shape[1:], jax.dtypes.canonicalize_dtype(column.dtype), weak_type=weak)

        return jax.tree.map(shape, self.inputs)

    def named_identities(self) -> np.ndarray:
        """For runs that have no program to identify them: a digest of each one's fields and seed."""
        values = self.inputs.values | {name: rounding.keys(self.inputs.values[name]) for name in self.floats}
        prefix, columns = json.dumps([self.static, list(values)]), jax.tree.leaves((self.inputs.seed, values))
        rows = (b"".join(np.asarray(column[row]).tobytes() for column in columns) for row in range(len(self)))
        return np.array([digest(prefix.encode() + row) for row in rows], f"S{LENGTH}")

    def take(self, index: np.ndarray | slice) -> "Group":
        inputs = Inputs(self.inputs.seed[index], {name: v[index] for name, v in self.inputs.values.items()})
        return dataclasses.replace(self, rows=self.rows[index], inputs=inputs)


def _form(value: Any) -> tuple[Any, ...]:
    """The shape of a traced value, and its type unless that is the usual one."""
    if not isinstance(value, np.ndarray):
        return ()
    return value.shape if value.dtype == np.float64 or not value.ndim else (*value.shape, str(value.dtype))


def group(runs: Runs, unbatched: Collection[str] = ()) -> list[Group]:
    """Splits runs by their static values, those of the `unbatched` fields too, and by the shapes of the rest."""
    fields = runs.schema.fields
    traced = {
        name: [None] * len(levels) if name in unbatched else [fields[name].traced(level) for level in levels]
        for name, levels in runs.levels.items()
    }
    signatures: dict[str, list[Hashable]] = {}
    kinds = []
    for name, levels in runs.levels.items():
        signatures[name] = [
            labels.key_of(level) if value is None else _form(value)
            for level, value in zip(levels, traced[name], strict=True)
        ]
        numbers = {signature: number for number, signature in enumerate(dict.fromkeys(signatures[name]))}
        kinds.append(np.array([numbers[signature] for signature in signatures[name]])[runs.codes[name]])
    splitting = [name for name, kind in zip(fields, kinds, strict=True) if kind.any()]
    first, member_of = distinct(kinds, len(runs))
    members = np.split(np.argsort(member_of, kind="stable"), np.cumsum(np.bincount(member_of))[:-1])
    names = {name: runs.labels(name) for name in fields if any(value is None for value in traced[name])}

    groups = []
    for row, rows in zip(first, members, strict=True):
        values, static = {}, {}
        for name in sorted(fields):
            code = runs.codes[name][row]
            if traced[name][code] is None:
                # As text, so that the other values of a mixed axis have no say in this run's identity.
                static[name] = labels.text(names[name][code])
            else:
                used, index = np.unique(runs.codes[name][rows], return_inverse=True)
                values[name] = np.array([traced[name][level] for level in used.tolist()])[index]
        inputs = Inputs(runs.seeds[rows], values)
        signature = tuple(signatures[name][runs.codes[name][row]] for name in fields)
        title = ", ".join(f"{name}={static[name]}" for name in splitting if name in static)
        example = runs.values(row)
        floats = [name for name in values if type(example[name]) is float and fields[name].kind not in _AS_ARRAYS]
        found = Group(signature, static, example, title, floats, rows, inputs)
        groups.append(found)
    return groups
