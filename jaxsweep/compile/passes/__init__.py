"""The passes. Each is a function from a program to one that computes the same, apart from rounding."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxsweep import switches, unstable
from jaxsweep.compile.passes import convolutions, lanes, products, rolling
from jaxsweep.compile.rewriting import Rule
from jaxsweep.errors import unknown

Pass = Callable[[Any], Any] | Rule

ON_A_TRACE: dict[str, Pass] = {"refs": unstable.without_refs, "rolling": rolling.rolled}
"""These come before a run is identified, so a change to one computes stored runs again."""

ON_A_LANE: dict[str, Pass] = {"lanes": lanes.independent}
"""These prepare one run for `vmap`."""

ON_A_CPU_BATCH: dict[str, Pass] = {"convolutions": convolutions.RULE, "products": products.RULE}
"""These bring a batch into the forms that XLA computes fastest on a CPU."""

# Two more change what a program takes and gives, so the planner applies them: `Program.with_constants` and `cut`.
NAMES = (*ON_A_TRACE, "merging", "cutting", *ON_A_LANE, *ON_A_CPU_BATCH)
# It is recorded with each run. Raise it with any change to a pass on a batch.
REVISION = 2


def is_on(name: str) -> bool:
    for each in switches.switched_off():
        if each not in NAMES:
            raise unknown("pass in JAXSWEEP_WITHOUT", each, NAMES)
    return name not in switches.switched_off()


def applied(passes: Mapping[str, Pass], closed: Any) -> Any:
    for name in filter(is_on, passes):
        closed = passes[name](closed)
    return closed
