"""How many runs share a device at once: a guess from the traced run, then measurements."""

import math

from jaxsweep.engine.trace import Traced

# On a CPU, lanes are added until the largest array fills about half of a core's cache, or up to four times
# that while the mean operation is too small to repay its own overhead.
_CPU_ARRAY_BYTES, _CPU_OPERATION_BYTES = 2**19, 2**14
# A run keeps a core busy by itself from this many multiplications to an operation, and this many bytes in all.
_CPU_MULTIPLICATIONS, _CPU_RUN_BYTES = 2**12, 2**26
_MAX_LANES = 2**14
# The share of a group's time that may go to trying other widths, and the gain that justifies a change.
_TUNING_SHARE, _GAIN, _STRIDE = 0.04, 0.9, 4


def guess(traced: Traced, platform: str, budget: int) -> int:
    """Lanes to try first. An accelerator starts from all that might fit."""
    cost = traced.cost
    if platform != "cpu":
        return max(1, min(_MAX_LANES, budget // cost.largest))
    dense = cost.multiplications >= _CPU_MULTIPLICATIONS * cost.operations
    # vmap makes grouped convolutions and batched products, which are slower than as many plain ones.
    if cost.convolves or (dense and cost.total * max(1, traced.settings.steps) >= _CPU_RUN_BYTES):
        return 1
    cached, busy = _CPU_ARRAY_BYTES / cost.largest, _CPU_OPERATION_BYTES * cost.operations / cost.total
    lanes = 2 ** int(math.log2(max(1, cached, min(busy, 4 * cached))))
    return max(1, min(_MAX_LANES, lanes, traced.hot.safe_lanes))


def balance(runs: int, devices: int, lanes: int) -> int:
    """The fewest lanes that need no more chunks than `lanes` does, and so the least padding.

    >>> balance(runs=10, devices=1, lanes=8)
    5
    """
    return math.ceil(runs / (devices * math.ceil(runs / (devices * lanes))))


def best(seconds_per_run: dict[int, float]) -> int:
    """The fastest width measured. An earlier one wins a near tie, which keeps the choice stable."""
    chosen = next(iter(seconds_per_run))
    for lanes, seconds in seconds_per_run.items():
        if seconds < _GAIN * seconds_per_run[chosen]:
            chosen = lanes
    return chosen


def next_trial(
    seconds_per_run: dict[int, float], runs: int, devices: int, limit: int, spent: float, cost: float
) -> int | None:
    """The next width to measure while climbing to the fastest, or None if it would not repay its `cost`."""
    lanes = best(seconds_per_run)
    if spent + cost > _TUNING_SHARE * runs * seconds_per_run[lanes]:
        return None
    for wanted in (lanes * _STRIDE, lanes // _STRIDE, 1):
        trial = balance(runs, devices, max(1, min(wanted, limit, _MAX_LANES)))
        if all(max(trial / tried, tried / trial) >= 2 for tried in seconds_per_run):
            return trial
    return None
