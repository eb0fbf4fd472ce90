"""A grid as the space from which Optuna draws its trials."""

from collections.abc import Sequence
from typing import Any

from jaxsweep.describe.axes import Block, LogUniform, Tied, Uniform
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import require
from jaxsweep.values import labels


class Space:
    """Blocks that give a field the same axis share what is learnt about it.

    Attributes:
        listed: For each field, the values that some block lists.
    """

    def __init__(self, blocks: Sequence[Block], schema: Schema, over: Sequence[str]) -> None:
        self._blocks, self._schema, self._over = blocks, schema, over
        self._axes: list[dict[str, Any]] = [
            {
                name: entry if isinstance(entry, Uniform | Tied) else schema.field(name).axis(entry)
                for name, entry in sorted(block.grid.items())
            }
            for block in blocks
        ]
        self._variants: dict[str, list[Any]] = {}
        self.listed: dict[str, list[Any]] = {}
        for axes in self._axes:
            for name, axis in axes.items():
                self._variants.setdefault(name, []).append(_key(axis))
                if isinstance(axis, list):
                    self.listed.setdefault(name, []).extend(axis)

    def point(self, trial: Any, name: str) -> list[Block]:
        """One trial's runs, in a block with this name, and also in the block that they were drawn from."""
        place = trial.suggest_categorical("block", range(len(self._blocks))) if len(self._blocks) > 1 else 0
        block = self._blocks[place]
        grid = {field: self._entry(trial, field, axis) for field, axis in self._axes[place].items()}
        return [Block(grid, each, block.seeds) for each in (name, block.name if len(self._blocks) > 1 else "") if each]

    def _entry(self, trial: Any, field: str, axis: Any) -> Any:
        require(field not in self._over or not isinstance(axis, Uniform), f"{field} is in `over`, so list its values.")
        if isinstance(axis, Tied) or field in self._over:  # A trial has all the repeats.
            return axis
        name = f"{field} {self._variants[field].index(_key(axis))}"
        if isinstance(axis, list):
            return [axis[trial.suggest_categorical(name, range(len(axis)))]]
        if self._schema.field(field).kind == "int":
            return [trial.suggest_int(name, *axis.whole_ends(), log=isinstance(axis, LogUniform))]
        return [trial.suggest_float(name, axis.low, axis.high, log=isinstance(axis, LogUniform))]


def _key(axis: Any) -> Any:
    return list(map(labels.key_of, axis)) if isinstance(axis, list) else axis
