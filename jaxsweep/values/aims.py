"""What a sweep is for: which axes are repeats, which way a metric is better, and what to measure it against."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from jaxsweep.errors import require, unknown
from jaxsweep.values import labels

RANGE, NORMALIZED = "range", "normalized_"


@dataclasses.dataclass(frozen=True)
class Aims:
    """`sweep` describes each. One that is None has not been said, and an earlier call may have said it."""

    over: list[str] | None = None
    goal: dict[str, str] | None = None
    reference: dict[str, Any] | None = None

    @classmethod
    def checked(cls, over: Any, goal: Any, reference: Any) -> "Aims":
        over = [over] if isinstance(over, str) else over
        valid = over is None or (isinstance(over, Sequence) and all(isinstance(name, str) for name in over))
        require(valid, f"over must be the name of an axis or a list of them, not {over!r}.")
        valid = goal is None or (isinstance(goal, Mapping) and all(way in ("min", "max") for way in goal.values()))
        require(valid, f"goal must give 'min' or 'max' for each metric, as {{'accuracy': 'max'}} does, not {goal!r}.")
        require(
            isinstance(reference, Mapping | None), f"reference must give scores for each metric, not {reference!r}."
        )
        return cls(
            None if over is None else [name for name in over if name != "seed"],
            None if goal is None else dict(goal),
            None if reference is None else {metric: _scores(metric, each) for metric, each in reference.items()},
        )

    @classmethod
    def read(cls, about: Mapping[str, Any]) -> "Aims":
        return cls(**about.get("aims", {}))

    def about(self) -> dict[str, Any]:
        return {"aims": {name: said for name, said in vars(self).items() if said is not None}}

    def after(self, earlier: "Aims") -> "Aims":
        return dataclasses.replace(earlier, **self.about()["aims"])

    def require_names(self, fields: Sequence[str], metrics: Sequence[str] | None = None) -> None:
        for name in self.over or ():
            if name not in fields:
                raise unknown("axis of `over`", name, fields)
        for name in [*(self.goal or ()), *(self.reference or ())]:
            if metrics is not None and name.removeprefix(NORMALIZED) not in metrics:
                raise unknown("metric", name, metrics)


def _scores(metric: str, given: Any) -> Any:
    fault = f"The reference of {metric} must be 'range', or give [poor, good] scores for each value of an `over` axis"
    if given == RANGE:
        return given
    require(isinstance(given, Mapping) and given, f"{fault}, not {given!r}.")
    for ends in given.values():
        is_pair = hasattr(ends, "__len__") and len(ends) == 2
        valid = is_pair and all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends)
        require(valid and ends[0] != ends[1], f"{fault}, not {ends!r}.")
    return {labels.text(labels.label(level)): [float(end) for end in ends] for level, ends in given.items()}
