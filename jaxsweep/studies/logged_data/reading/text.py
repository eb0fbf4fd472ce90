"""A CSV file as a table. pandas parses it, once its first lines have shown where the header is."""

import csv
import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from jaxsweep.errors import ConfigError, require
from jaxsweep.studies.logged_data.reading.table import Cells, Table

_DELIMITERS, _HEAD_LINES, _ENCODING = ",;\t|", 200, "utf-8-sig"
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?\s*", re.I)


def open_csv(path: Path, known: Callable[[Sequence[str]], int]) -> Table:
    """`known` counts the wanted columns in a row of names, which tells the header from a title."""
    with path.open(encoding=_ENCODING, newline="") as file:
        head = list(itertools.islice(file, _HEAD_LINES))
    readings = {mark: list(csv.reader(head, delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS}
    rows = [(mark, number, row) for mark, reading in readings.items() for number, row in enumerate(reading, 1) if row]
    require(rows, "it is empty.")
    mark, header, names = max(rows, key=lambda found: (known(found[2]), len(found[2])))

    def read(wanted: Sequence[str]) -> Cells:
        places = [names.index(name) for name in wanted]
        unneeded = [place for place in range(len(names)) if place not in places]
        first = (row[place] for row in readings[mark][header:] for place in places if place < len(row))
        decimal = "," if any(map(_DECIMAL_COMMA.fullmatch, first)) else "."
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # The cell at fault is named later.
            try:
                frame = pd.read_csv(
                    path,
                    sep=mark,
                    decimal=decimal,
                    encoding=_ENCODING,
                    skiprows=header,
                    names=range(len(names)),
                    # One raw byte of each. `usecols` would let a row with too many cells pass.
                    dtype=dict.fromkeys(unneeded, "S1"),
                    index_col=False,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                )
            except pd.errors.ParserWarning as error:
                raise ConfigError(f"row {header + 1} has more cells than the header in row {header}.") from error
        is_blank = frame[places].isna().all(axis=1) & frame[unneeded].eq(b"").all(axis=1)
        kept = frame.loc[~is_blank, places]
        fields = {name: kept[place].to_numpy() for name, place in zip(wanted, places, strict=True)}
        return Cells(fields, kept.index.to_numpy() + header + 1, decimal)

    return Table("CSV", names, read)
