"""Switches for tests and benchmarks. They are read from the environment, so that they reach the command line too."""

import os
import re

from jaxsweep.errors import require


def switched_off() -> list[str]:
    """The passes that `JAXSWEEP_WITHOUT=rolling,products` names."""
    return list(filter(None, os.environ.get("JAXSWEEP_WITHOUT", "").split(",")))


def forced_layout() -> tuple[int, int, bool] | None:
    """The rows and columns of `JAXSWEEP_LAYOUT=4x2`, and whether it ends with "in turn"."""
    text = os.environ.get("JAXSWEEP_LAYOUT", "")
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)( in turn)?", text)
    require(match or not text, f"JAXSWEEP_LAYOUT must be like '4x2' or '4x1 in turn', not {text!r}.")
    return (int(match[1]), int(match[2]), bool(match[3])) if match else None
