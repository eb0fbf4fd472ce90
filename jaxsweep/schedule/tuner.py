"""The choice of how many runs share a device: a guess from the program, and then what is observed.

It is pure, `init` and `update` over a `Tuner`, and knows no device. Lanes are the runs on one device.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from jaxsweep.compile.jaxprs import Cost
from jaxsweep.compile.sharing import Divergence
from jaxsweep.platforms import Effort, Platform

MAX_LANES = 2**14
# Where there is a cache, lanes are added until the largest array fills it, or up to four times that while the
# mean operation is too small to repay its own overhead.
_OPERATION_BYTES = 2**14
# A run keeps a core busy by itself from this many multiplications to an operation, and this many bytes in all.
_DENSE_MULTIPLICATIONS, _LONG_RUN_BYTES = 2**12, 2**26
# The share of the time left that may go to trying other widths, and the gain that justifies a change.
_TUNING_SHARE, _GAIN, _STRIDE = 0.04, 0.9, 4
TRIAL_SECONDS = 0.15
# A run without steps cannot pause, so its chunk is meant to take this long. A far shorter one is mostly overhead.
_CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS, _OVERHEAD_SECONDS = 2.0, 10.0, 0.005
# What a loop of unknown length is taken for, and by what factor and seconds a guess must be off to compile again.
_OPEN_ENDED_SECONDS, _UNDERESTIMATE, _LEAST_REPAID_SECONDS = 5, 3, 3
# Lanes that part ways run in turn, at most this many, and in at least this many chunks.
_LANES_IN_TURN, _STEERED_CHUNKS = 32, 16
# The shares of the work from which it counts as guarded, and as mostly a lane's own.
_GUARDED, _MOSTLY = 0.9, 0.8
_SHARED_OVERHEAD = 0.25  # Lanes are added until the work that they share is this share of their own.
# How far short of the truth a guessed time may fall, and the least that compiling another width could cost.
_GUESS_ERROR, _LEAST_COMPILE_SECONDS = 4, 0.5


@dataclasses.dataclass(frozen=True)
class Problem:
    """Attributes:
    cost: That of one step, or of a whole run if `steps` is zero.
    budget: The bytes that a chunk may take.
    safe_lanes: The most that `compile.lapack` allows in one batch. Zero also rules out a second device.
    block: How many runs each seed has, if a device takes runs of one seed.
    whole_work: The steps of these runs with the stored ones, which is the same when a sweep is resumed.
    chunk_size: The width that the user asked for.
    resumed, fastest: Lanes that an earlier call used for these very runs, and found fastest for this program.
    """

    runs: int
    steps: int
    cost: Cost
    platform: Platform
    devices: int
    budget: int
    safe_lanes: int = MAX_LANES
    chunk_size: int | None = None
    resumed: int | None = None
    fastest: int | None = None
    block: int | None = None
    divergence: Divergence = Divergence()  # noqa: RUF009  It is a tuple.
    whole_work: int = 0
    resumed_effort: int | None = None

    @property
    def lanes_in_turn(self) -> int:
        """Up to so many lanes run one after the other, which on a CPU beats waiting for the slowest."""
        # A `cond` of a few small operations costs less in both branches than in a loop over the lanes.
        is_costly = self.cost.open_ended or self.cost.total >= self.platform.busy_bytes * self.cost.operations / 4
        apart = (self.divergence.parts_ways and is_costly) or self.divergence.guarded > _GUARDED
        return _LANES_IN_TURN if apart and self.platform.cache_bytes else 1


@dataclasses.dataclass(frozen=True)
class Tuner:
    """Attributes:
    lanes, devices: What to use next. No lanes means that not even one run fits.
    measuring: The next observation should be `Timed`, and may change the choice.
    ceiling: The most lanes that may fit.
    effort: A place among the platform's settings of the compiler.
    rates: Seconds for one run, by the lanes that were timed.
    spent: The seconds that have gone into other widths than the first.
    compile_seconds: What the first width took to compile.
    """

    problem: Problem
    lanes: int
    devices: int
    measuring: bool
    effort: int = -1
    ceiling: int = MAX_LANES
    rates: Mapping[int, float] = dataclasses.field(default_factory=dict)
    spent: float = 0.0
    compile_seconds: float = 0.0

    @property
    def settings(self) -> Effort:
        return self.problem.platform.efforts[self.effort]

    @property
    def on_trial(self) -> bool:
        """Whether these lanes may well be given up again."""
        return self.measuring and bool(self.rates)

    @property
    def found_fastest(self) -> bool:
        """Lanes that were only the most that these runs could fill say nothing about a larger grid."""
        return not self.measuring and max(self.rates, default=0) > self.lanes


class Timed(NamedTuple):
    """The present lanes took `seconds` for each run, and `memory` bytes. `left` runs are still to be computed."""

    seconds: float
    memory: int
    compile_seconds: float
    left: int


class OutOfMemory(NamedTuple):
    """The present lanes do not fit. About this share of them might."""

    share: float = 0.5


def init(problem: Problem, before: Tuner | None = None) -> Tuner:
    """`before` is how the same program's last runs ended, if its executables are still at hand."""
    devices = min(problem.devices, problem.runs, problem.chunk_size or problem.runs) if problem.safe_lanes else 1
    if problem.chunk_size:
        lanes = min(max(1, problem.chunk_size // devices), math.ceil(problem.runs / devices))
    else:
        lanes = problem.resumed or _balanced(problem, problem.runs, devices, problem.fastest or _guess(problem))
    lanes = min(lanes, problem.block or lanes)
    if before is not None and _worth_keeping(before, problem, lanes):
        return dataclasses.replace(before, problem=problem, measuring=False, rates=_rescaled(before, problem))
    known = problem.chunk_size or problem.resumed or problem.fastest
    # A function is timed on chunks that are kept, which costs nothing.
    could_repay = not problem.steps or _could_repay_a_trial(problem, devices)
    measuring = not known and problem.runs > devices and could_repay
    return Tuner(problem, lanes, devices, measuring, _first_effort(problem, devices))


def update(tuner: Tuner, observed: Timed | OutOfMemory) -> Tuner:
    if isinstance(observed, OutOfMemory):
        return _narrowed(tuner, observed.share)
    if (effort := _repaid_effort(tuner, observed)) != tuner.effort:
        return dataclasses.replace(tuner, effort=effort, rates={})
    rates = {**tuner.rates, tuner.lanes: observed.seconds}
    if not tuner.measuring:
        tuner = dataclasses.replace(tuner, rates=rates, compile_seconds=observed.compile_seconds)
        if _too_long(tuner, tuner.lanes, observed.seconds) and not tuner.problem.chunk_size:
            return dataclasses.replace(tuner, lanes=_lanes_in_time(tuner, observed.seconds), rates={})
        return tuner
    if tuner.rates:
        tuner = dataclasses.replace(tuner, spent=tuner.spent + observed.compile_seconds + TRIAL_SECONDS)
    else:
        may_fit = tuner.lanes * tuner.problem.budget // max(1, observed.memory)
        ceiling = min(tuner.ceiling, max(tuner.lanes, may_fit))
        tuner = dataclasses.replace(tuner, ceiling=ceiling, compile_seconds=observed.compile_seconds)
    tuner = dataclasses.replace(tuner, rates=rates)
    trial = _next_trial(tuner, observed.left) if observed.left else None
    return dataclasses.replace(tuner, lanes=trial or _best(tuner), measuring=trial is not None)


def balance(runs: int, devices: int, lanes: int) -> int:
    """The fewest lanes that need no more chunks than `lanes` does, and so the least padding.

    >>> balance(runs=10, devices=1, lanes=8)
    5
    """
    chunks = math.ceil(runs / (devices * lanes))
    return math.ceil(runs / (devices * chunks))


def _balanced(problem: Problem, runs: int, devices: int, lanes: int) -> int:
    lanes = balance(runs, devices, lanes)
    return balance(problem.block, 1, lanes) if problem.block else lanes


def guessed_seconds(cost: Cost, steps: int, platform: Platform) -> float:
    """For one run. A loop whose length is not known counts as one turn."""
    step = cost.total / platform.bytes_per_second + cost.multiplications / platform.multiplications_per_second
    return step * max(1, steps)


def _guessed_seconds(problem: Problem) -> float:
    return guessed_seconds(problem.cost, problem.steps, problem.platform)


def _first_effort(problem: Problem, devices: int) -> int:
    efforts = problem.platform.efforts
    if problem.resumed_effort is not None:
        return min(problem.resumed_effort, len(efforts) - 1)
    seconds = guessed_seconds(problem.cost, problem.whole_work, problem.platform) / devices
    if problem.cost.open_ended:  # The guess may be short by any factor.
        seconds = max(seconds, _OPEN_ENDED_SECONDS)
    return efforts.index(problem.platform.effort(seconds))


def effort_for_once(problem: Problem, cost: Cost, runs: int) -> Effort:
    """For a stage that each of so many runs goes through once."""
    seconds = runs * guessed_seconds(cost, 1, problem.platform) / problem.devices
    return problem.platform.effort(max(seconds, _OPEN_ENDED_SECONDS) if cost.open_ended else seconds)


def _repaid_effort(tuner: Tuner, observed: Timed) -> int:
    """A higher effort, if the runs that are left turn out to take far longer than the present one is meant for."""
    platform, seconds = tuner.problem.platform, observed.seconds * observed.left
    if tuner.on_trial or tuner.problem.chunk_size or seconds <= _UNDERESTIMATE * tuner.settings.seconds:
        return tuner.effort
    return platform.efforts.index(platform.effort(seconds)) if seconds > _LEAST_REPAID_SECONDS else tuner.effort


def _could_repay_a_trial(problem: Problem, devices: int) -> bool:
    longest = _GUESS_ERROR * _guessed_seconds(problem) * problem.runs / devices
    return problem.cost.open_ended or _TUNING_SHARE * longest > _LEAST_COMPILE_SECONDS


def _busy_lanes(problem: Problem) -> int:
    """The fewest that keep a device busy. Calls out of JAX are made one at a time, however many lanes there are."""
    if problem.cost.calls_out or problem.lanes_in_turn > 1:
        return 1
    return math.ceil(problem.platform.busy_bytes * problem.cost.operations / problem.cost.total)


def _guess(problem: Problem) -> int:
    cost, cache = problem.cost, problem.platform.cache_bytes
    lanes = problem.budget // cost.largest if cache is None else _cached_lanes(problem, cache)
    if not problem.steps:
        in_time = 0 if cost.open_ended or cost.calls_out else int(_CHUNK_SECONDS / _guessed_seconds(problem))
        lanes = min(lanes, max(in_time, _busy_lanes(problem), problem.lanes_in_turn if cost.open_ended else 1))
    return max(1, min(MAX_LANES, lanes, problem.safe_lanes))


def _cached_lanes(problem: Problem, cache: int) -> int:
    cost, divergence = problem.cost, problem.divergence
    if problem.lanes_in_turn > 1:
        return max(1, min(problem.lanes_in_turn, problem.runs // (problem.devices * _STEERED_CHUNKS)))
    dense = cost.multiplications >= _DENSE_MULTIPLICATIONS * cost.operations and divergence.varying > _MOSTLY
    # vmap makes grouped convolutions and batched products, which are slower than as many plain ones.
    if cost.convolves or (dense and cost.total * max(1, problem.steps) >= _LONG_RUN_BYTES):
        return 1
    largest = divergence.largest if divergence.largest and divergence.varying <= _MOSTLY else cost.largest
    cached, repaid = cache / largest, _OPERATION_BYTES * cost.operations / cost.total
    sharing = (1 - divergence.varying) / (_SHARED_OVERHEAD * max(divergence.varying, 1 / MAX_LANES))
    return 2 ** int(math.log2(max(1, cached, min(max(repaid, sharing), 4 * cached))))


def _chunk_seconds(tuner: Tuner, lanes: int, rate: float) -> float:
    return rate * lanes * tuner.devices


def _lanes_in_time(tuner: Tuner, rate: float) -> int:
    return max(int(_CHUNK_SECONDS / _chunk_seconds(tuner, 1, rate)), _busy_lanes(tuner.problem))


def _too_long(tuner: Tuner, lanes: int, rate: float) -> bool:
    """Whether a stop would lose too much, and fewer lanes would do."""
    long = not tuner.problem.steps and _chunk_seconds(tuner, lanes, rate) > _LONGEST_CHUNK_SECONDS
    return long and lanes >= 2 * _busy_lanes(tuner.problem)


def _best(tuner: Tuner) -> int:
    """The fastest lanes timed. An earlier choice wins a near tie, which keeps it stable."""
    usable = {lanes: rate for lanes, rate in tuner.rates.items() if not _too_long(tuner, lanes, rate)} or tuner.rates
    chosen = next(iter(usable))
    for lanes, rate in usable.items():
        if rate < _GAIN * usable[chosen]:
            chosen = lanes
    return chosen


def _next_trial(tuner: Tuner, left: int) -> int | None:
    """The next lanes to time while climbing to the fastest, or None if that would not repay its cost."""
    lanes, problem = _best(tuner), tuner.problem
    rate, cost = tuner.rates[lanes], tuner.compile_seconds + TRIAL_SECONDS
    chunk_seconds = _chunk_seconds(tuner, lanes, rate)
    if _too_long(tuner, lanes, rate):
        wanted = [_lanes_in_time(tuner, rate)]
    elif not problem.steps and chunk_seconds < _OVERHEAD_SECONDS and left * rate > 2 * cost:
        wanted = [min(_lanes_in_time(tuner, rate), _STRIDE**3 * lanes)]
    elif tuner.spent + cost <= _TUNING_SHARE * left * rate:
        wanted = [lanes * _STRIDE, lanes // _STRIDE, 1]
    else:
        wanted = []
    for each in wanted:
        trial = _balanced(problem, left, tuner.devices, max(1, min(each, tuner.ceiling)))
        is_new = all(max(trial / tried, tried / trial) >= 2 for tried in tuner.rates)
        if is_new and not (trial > lanes and _too_long(tuner, trial, rate)):
            return trial
    return None


def _narrowed(tuner: Tuner, share: float) -> Tuner:
    """Goes back to lanes that worked, if there are any. Devices that share their memory are given up last."""
    rates = {lanes: rate for lanes, rate in tuner.rates.items() if lanes < tuner.lanes}
    narrowed = dataclasses.replace(tuner, rates=rates, ceiling=max(1, tuner.lanes - 1))
    if rates:
        return dataclasses.replace(narrowed, lanes=_best(narrowed), measuring=False)
    if tuner.lanes > 1:
        return dataclasses.replace(narrowed, lanes=max(1, int(tuner.lanes * share)))
    if tuner.devices > 1 and tuner.problem.platform.shares_host_memory:
        return dataclasses.replace(narrowed, devices=max(1, int(tuner.devices * share)))
    return dataclasses.replace(narrowed, lanes=0)


def _rescaled(before: Tuner, problem: Problem) -> dict[int, float]:
    """The rate of the lanes in use, for runs of another length."""
    length = max(1, problem.steps) / max(1, before.problem.steps)
    return {lanes: rate * length for lanes, rate in before.rates.items() if lanes == before.lanes}


def _worth_keeping(before: Tuner, problem: Problem, lanes: int) -> bool:
    """Whether the executables at hand would waste less in idle lanes than new ones would take to compile."""
    idle = -problem.runs % (before.lanes * before.devices)
    wasted = idle * _rescaled(before, problem).get(before.lanes, math.inf) if idle else 0
    alike = before.problem.block == problem.block and before.problem.divergence == problem.divergence
    return (
        alike
        and before.effort >= _first_effort(problem, before.devices)
        and before.lanes >= lanes
        and wasted < before.compile_seconds
    )
