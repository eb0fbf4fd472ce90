"""Telling the number that someone means from the rounding that a range left in it."""

import numpy as np

# For each width of float: the digits that it holds for certain, and the most that a number taken as "meant" has.
_DIGITS = {8: (15, 10), 4: (6, 4), 2: (3, 2)}
_ULPS = {8: 45, 4: 4, 2: 0}
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(309)])
_LEAST_RANGE = 4


def _rounded(values: np.ndarray, digits: int, scale: np.ndarray | float | None = None) -> np.ndarray:
    """To `digits` significant digits of `scale`, which defaults to each value itself."""
    size = np.abs(values if scale is None else np.full_like(values, scale))
    usable = np.isfinite(size) & (size > 1e-290)
    decimals = digits - 1 - np.floor(np.log10(np.where(usable, size, 1))).astype(int)
    up, down = _POWERS[decimals.clip(min=0)], _POWERS[(-decimals).clip(min=0)]
    return np.where(usable, np.rint(values * up / down) * down / up, values)


def has_digits(value: float, digits: int) -> bool:
    """Whether so many significant digits spell the value exactly."""
    return float(f"{value:.{digits}g}") == value


def meant(given: np.ndarray) -> np.ndarray:
    """An axis of floats as its author would type it, in double precision.

    >>> meant(np.arange(-0.3, 0.35, 0.1)).tolist()
    [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3]
    >>> meant(np.float32([0.1, 0.70000005])).tolist(), meant(np.array([1 - 1e-15, 1 / 3])).tolist()
    ([0.1, 0.7], [0.999999999999999, 0.3333333333333333])
    """
    width = min(8, given.dtype.itemsize)
    certain, short = _DIGITS[width]
    values = given.astype(np.float64) if width == 8 else given.astype(str).astype(np.float64)
    epsilon, scale = float(np.finfo(f"f{width}").eps), None
    tolerance = _ULPS[width] * epsilon * np.abs(values)
    with np.errstate(invalid="ignore", over="ignore"):
        if _evenly_spaced(values, epsilon):
            # A range adds its step again and again, so its error follows its largest value and its length.
            scale, certain = float(np.abs(values).max()), short
            drift = len(values) * epsilon * scale
            tolerance = np.maximum(tolerance, min(drift, 1e-3 * abs(values[1] - values[0])))
        nearest = _rounded(values, short, scale)
        noisy = np.flatnonzero((nearest != values) & (np.abs(nearest - values) <= tolerance))
    values[noisy] = [
        value if has_digits(value, certain) else float(f"{near:.{short}g}")
        for value, near in zip(values[noisy].tolist(), nearest[noisy].tolist(), strict=True)
    ]
    return values + 0.0  # -0.0 becomes 0.0


def _evenly_spaced(values: np.ndarray, epsilon: float) -> bool:
    if len(values) < _LEAST_RANGE or not np.isfinite(values).all():
        return False
    return bool(np.ptp(np.diff(values)) <= 8 * epsilon * np.abs(values).max())


def keys(values: np.ndarray) -> np.ndarray:
    """Equal for numbers, such as a third or a root, that two ranges reach with different last digits.

    A number that lies just beside a short one, as 1 + 1e-13 does, was put there on purpose, and keeps its digits.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        rounded = _rounded(values, 12)
        return np.where(rounded == _rounded(values, 6), values, rounded)


def unified(values: np.ndarray) -> np.ndarray:
    """The values, with the least of those that share a key standing for all of them."""
    distinct, index = np.unique(values, return_inverse=True)
    _, least, same = np.unique(keys(distinct), return_index=True, return_inverse=True)
    return distinct[least][same][index]


def nearest(wanted: float, levels: np.ndarray) -> float | None:
    """The level that `wanted` stands for, allowing for rounding in either, to single precision at the most."""
    levels = levels[~np.isnan(levels)]
    if wanted in levels:
        return wanted
    levels = levels[np.isfinite(levels)]
    if not (len(levels) and np.isfinite(wanted)):
        return None
    level = float(levels[np.abs(levels - wanted).argmin()])
    both_typed = has_digits(level, 12) and has_digits(wanted, 12)
    close = abs(level - wanted) <= 2e-7 * abs(wanted) + 1e-13 * np.abs(levels).max()
    return level if close and not both_typed else None
