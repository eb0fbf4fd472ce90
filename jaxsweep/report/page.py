"""The files of a report: one self-contained page, with its figures and tables beside it."""

import base64
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from jaxsweep.report import tables
from jaxsweep.report.claims import RULE
from jaxsweep.report.findings import Figure, Findings, Table

_EMBEDDED_BYTES, _EXCLUDED_ROWS = 5_000_000, 20


def _render(template: str, **values: Any) -> bytes:
    loader = jinja2.PackageLoader("jaxsweep.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template(template).render(**values).encode()


def _packed(table: pd.DataFrame) -> tuple[str, int]:
    """As many rows as fit the page, as compressed columns, and their number."""

    def values(column: pd.Series) -> list[Any]:
        if pd.api.types.is_float_dtype(column):
            return [float(f"{x:.6g}") if x - x == 0 else None if x != x else str(x) for x in column.tolist()]
        return column.astype(object).where(column.notna(), None).tolist()

    rows = min(len(table), _EMBEDDED_BYTES // table.shape[1])
    while True:
        columns = [[name, values(column)] for name, column in table.head(rows).items()]
        text = base64.b64encode(gzip.compress(json.dumps(columns, separators=(",", ":")).encode(), 3, mtime=0))
        if len(text) <= _EMBEDDED_BYTES:
            return text.decode(), rows
        rows = int(0.95 * rows * _EMBEDDED_BYTES / len(text))


def _shown(frame: pd.DataFrame) -> dict[str, Any]:
    return {"columns": list(frame.columns), "rows": tables.cells(frame)}


def build(
    title: str,
    notices: Sequence[str],
    findings: Findings,
    table: pd.DataFrame,
    fixed: Mapping[str, Any],
    about: Mapping[str, str],
) -> dict[str, bytes]:
    """Every file of a report by name. `fixed` holds the fields that have one value in `table`."""
    from jaxsweep.report import style

    contents: dict[str, bytes] = {}
    taken: set[str] = set()
    claims = [judgement.row() for judgement in findings.judgements]
    exhibits = []
    claims_table = [Table("claims", "", pd.DataFrame(claims))] if claims else []
    for exhibit in [*findings.exhibits, *claims_table]:
        name = re.sub(r"[^a-z0-9_.=-]+", "_", exhibit.name.lower()).strip("._-")[:100]
        while name in taken:
            name += "_"
        taken.add(name)
        if isinstance(exhibit, Figure):
            rendered = style.render(exhibit.drawing)
            made = {f"figures/{name}.{kind}": content for kind, content in rendered.items()}
            shown = {
                "png": base64.b64encode(rendered["png"]).decode(),
                "inches": exhibit.drawing.get_figwidth(),
            }
        else:
            made = {f"tables/{name}.csv": tables.to_csv(exhibit.frame)}
            made[f"tables/{name}.tex"] = tables.to_latex(exhibit.frame)
            shown = _shown(exhibit.frame)
        contents |= made
        exhibits.append({"caption": exhibit.caption, "files": list(made), **shown})

    varying = table.drop(columns=list(fixed))
    packed, embedded = _packed(varying)
    excluded = varying[varying["status"] != "ok"].dropna(axis=1, how="all")
    counts = {status: int(count) for status, count in table["status"].value_counts().items()}
    contents["report.html"] = _render(
        "report.html",
        title=title,
        notices=notices,
        findings=findings,
        claims=claims,
        rule=RULE,
        exhibits=exhibits[: len(findings.exhibits)],
        counts=counts,
        total=len(table),
        packed=packed,
        embedded=embedded,
        excluded=_shown(excluded.head(_EXCLUDED_ROWS)) | {"total": len(excluded)},
        fixed=[tables.settings({name: value}) for name, value in fixed.items()],
        about=about,
    )
    contents["runs.csv"] = tables.to_csv(table)
    return contents


def to_json(summary: Mapping[str, Any]) -> bytes:
    """Strict JSON: numbers that are not finite become null."""
    text = json.dumps(summary, default=lambda value: np.asarray(value).tolist())
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=1, ensure_ascii=False).encode()


def index(title: str, summaries: Mapping[str, Mapping[str, Any] | None]) -> bytes:
    """A page that links to the report in each folder. One with no summary has not finished."""
    return _render("index.html", title=title, summaries=summaries)
