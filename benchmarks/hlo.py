"""Estimating what a GPU program costs from XLA's optimised text. Nothing here is a measurement.

A kernel takes the longest of a launch, moving its operands and results once, and its arithmetic. Products run at the
rates below, and other arithmetic at what XLA's own cost model says.
"""

import dataclasses
import math
import re
from typing import NamedTuple

# Close to what large kernels reach on an H100 SXM.
LAUNCH_SECONDS, BYTES_PER_SECOND = 2.5e-6, 3.0e12
OPERATIONS_PER_SECOND = {"bf16": 700e12, "f16": 700e12, "tf32": 350e12, "exact": 50e12}

_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
_INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<shape>.*?) (?P<kind>[a-z][\w-]*)\((?P<operands>.*?)\)(?P<rest>, .*)?"
)
_NO_KERNEL = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "partition-id",
    "copy-done",
    "async-done",
}
_SLICES = {"slice", "dynamic-slice", "gather"}


def _arrays(shape):
    return [(kind, [int(size) for size in sizes.split(",") if size]) for kind, sizes in _ARRAY.findall(shape)]


@dataclasses.dataclass
class Instruction:
    name: str
    shape: str
    kind: str
    operands: list
    rest: str

    @property
    def bytes(self):
        bits = [
            math.prod(sizes) * (8 if kind == "pred" else int(re.search(r"\d+", kind)[0]))
            for kind, sizes in _arrays(self.shape)
        ]
        return sum(bits) // 8

    def option(self, pattern):
        found = re.search(pattern, self.rest)
        return found and found[1]


class Kernel(NamedTuple):
    """`elements` counts its largest result, and `turns` how often the loops around it launch it."""

    name: str
    shape: str
    elements: int
    bytes: float
    seconds: float
    is_product: bool
    turns: int


class Module:
    def __init__(self, text):
        self._computations = {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) \(", line):
                known = self._computations["entry" if header[1] else header[2]] = {}
            elif found := _INSTRUCTION.fullmatch(line):
                operands = [known[name] for name in re.findall(r"%([\w.-]+)", found["operands"]) if name in known]
                known[found["name"]] = Instruction(
                    found["name"], found["shape"], found["kind"], operands, found["rest"] or ""
                )

    def _inside(self, instruction, key):
        return list(self._computations[instruction.option(key + r"=%([\w.-]+)")].values())

    def once(self):
        """The kernels of the whole program. A loop of unknown length counts as one turn."""
        return self._kernels(self._computations["entry"].values(), 1)

    def step(self):
        """Those of one turn of the last loop, in which `advance` takes its steps one by one."""
        loops = [each for each in self._computations["entry"].values() if each.kind == "while"]
        open_ended = [each for each in loops if not each.option(r'known_trip_count":\{"n":"(\d+)')]
        return self._kernels(self._inside(open_ended[-1], "body"), 1)

    def _kernels(self, instructions, turns):
        found = []
        for each in instructions:
            if each.kind == "while":
                length = int(each.option(r'known_trip_count":\{"n":"(\d+)') or 1)
                found += self._kernels(self._inside(each, "body"), turns * length)
            elif each.kind == "call":
                found += self._kernels(self._inside(each, "to_apply"), turns)
            elif each.kind not in _NO_KERNEL:
                moved, multiplying = self._moved(each), self._multiplying(each)
                computing = multiplying or float(each.option(r'compute_time_us":([\d.e+-]+)') or 0) / 1e6
                seconds = max(LAUNCH_SECONDS, moved / BYTES_PER_SECOND, computing)
                elements = max((math.prod(sizes) for _, sizes in _arrays(each.shape)), default=0)
                shape = re.sub(r"\{.*?\}|/\*.*?\*/", "", each.shape)
                found.append(Kernel(each.name, shape, elements, moved, seconds, bool(multiplying), turns))
        return found

    def _moved(self, instruction):
        if instruction.kind != "fusion":
            return instruction.bytes + sum({each.name: each.bytes for each in instruction.operands}.values())
        body, moved = self._inside(instruction, "calls"), instruction.bytes
        for parameter in (each for each in body if each.kind == "parameter"):
            users = _users(parameter, body)
            in_place = [each for each in users if each.kind == "dynamic-update-slice" and each.bytes == parameter.bytes]
            if in_place:  # Only the update is written, and nothing of this operand is read.
                moved += in_place[0].operands[1].bytes - parameter.bytes
            elif all(each.kind in _SLICES for each in users):
                moved += min(parameter.bytes, sum(each.bytes for each in users))
            else:
                moved += parameter.bytes
        return moved

    def _multiplying(self, instruction):
        """The seconds of its matrix products."""
        if instruction.kind == "fusion":
            return sum(map(self._multiplying, self._inside(instruction, "calls")))
        summed = instruction.option(r'lhs_contracting_dim\w*"?[=:][{\[]([^}\]]*)')
        if summed is None or instruction.kind not in ("dot", "custom-call"):
            return 0.0
        (kind, left), (_, result) = _arrays(instruction.operands[0].shape)[0], _arrays(instruction.shape)[0]
        operations = 2 * math.prod(result) * math.prod(left[int(axis)] for axis in re.findall(r"\d+", summed))
        kind = "tf32" if kind == "f32" and "highest" not in instruction.rest.lower() else kind
        return operations / OPERATIONS_PER_SECOND.get(kind, OPERATIONS_PER_SECOND["exact"])


def _users(instruction, body):
    direct = [each for each in body if any(operand is instruction for operand in each.operands)]
    return [user for each in direct for user in (_users(each, body) if each.kind == "bitcast" else [each])]


def total(kernels, field):
    return sum(getattr(kernel, field) * kernel.turns for kernel in kernels)
