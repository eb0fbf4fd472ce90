"""What every format is opened as: named fields, which are read only when they are asked for."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

WIDEST = 1000  # Numbers for each step. More than that is taken for an image.


class Cells(NamedTuple):
    """Attributes:
    fields: Each has a value or a vector for each step.
    lines: Where each step stands in a text file. Otherwise steps are counted from 1.
    decimal: The decimal mark of a text file.
    """

    fields: dict[str, np.ndarray]
    lines: np.ndarray | None = None
    decimal: str = "."

    def row(self, index: int) -> str:
        return f"row {index + 1 if self.lines is None else self.lines[index]}"


@dataclasses.dataclass(frozen=True)
class Table:
    """Attributes:
    names: The fields that can be read.
    others: Those that cannot, such as images.
    parts: The names of a vector's entries, where the format has them.
    choices: The values that each entry of a discrete field may take, where the format has them.
    """

    format: str
    names: Sequence[str]
    read: Callable[[Sequence[str]], Cells]
    others: Sequence[str] = ()
    parts: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    choices: Mapping[str, Sequence[range]] = dataclasses.field(default_factory=dict)
