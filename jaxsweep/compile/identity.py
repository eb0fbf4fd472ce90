"""When two runs compute the same. That depends on no field's name, and not on whether a number is a field at all.

A computation is a structure and the numbers in it. Runs of one structure share a folder of the store. A run's identity
there is a sum over its numbers, each scrambled and weighed by its place, so one sum serves a million runs.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsweep.compile.graph import Digested, Graph, Input, Numbers, Output, Value
from jaxsweep.values.digests import LENGTH, digest

_HALVES = np.array([0x9E3779B97F4A7C15, 0xD1B54A32D192ED03], np.uint64)  # An identity is two sums, with these salts.


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """Two numbers for each, by SplitMix64's output function, which maps no two numbers to one."""
    mixed = bits[..., None] + _HALVES
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def _weights(count: int) -> np.ndarray:
    return _scrambled(_scrambled(np.arange(count, dtype=np.uint64))[:, 0]) | np.uint64(1)


def _bits(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "biu":
        return array.astype(np.uint64)
    wide = np.ascontiguousarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)
    return wide.view(np.uint64)


def _value(source: Input, inputs: Mapping[str, Any]) -> np.ndarray:
    value = np.asarray(inputs[source.name])
    with np.errstate(over="ignore"):
        for dtype in source.types:
            value = value.astype(dtype)
    return value


class Identity(NamedTuple):
    """Attributes:
    structure: A digest of all but the numbers.
    constant: The part of the sum that is the same for all runs.
    weights: For each input, the sum of the weights of its places.
    """

    structure: str
    constant: np.ndarray
    weights: dict[Input, np.ndarray]

    @classmethod
    def of(cls, graph: Graph, values: Sequence[Value], context: Any) -> "Identity":
        """That of some values of a graph. `context` is whatever else decides what is stored."""
        parts, numbers, order = [context], _Numbers(), dict[int, int]()
        for node, (operation, operands) in graph.leading_to(values):
            order[node] = len(order)
            parts.append(operation)
            parts += [
                (order[each.node], each.place) if isinstance(each, Output) else numbers.add(each) for each in operands
            ]
        bits, weights = np.concatenate([np.zeros(0, np.uint64), *numbers.bits]), _weights(numbers.count)
        is_constant = np.ones(numbers.count, bool)
        for places in numbers.places.values():
            is_constant[places] = False
        constant = (weights * _scrambled(bits))[is_constant].sum(axis=0)
        of_inputs = {source: weights[places].sum(axis=0) for source, places in numbers.places.items()}
        return cls(digest(repr(parts)), constant, of_inputs)

    @property
    def digest(self) -> str:
        """Equal for two groups whose runs have the same identities, given the same inputs."""
        return digest(
            repr((self.structure, self.constant.tolist(), [(*k, v.tolist()) for k, v in self.weights.items()]))
        )

    def of_runs(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """From the columns of a program's inputs and of `seed`: for each run, 32 hexadecimal digits as bytes."""
        count = len(inputs["seed"])
        sums = np.tile(self.constant, (count, 1))
        for source, weight in self.weights.items():
            bits = _scrambled(_bits(_value(source, inputs)).reshape(count, -1))
            sums += weight * (bits[:, 0] if bits.shape[1] == 1 else (bits * _weights(bits.shape[1])).sum(axis=1))
        return np.frombuffer(sums.astype(">u8").tobytes().hex().encode(), f"S{LENGTH}")


class _Numbers:
    """Those of a graph, in order. The place of an input holds zero."""

    def __init__(self) -> None:
        self.bits: list[np.ndarray] = []
        self.places: dict[Input, list[int]] = collections.defaultdict(list)
        self.count = 0

    def add(self, value: Any) -> Any:
        """Returns what is left of the value for the structure."""
        if isinstance(value, str):
            return value
        if isinstance(value, Digested):
            kind, _, content = value.digest.rpartition(" ")
            self._extend(np.frombuffer(bytes.fromhex(content), "<u8"))
            return kind
        if isinstance(value, Input):
            self.places[value].append(self.count)
            self._extend(np.zeros(1, np.uint64))
            return "seed" if value.name == "seed" else str(value.types[0])
        items = value.items.ravel()
        if items.dtype == object:
            for place, item in enumerate(items, self.count):
                if isinstance(item, Input):
                    self.places[item].append(place)
            items = np.array([0 if isinstance(item, Input) else item for item in items], value.dtype)
        self._extend(_bits(items))
        return f"{value.dtype}{value.items.shape}"

    def _extend(self, bits: np.ndarray) -> None:
        self.bits.append(bits)
        self.count += len(bits)


def meaning(graph: Graph, numbers: Mapping[str, Any]) -> str:
    """Equal for two graphs that compute the same with these `numbers` as inputs, in any order and however often."""
    names: dict[int, str] = {}

    def name(value: Value) -> Any:
        if isinstance(value, Output):
            return names[value.node], value.place
        if not isinstance(value, Numbers):
            return value
        items = value.items
        if items.dtype == object:
            items = np.array([_value(i, numbers) if isinstance(i, Input) else i for i in items.flat], value.dtype)
        return str(value.dtype), value.items.shape, items.tobytes()

    for node, (operation, operands) in graph.leading_to([*graph.training, *graph.results]):
        names[node] = digest(repr((operation, list(map(name, operands)))))
    return names[-1]
