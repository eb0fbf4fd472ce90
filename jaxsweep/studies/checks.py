"""Checks that the studies' groups of fields share. Each error names the field as an override would."""

import math
from typing import Any

from jaxsweep.errors import require


def positive(prefix: str, group: Any, *names: str) -> None:
    for name in names:
        value = getattr(group, name)
        require(0 < value < math.inf, f"{prefix}.{name}={value} must be positive and finite.")


def not_negative(prefix: str, group: Any, *names: str) -> None:
    for name in names:
        value = getattr(group, name)
        require(0 <= value < math.inf, f"{prefix}.{name}={value} must be finite and not negative.")
