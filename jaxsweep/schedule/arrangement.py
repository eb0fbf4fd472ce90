"""The order in which an assignment's runs fill the lanes, so that neighbours share work and take as long."""

from typing import NamedTuple

import numpy as np

from jaxsweep.compile import sharing
from jaxsweep.compile.forms import LOGGING
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk

# A device gets runs of one seed if that shares so much more of the work, among at least so many runs.
_SHARED_WORK, _LEAST_BLOCK = 0.05, 4


class Arrangement(NamedTuple):
    """Attributes:
    uniform: The inputs that are the same in all lanes of a device.
    block: How many runs a seed usually has, if the runs are in order of their seeds.
    """

    runs: Chunk
    uniform: frozenset[str]
    block: int | None
    divergence: sharing.Divergence


def arranged(assignment: Assignment) -> Arrangement:
    runs, program, platform = assignment.runs, assignment.program, assignment.machine.platform
    columns = {sharing.SEED: runs.inputs.seed, **runs.inputs.values}
    uniform = {name for name, column in columns.items() if (column == column[:1]).all()}
    if (runs.members == runs.members[0]).all():
        uniform |= {name for name in program.slots.values() if not name.startswith(LOGGING)}
    if len(uniform) == len(columns) + len(program.slots):  # One run has nothing to share.
        uniform = set()
    divergence, block = sharing.divergence(program, uniform), None

    _, counts = np.unique(runs.inputs.seed, return_counts=True)
    busy = platform.busy_bytes * program.cost.operations / program.cost.total
    if len(counts) > 1 and np.median(counts) >= max(_LEAST_BLOCK, busy):
        by_seed = sharing.divergence(program, uniform | {sharing.SEED})
        shares_more = by_seed.varying <= (1 - _SHARED_WORK) * divergence.varying or divergence.parts_ways
        if shares_more and not by_seed.parts_ways:
            uniform, divergence, block = uniform | {sharing.SEED}, by_seed, int(np.median(counts))

    # Runs with close values tend to loop for as long. The last key is the one that is sorted by first.
    keys = [runs.inputs.seed] if block else []
    if divergence.steered or len(assignment.members) > 1:
        keys = [*(column for column in runs.inputs.values.values() if column.ndim == 1), runs.members, *keys]
    return Arrangement(runs.take(np.lexsort(keys)) if keys else runs, frozenset(uniform), block, divergence)
