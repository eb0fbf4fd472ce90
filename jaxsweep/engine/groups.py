"""Runs that can share one compiled program."""

import dataclasses
import hashlib
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxsweep.engine.fields import key_of
from jaxsweep.engine.grid import Runs, distinct


class Inputs(NamedTuple):
    """What tells one run of a program from another."""

    seed: Any
    values: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs in the order of their identities, so that the order of a grid never changes its chunks.

    Attributes:
        signature: Equal for groups that are the same in this process.
        description: Its fields' static values and batched shapes, as text that is the same in any process.
        identities: For each run, 32 hexadecimal digits as bytes.
    """

    signature: Hashable
    description: str
    example: dict[str, Any]
    title: str
    rows: np.ndarray
    identities: np.ndarray
    inputs: Inputs

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: np.ndarray | slice) -> "Group":
        inputs = Inputs(self.inputs.seed[index], {name: v[index] for name, v in self.inputs.values.items()})
        return dataclasses.replace(self, rows=self.rows[index], identities=self.identities[index], inputs=inputs)


def group(runs: Runs) -> list[Group]:
    """Splits runs by their static values and by the shapes of their traced ones."""
    fields = runs.schema.fields
    traced = {name: [fields[name].traced(level) for level in levels] for name, levels in runs.levels.items()}
    signatures: dict[str, list[Hashable]] = {}
    kinds = []
    for name, levels in runs.levels.items():
        signatures[name] = [
            key_of(level) if value is None else getattr(value, "shape", ())
            for level, value in zip(levels, traced[name], strict=True)
        ]
        numbers = {signature: number for number, signature in enumerate(dict.fromkeys(signatures[name]))}
        kinds.append(np.array([numbers[signature] for signature in signatures[name]])[runs.codes[name]])
    splitting = [name for name, kind in zip(fields, kinds, strict=True) if kind.any()]
    first, member_of = distinct(kinds, len(runs))
    members = np.split(np.argsort(member_of, kind="stable"), np.cumsum(np.bincount(member_of))[:-1])
    labels = {name: runs.labels(name) for name in fields if any(value is None for value in traced[name])}

    groups = []
    for row, rows in zip(first, members, strict=True):
        values, static = {}, {}
        for name in sorted(fields):
            code = runs.codes[name][row]
            if traced[name][code] is None:
                # As text, so that the other values of a mixed axis have no say in this run's identity.
                static[name] = str(labels[name][code])
            else:
                used, index = np.unique(runs.codes[name][rows], return_inverse=True)
                values[name] = np.array([traced[name][level] for level in used.tolist()])[index]
        inputs = Inputs(runs.seeds[rows], values)
        identities = _identities(static, inputs)
        signature = tuple(signatures[name][runs.codes[name][row]] for name in fields)
        title = ", ".join(f"{name}={static[name]}" for name in splitting if name in static)
        description = json.dumps([static, {name: column.shape[1:] for name, column in values.items()}])
        found = Group(signature, description, runs.values(row), title, rows, identities, inputs)
        groups.append(found.take(_order(identities)))
    return groups


def _identities(static: dict[str, str], inputs: Inputs) -> np.ndarray:
    """A digest of each run's values and seed. With its program's digest, it identifies the run."""
    prefix = hashlib.sha256(json.dumps([static, list(inputs.values)]).encode()).digest()
    columns = [column.reshape(len(inputs.seed), -1) for column in (inputs.seed, *inputs.values.values())]
    numbers = np.ascontiguousarray(np.concatenate(columns, axis=1, dtype="<f8"))
    rows = numbers.view(f"V{8 * numbers.shape[1]}").ravel().tolist()
    digests = b"".join([hashlib.sha256(prefix + row).digest()[:16] for row in rows])
    return np.frombuffer(digests.hex().encode(), "S32")


def _order(identities: np.ndarray) -> np.ndarray:
    """`argsort`, which is several times faster on numbers: eight digits all but sort them, and then it has no work."""
    nearly = np.argsort(identities.view(">u8")[::4].astype(np.uint64))
    return nearly[np.argsort(identities[nearly], kind="stable")]
