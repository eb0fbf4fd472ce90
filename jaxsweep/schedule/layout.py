"""The one choice of how runs share the devices: so many rows, each with so many columns of runs of one seed.

One `vmap` is a single column, a seed at a time is a single row, and a run at a time is both. The choice follows from
the program, the runs and the machine. No clock has a say, because another layout rounds differently.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxsweep import switches
from jaxsweep.compile import sharing
from jaxsweep.compile.cost import Cost
from jaxsweep.compile.executables import Layout
from jaxsweep.compile.forms import LOGGING
from jaxsweep.compile.program import Program, Stage
from jaxsweep.compile.sharing import Profile
from jaxsweep.platforms import Effort, Platform
from jaxsweep.schedule.assignment import Assignment
from jaxsweep.schedule.chunk import Chunk

_MOST_LANES = 2**14
_OPERATION_BYTES = 2**14  # An operation on so many bytes repays its own overhead on a CPU.
_BEYOND_CACHE = 4  # To repay that overhead or to share work, the largest array may fill the cache so many times.
_SHARED_OVERHEAD = 0.25  # Lanes are added until the work that they share is this share of their own.
_DENSE_MULTIPLICATIONS = 2**12  # With so many to an operation, a run keeps a core busy by itself,
_LONG_RUN_BYTES = 2**26  # if it makes so many bytes in all.
_MOSTLY = 0.8
_SHARED_WORK = 0.05  # The least share of the work that a seed's runs must have in common to be put in a row.
_UNPAUSED_SECONDS = 10  # A chunk that cannot pause is meant to take no longer, as a stop loses it.
_OPEN_ENDED_SECONDS = 5  # What a loop of unknown length is taken for.
_LANES_IN_TURN = 32  # Lanes that part ways run one after the other, at most so many,
_STEERED_CHUNKS = 16  # and in at least so many chunks, as the devices wait for each other after each.


class Census(NamedTuple):
    """Of some runs: how many each seed has, and the inputs that are the same in all."""

    of_seeds: np.ndarray
    uniform: frozenset[str]

    @classmethod
    def of(cls, runs: Chunk, program: Program) -> "Census":
        columns = {sharing.SEED: runs.inputs.seed, **runs.inputs.values}
        uniform = {name for name, column in columns.items() if (column == column[:1]).all()}
        if (runs.members == runs.members[0]).all():
            uniform |= {name for name in program.slots.values() if not name.startswith(LOGGING)}
        return cls(np.unique(runs.inputs.seed, return_counts=True)[1], frozenset(uniform))

    @property
    def runs(self) -> int:
        return int(self.of_seeds.sum())

    def rows(self, columns: int) -> int:
        return int((-(-self.of_seeds // columns)).sum())

    def idle_lanes(self, layout: Layout) -> int:
        return math.ceil(self.rows(layout.columns) * layout.columns / layout.width) * layout.width - self.runs


def chosen(assignment: Assignment, chunk_size: int | None) -> Layout:
    """That of the stored runs too, so that a resumed sweep rounds as an unbroken one, unless most lanes would idle."""
    whole, own = (Census.of(runs, assignment.program) for runs in (assignment.whole, assignment.runs))
    layout = _for_runs(assignment, whole, chunk_size)
    if assignment.hosts > 1 or own.idle_lanes(layout) > max(own.runs, whole.idle_lanes(layout)):
        return _for_runs(assignment, own._replace(uniform=whole.uniform), chunk_size)
    return layout


def _for_runs(assignment: Assignment, census: Census, chunk_size: int | None) -> Layout:
    program, machine, platform = assignment.program, assignment.machine, assignment.machine.platform
    chunk_size = 1 if program.solitary else chunk_size
    is_confined = program.places_itself or (platform.lapack_can_hang and not program.safe_lanes)
    devices = 1 if is_confined else min(len(machine.devices), census.runs, chunk_size or census.runs)

    def layout(rows: int, columns: int, in_turn: bool = False, dealt: bool = False) -> Layout:
        used = min(devices, census.rows(columns))
        rows = (
            min(rows, math.ceil(census.rows(columns) / used))
            if chunk_size
            else _balanced(census.rows(columns), used, rows)
        )
        return Layout(
            rows, columns, machine.devices[:used], census.uniform, in_turn, dealt, program.places_itself, platform
        )

    if (forced := switches.forced_layout()) and not program.solitary:
        return layout(*forced)
    flat = Profile.of(program, census.uniform)
    in_rows = len(census.of_seeds) > 1 and np.median(census.of_seeds) > 1
    by_seed = Profile.of(program, census.uniform | {sharing.SEED}) if in_rows else flat
    shares = by_seed.varying <= (1 - _SHARED_WORK) * flat.varying or flat.parts_ways
    asked = chunk_size and max(1, chunk_size // devices)
    if in_rows and shares and not by_seed.parts_ways:
        lanes = asked or _lanes(assignment, by_seed)
        of_a_seed = int(np.median(census.of_seeds))
        columns = _balanced(of_a_seed, math.ceil(devices / len(census.of_seeds)), lanes)
        if columns > 1 and census.runs >= _MOSTLY * census.rows(columns) * columns:
            most_rows = 1 if flat.parts_ways and platform.cache_bytes else asked or _lanes(assignment, flat)
            return layout(min(most_rows, max(1, lanes // columns)), columns)
    if _go_in_turn(program.cost, flat, platform):
        lanes = asked or max(1, min(_LANES_IN_TURN, census.runs // (devices * _STEERED_CHUNKS)))
        return layout(lanes, 1, in_turn=lanes <= _LANES_IN_TURN, dealt=True)
    return layout(asked or _lanes(assignment, flat), 1, dealt=flat.parts_ways)


def _balanced(count: int, devices: int, most: int) -> int:
    """The fewest on each device that need no more chunks than `most` does, and so the least padding.

    >>> _balanced(count=10, devices=1, most=8)
    5
    """
    return math.ceil(count / (devices * math.ceil(count / (devices * most))))


def _go_in_turn(cost: Cost, profile: Profile, platform: Platform) -> bool:
    """On a CPU that beats waiting for the slowest lane. But a small `cond` costs less in both branches than a loop."""
    is_costly = cost.open_ended or cost.total >= platform.busy_bytes * cost.operations / 4
    return bool(platform.cache_bytes) and ((profile.parts_ways and is_costly) or profile.is_guarded)


def _lanes(assignment: Assignment, profile: Profile) -> int:
    """The most that one device should have."""
    program, machine, platform = assignment.program, assignment.machine, assignment.machine.platform
    cost, steps = program.cost, assignment.span.steps
    lanes = fastest_lanes(cost, max(1, steps), platform, profile)
    if not steps and not assignment.is_patient:
        busy = math.ceil(platform.busy_bytes * cost.operations / cost.total)
        in_time = _LANES_IN_TURN if cost.open_ended else int(_UNPAUSED_SECONDS / cost.seconds(platform))
        lanes = min(lanes, 1 if cost.calls_out else max(busy, in_time))
    on_each = machine.budget // (len(machine.devices) if platform.shares_host_memory else 1)
    safe = program.safe_lanes if platform.lapack_can_hang else lanes
    return max(1, min(lanes, safe, on_each // profile.held))


def fastest_lanes(cost: Cost, steps: int, platform: Platform, profile: Profile | None = None) -> int:
    """Where there is a cache, lanes are added until the largest array fills it."""
    varying = profile.varying if profile else 1.0
    if platform.cache_bytes is None:
        return _MOST_LANES
    is_dense = cost.multiplications >= _DENSE_MULTIPLICATIONS * cost.operations and varying > _MOSTLY
    # vmap makes grouped convolutions and batched products, which are slower than as many plain ones.
    if cost.convolves or (is_dense and cost.total * steps >= _LONG_RUN_BYTES):
        return 1
    cached = platform.cache_bytes / (profile.largest if profile and varying <= _MOSTLY else cost.largest)
    repaid = _OPERATION_BYTES * cost.operations / cost.total
    sharing_work = (1 - varying) / (_SHARED_OVERHEAD * max(varying, 1 / _MOST_LANES))
    return min(_MOST_LANES, 2 ** int(math.log2(max(1, cached, min(max(repaid, sharing_work), _BEYOND_CACHE * cached)))))


def narrowed(layout: Layout, share: float) -> Layout | None:
    """About a share of it. Devices that share their memory are given up last. None if it is one run already."""
    if layout.lanes > 1:
        lanes = max(1, min(layout.lanes - 1, int(layout.lanes * share)))
        return dataclasses.replace(layout, rows=max(1, lanes // layout.columns), columns=min(lanes, layout.columns))
    if len(layout.devices) > 1 and layout.platform.shares_host_memory:
        return dataclasses.replace(layout, devices=layout.devices[: max(1, int(len(layout.devices) * share))])
    return None


def effort(assignment: Assignment, layout: Layout, stage: Stage) -> Effort:
    """The compiler's, by the time that the stage is guessed to take for all runs, the stored ones too."""
    is_hot = stage is assignment.program.hot
    cost = assignment.program.cost if is_hot else Cost.of(stage.traced.jaxpr.eqns)
    chunks = math.ceil(len(assignment.whole) / (layout.width * assignment.hosts))
    seconds = chunks * (max(1, assignment.span.steps) if is_hot else 1) * cost.seconds(layout.platform, layout.lanes)
    return layout.platform.effort(max(seconds, _OPEN_ENDED_SECONDS) if cost.open_ended else seconds)


def ordered(runs: Chunk, layout: Layout) -> Chunk:
    """In an order that the grid's own does not change. Runs with close values tend to loop for as long."""
    order = np.argsort(runs.identities.view(">u8")[::4].astype(np.uint64))  # Eight digits are far quicker than 32.
    if layout.dealt:
        values = [column[order] for column in runs.inputs.values.values() if column.ndim == 1]
        order = order[np.lexsort([*values, runs.members[order]])]
    if layout.columns > 1:
        order = order[np.argsort(runs.inputs.seed[order], kind="stable")]
    return runs.take(order)
