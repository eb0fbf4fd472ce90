"""How many runs share a device at once: a guess from the traced run, then measurements."""

import math

from jaxsweep.engine.trace import Traced

# On a CPU, lanes are added until the largest array fills about half of a core's cache.
_CPU_ARRAY_BYTES = 2**19
_MAX_LANES = 2**14
# The share of a group's time that may go to trying other widths, and the gain that justifies a change.
_TUNING_SHARE, _GAIN, _STRIDE = 0.04, 0.9, 4


def guess(traced: Traced, platform: str, budget: int) -> int:
    """Lanes to try first. An accelerator starts from all that might fit."""
    if platform == "cpu":
        cached = 1 << max(0, (_CPU_ARRAY_BYTES // traced.largest).bit_length() - 1)
        # vmap makes a grouped convolution, which is slower than as many plain ones.
        return 1 if traced.hot.convolves else max(1, min(_MAX_LANES, cached, traced.hot.safe_lanes))
    return max(1, min(_MAX_LANES, budget // traced.largest))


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
