"""What the command line prints."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsweep.cli.compose import Composer
from jaxsweep.errors import ConfigError

if TYPE_CHECKING:
    import pandas as pd

    from jaxsweep.cli.plan import Planned
    from jaxsweep.describe.grid import Runs
    from jaxsweep.read.results import Results

_VALUES_SHOWN = 12


def experiments(composer: Composer) -> None:
    print("Run one with: python -m jaxsweep +experiment=NAME   (--help has the rest)\n")
    for name in composer.options("experiment"):
        title = ""
        with contextlib.suppress(ConfigError):  # A broken file gives its error when it is run.
            title = composer.file(f"experiment/{name}").get("title", "")
        print(f"  {name:<18} {title}")


def opening(sweep: "Planned", scale: str, data_summary: str) -> None:
    print(f"{sweep.experiment.name}. {sweep.experiment.notes(scale)['scale_note']}")
    if sweep.ignored:
        print(f"It has no {', '.join(sorted(sweep.ignored))}; that applies to the other experiments.")
    if data_summary:
        print(data_summary)
    sys.stdout.flush()


def dry_run(runs: "Runs", programs: "pd.DataFrame") -> None:
    from jaxsweep.schedule.limits import size

    width = max(map(len, runs.levels), default=0)
    for name in runs.levels:
        labels = runs.labels(name)
        more = f", … ({len(labels):,} values)" if len(labels) > _VALUES_SHOWN else ""
        print(f"  {name:<{width}}  {', '.join(map(str, labels[:_VALUES_SHOWN]))}{more}")
    print(f"{len(runs):,} runs in {len(programs)} program(s); {programs['stored'].sum():,} are stored.")
    for row in programs.itertuples():
        chunks = f"; {row.chunk_width:,} at once in {size(row.memory)}" if row.chunk_width else ""
        print(f"  {row.program}: {row.runs:,} runs, {row.stored:,} stored{chunks}. {row.exception}".rstrip())
    print()


def closing(results: "Results", summary: Mapping[str, Any], out: Path, seconds: float) -> None:
    counts = ", ".join(f"{count:,} {status}" for status, count in results.counts().items())
    print(f"{counts}. Computed {results.computed:,} in {results.seconds['total']:.1f} s; reported in {seconds:.1f} s.")
    findings(summary, out)


def findings(summary: Mapping[str, Any], out: Path) -> None:
    for paragraph in summary["finding"]:
        print(paragraph)
    if summary["verdicts"]:
        print(f"Claims: {'; '.join(f'{count} {verdict}' for verdict, count in summary['verdicts'].items())}.")
    print(f"Report: {out / 'report.html'}\n")
