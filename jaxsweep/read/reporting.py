"""From results to an output folder."""

import html
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from jaxsweep.report import folder
from jaxsweep.report.findings import Findings
from jaxsweep.report.tables import cell

Results = Any  # `jaxsweep.Results`, whose `report` calls this module.
_NONE_OK = "No run ended ok, so there is nothing to aggregate. The excluded runs say why."


class Page(type(Path())):  # type: ignore[misc]
    """The path of a report, which a notebook shows as the report itself."""

    def _repr_html_(self) -> str | None:
        if self.suffix != ".html":  # It is a path that was made from one.
            return None
        content = html.escape(self.read_text("utf-8"))
        return f'<iframe srcdoc="{content}" title="Report" style="width: 100%; height: 800px; border: 0"></iframe>'


class Author(Protocol):
    """What gives a report its findings in place of the generic ones, as a `Study` does."""

    def findings(self, results: Any) -> Findings: ...


def write(results: Results, out: Path, study: Author | None, data: Mapping[str, bytes]) -> dict[str, Any]:
    """Writes every file of a report beside those of its `data`, and returns its summary."""
    from jaxsweep.report import page, style  # Matplotlib takes a while to import.

    folder.claim(out)
    notes, table = results.notes, results.table
    # A stored name is imported only if it is one of ours: reading results never runs someone else's code.
    if study is None and notes.get("study", "").startswith("jaxsweep.studies."):
        study = pkgutil.resolve_name(notes["study"])
    title = notes.get("title") or results.name
    title += f" ({notes['scale']} scale)" if notes.get("scale") else ""
    title += ", partial" if results.pending else ""
    notices = [notes["scale_note"]] if notes.get("scale") and "scale_note" in notes else []
    if results.pending:
        planned = results.pending + len(results)
        notices.insert(0, f"Partial: {results.pending:,} of {planned:,} runs have not finished. Run it again to go on.")
    about = _about(results)
    with style.applied():
        findings = _findings(results, study)
        fixed = {name: table[name].iloc[0] for name in results.fields if name not in results.axes and len(table)}
        contents = page.build(title, notices, findings, table, fixed, about)

    ok = table.loc[table["status"] == "ok", results.metrics].astype(float)
    summary = {
        "name": results.name,
        "title": title,
        "scale": notes.get("scale"),
        "partial": bool(results.pending),
        "runs": results.counts(),
        "computed": results.computed,
        "finding": [*findings.headline, *findings.flags],
        "verdicts": findings.tally(),
        "claims": [judgement.row() | judgement.ours._asdict() for judgement in findings.judgements],
        "metrics": ok.agg(["mean", "median", "min", "max"]).to_dict() if ok.size else {},
        "data": notes.get("data"),
        "about": about,
        "seconds": dict(results.seconds),
    }
    contents["summary.json"] = page.to_json(summary)
    if "config" in notes:
        contents["config.yaml"] = notes["config"].encode()
    folder.write(out, {**data, **contents})
    return summary


def _findings(results: Results, study: Author | None) -> Findings:
    from jaxsweep.read import asking

    found = study.findings(results) if study else asking.findings(results)
    found.exhibits += asking.pooled_curves(results) if study else []
    found.exhibits[:0] = asking.curves_so_far(results)
    if "ok" not in results.counts():
        found.headline.insert(0, "No run has ended ok yet." if results.pending else _NONE_OK)
    return found


def _about(results: Results) -> dict[str, str]:
    provenance, notes = results.provenance, results.notes
    about = {"Command": notes.get("command"), "Task": results.about["task"], "Scale": notes.get("scale")}
    if "device" in provenance:
        recorded = provenance.dropna(subset="device")

        def values(column: str) -> str:
            return ", ".join(cell(value) for value in sorted(recorded[column].unique()))

        packages = ("jaxsweep", "jax", "jaxlib", "flax", "optax", "python")
        about["Versions"] = "; ".join(f"{name} {values(name)}" for name in packages)
        about["Hardware"] = f"{values('device')}; {values('devices')} device(s)"
        about["Precision"] = f"{values('precision')}; {values('chunk_width')} run(s) to a chunk"
        about["Time"] = f"Computing these runs took {recorded['seconds'].sum():,.1f} s."
        if "total" in results.seconds:
            about["Time"] = (
                f"{about['Time']} The call of {notes['date']} computed {results.computed:,} of them, "
                f"and took {results.seconds['total']:,.1f} s with compilation."
            )
    return {name: text for name, text in about.items() if text}
