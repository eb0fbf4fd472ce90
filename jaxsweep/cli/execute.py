"""Computing the sweeps of a command in turn, and saying what they found."""

import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from jaxsweep.api.experiment import Dataset, choose_scale
from jaxsweep.api.search import accepted
from jaxsweep.api.sweep import preview
from jaxsweep.cli import startup, terminal
from jaxsweep.cli.plan import Planned
from jaxsweep.describe.grid import Runs
from jaxsweep.read.results import Results
from jaxsweep.report import folder, page


@dataclasses.dataclass(frozen=True)
class Ready:
    """A sweep whose grid, study and data are at hand. All are made ready before any is computed."""

    planned: Planned
    scale: str
    runs: Runs
    study: Any
    dataset: Dataset

    @classmethod
    def of(cls, planned: Planned) -> "Ready":
        scale = choose_scale(planned.settings["scale"])
        runs, study = planned.runs(scale), planned.study()
        return cls(planned, scale, runs, study, planned.load_data())

    def options(self) -> dict[str, Any]:
        settings = self.planned.settings
        return {key: settings[key] for key in ("store", "devices", "chunk_size")} | {"memory": startup.memory(settings)}

    def compute(self, command: str) -> Results:
        planned, experiment = self.planned, self.planned.experiment
        written = {field.name: getattr(experiment, field.name) for field in dataclasses.fields(experiment)}
        config = {"experiment": {key: value for key, value in written.items() if value}, **planned.settings}
        config |= {"scale": self.scale, "overrides": planned.overrides}
        notes = {"command": command, "config": OmegaConf.to_yaml(config)}
        grid = planned.blocks(self.scale) if planned.draws_its_own_points() else self.runs
        options = self.options() | {key: planned.settings[key] for key in ("over", "goal", "reference", "track")}
        return experiment.sweep(grid, self.scale, self.dataset, notes, search=planned.search(), **options)

    def report(self, results: Results, out: Path) -> dict[str, Any]:
        began = time.perf_counter()
        summary = results._write_report(out, self.study)
        unsaid = [paragraph for paragraph in summary["finding"] if paragraph not in self.dataset.summary]
        terminal.closing(results, summary | {"finding": unsaid}, out, time.perf_counter() - began)
        sys.stdout.flush()
        return summary


def dry_run(sweeps: Sequence[Ready]) -> int:
    """Returns the exit status."""
    failed = False
    for sweep in sweeps:
        terminal.opening(sweep.planned, sweep.scale, sweep.dataset.summary)
        runs, _ = accepted(sweep.runs)
        task, data = sweep.planned.experiment.built_task, sweep.dataset.arrays
        programs = preview(task, runs if len(runs) else sweep.runs, data=data, **sweep.options())
        terminal.dry_run(runs, programs)
        failed |= (programs["exception"] != "").any()
    return 1 if failed else 0


def in_turn(sweeps: Sequence[Ready], root: Path | None, title: str, command: str) -> int:
    """Returns the exit status. A host that does not lead has no `root` to report to, and says nothing."""
    if root is None:
        counts = [sweep.compute(command).counts() for sweep in sweeps]
        return 1 if any("failed" in each for each in counts) else 0

    several, failed = len(sweeps) > 1, False
    summaries: dict[str, Any] = dict.fromkeys(_distinct_names(sweeps))
    outs = {name: root / name if several else root for name in summaries}
    for out in outs.values():
        folder.claim(out)

    def write_index() -> None:
        if several:
            folder.write(root, {"index.html": page.index(title, summaries)})

    write_index()
    for (name, out), sweep in zip(outs.items(), sweeps, strict=True):
        terminal.opening(sweep.planned, sweep.scale, sweep.dataset.summary)
        results = sweep.compute(command)
        failed |= "failed" in results.counts()
        summaries[name] = sweep.report(results, out)
        write_index()
    if several:
        print(f"Index: {root / 'index.html'}")
    return 1 if failed else 0


def _distinct_names(sweeps: Sequence[Ready]) -> list[str]:
    """An experiment that runs under several settings gets a number for each."""
    names = [sweep.planned.experiment.name for sweep in sweeps]
    numbers = [names[: place + 1].count(name) for place, name in enumerate(names)]
    return [f"{name}_{number}" if names.count(name) > 1 else name for name, number in zip(names, numbers, strict=True)]
