"""Tables as text. Whatever a user wrote stays text in a spreadsheet and in LaTeX."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"(?![+-]?[\d.]+(?:e[+-]?\d+)?[%°]?$)\s*[=+\-@]|[\t\r]")
_MATH = {"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon", "η": "eta", "θ": "theta"}
_MATH |= {"λ": "lambda", "ρ": "rho", "σ": "sigma", "φ": "phi", "Δ": "Delta", "Σ": "Sigma", "±": "pm"}
_MATH |= {"×": "times", "≈": "approx", "≤": "leq", "≥": "geq", "√": "surd", "‖": "Vert"}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"$\\{name}$" for character, name in _MATH.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " "}
    | {"°": r"$^\circ$", "²": "$^2$", "″": "$''$", "−": "$-$", "–": "--"}
)


def cell(value: Any) -> str:
    """A value for people to read.

    >>> cell(1 / 3), cell(0.99999), cell(float("nan")), cell(12000.0)
    ('0.3333', '0.99999', '–', '12000')
    """
    if pd.isna(value):
        return "–"
    if isinstance(value, float | np.floating):
        if float(f"{value:.7g}") == value:  # Someone typed it, and 0.99999 is not 1.
            return f"{value + 0.0:.7g}"
        return f"{value:.0f}" if 1000 <= abs(float(value)) < 1e7 else f"{value + 0.0:.4g}"
    return str(value)


def settings(fields: Any) -> str:
    """Fields and their values, from a mapping or a row.

    >>> settings({"lr": 0.1, "clip": None})
    'lr=0.1, clip=None'
    """
    return ", ".join(f"{name}={'None' if pd.isna(value) else cell(value)}" for name, value in fields.items())


def listed(names: Sequence[str]) -> str:
    """
    >>> listed(["a"]), listed(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def cells(frame: pd.DataFrame) -> list[list[str]]:
    return [[cell(value) for value in row] for row in frame.itertuples(index=False)]


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def to_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.copy()
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        if any(_inert(value) is not value for value in column.unique()):
            safe[name] = column.map(_inert)
    return safe.rename(columns=_inert).to_csv(index=False, lineterminator="\n").encode()


def to_latex(frame: pd.DataFrame) -> bytes:
    """A `tabular` for the booktabs package."""
    header, *rows = (
        " & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in [map(str, frame), *cells(frame)]
    )
    columns = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in frame.dtypes)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, "\\end{tabular}\n"]).encode()
