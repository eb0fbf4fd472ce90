"""Running the sweeps of a command, and saying what they found."""

import contextlib
import datetime
import functools
import itertools
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from jaxsweep.cli import machine, slurm, terminal
from jaxsweep.cli.compose import Composer, Job
from jaxsweep.cli.references import resolve
from jaxsweep.errors import SweepError, require, unknown

if TYPE_CHECKING:
    from jaxsweep.cli.plan import Planned

_ONCE = ("out", "dry_run", "platform", "memory_fraction", "hosts", "slurm")


def everything(jobs: Sequence[Job], composer: Composer, arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    if not jobs[0].experiment:
        require(
            not any("=" in word for word in arguments),
            "Name an experiment, as in +experiment=linear_gaussian.",
        )
        terminal.experiments(composer)
        return 0
    settings = jobs[0].settings
    _check(jobs, composer.file("config"))

    from jaxsweep.cli.plan import plan

    sweeps = plan(jobs, composer.experiment, [word.lstrip("+").partition("=")[0] for word in arguments])
    names = list(dict.fromkeys(job.name or "experiment" for job in jobs))
    name = names[0] if len(names) == 1 else "multirun"
    if slurm.wanted(settings["slurm"]) and not settings["dry_run"]:
        for sweep in sweeps:
            sweep.runs(sweep.settings["scale"].replace("auto", "paper"))
        slurm.submit(settings["slurm"], arguments, _folder(settings["out"], name))
        return 0
    title = jobs[0].experiment.get("title", name) if len(names) == 1 else "Multirun"
    return _sweeps(sweeps, name, title, shlex.join(["python", "-m", "jaxsweep", *arguments]))


def hydra_job(config: DictConfig) -> None:
    """One job of a launcher that the user chose."""
    from hydra.core.hydra_config import HydraConfig

    from jaxsweep.cli.plan import plan

    hydra = HydraConfig.get()
    resolved = resolve(config)
    job = Job(hydra.runtime.choices.get("experiment"), resolved.config, resolved.followed, {})
    require("parts" not in job.experiment, f"{job.name} needs jaxsweep's own launcher. Leave hydra/launcher out.")
    job.config["out"] = (
        str(Path(job.config["out"], str(hydra.job.num))) if job.config["out"] else hydra.runtime.output_dir
    )
    command = shlex.join(["python", "-m", "jaxsweep", *hydra.overrides.task])
    if _sweeps(plan([job], lambda name: {}, []), job.name or "experiment", "", command):
        raise SweepError("Some runs failed.")


def _check(jobs: Sequence[Job], defaults: DictConfig) -> None:
    settings = jobs[0].settings
    for key in _ONCE:
        require(all(job.settings[key] == settings[key] for job in jobs), f"A multirun cannot sweep {key}.")
    for key in ("hosts", "slurm", "data"):
        require(
            isinstance(settings[key], dict) or (key == "data" and not settings[key]),
            f"Write {key}.KEY=VALUE.",
        )
    for key in ("hosts", "slurm"):
        for name in sorted(settings[key].keys() - defaults[key].keys()):
            raise unknown("setting", f"{key}.{name}", [f"{key}.{valid}" for valid in defaults[key]])
    require(isinstance(settings["dry_run"], bool), f"dry_run must be true or false, not {settings['dry_run']!r}.")
    for key in ("out", "store"):
        require(isinstance(settings[key], str | None), f"{key} must be a path, not {settings[key]!r}.")
    require(not settings["out"] or settings["out"] != settings["store"], "out and store must be different folders.")


def _folder(out: Any, name: str) -> Path:
    """`out`, or a new dated folder that `latest` then links to."""
    from jaxsweep.store.files import writing_to

    if out is not None:
        return Path(str(out)).expanduser()
    parent, date = Path("outputs", name), f"{datetime.datetime.now():%Y-%m-%d_%H-%M-%S}"
    with writing_to(parent):
        parent.mkdir(parents=True, exist_ok=True)
        for attempt in itertools.count(1):
            folder = parent / (date if attempt == 1 else f"{date}_{attempt}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    with contextlib.suppress(OSError):  # The link is a convenience, and some file systems have none.
        if (parent / "latest").is_symlink():
            (parent / "latest").unlink()
        (parent / "latest").symlink_to(folder.name, target_is_directory=True)
    return folder


def _sweeps(sweeps: Sequence["Planned"], name: str, title: str, command: str) -> int:
    settings = sweeps[0].settings
    machine.start(settings)

    from jaxsweep.api.experiment import choose_scale
    from jaxsweep.engine import hosts

    scales = [choose_scale(sweep.settings["scale"]) for sweep in sweeps]
    grids = [sweep.runs(scale) for sweep, scale in zip(sweeps, scales, strict=True)]
    for sweep in sweeps:
        sweep.study()
    datasets = [sweep.experiment.load_data(sweep.settings["data"]) for sweep in sweeps]

    from jaxsweep.api.sweep import preview
    from jaxsweep.report import folder, page

    names = [sweep.experiment.name for sweep in sweeps]
    names = [f"{each}_{names[:i].count(each) + 1}" if names.count(each) > 1 else each for i, each in enumerate(names)]
    summaries: dict[str, Any] = dict.fromkeys(names)
    root, outs = Path(), [Path()] * len(sweeps)
    if not settings["dry_run"]:
        root = Path(hosts.decide(lambda: str(_folder(settings["out"], name))))
        outs = [root / each for each in names] if len(sweeps) > 1 else [root]
        for out in outs:
            hosts.decide(functools.partial(folder.claim, out))

    def index() -> None:
        if len(sweeps) > 1 and hosts.leads():
            folder.write(root, {"index.html": page.index(title, summaries)})

    status = 0
    for each, sweep, scale, runs, dataset, out in zip(names, sweeps, scales, grids, datasets, outs, strict=True):
        experiment, own = sweep.experiment, sweep.settings
        options = {"store": own["store"], "memory": machine.memory(own)}
        options |= {"devices": own["devices"], "chunk_size": own["chunk_size"]}
        if hosts.leads():
            terminal.opening(sweep, scale, dataset.summary)
        if settings["dry_run"]:
            samples = sweep.previewed_samples()
            programs = preview(
                experiment.built_task, sweep.blocks(scale), data=dataset.arrays, samples=samples, **options
            )
            terminal.dry_run(runs, programs)
            status |= (programs["exception"] != "").any()
            continue
        index()
        config = {
            "experiment": {k: v for k, v in vars(experiment).items() if k in experiment.__dataclass_fields__ and v}
        }
        config |= own | {"scale": scale, "overrides": sweep.overrides}
        results = experiment.run(
            sweep.overrides,
            scale=scale,
            seeds=own["seeds"],
            samples=own["samples"],
            data=dataset,
            search=sweep.search(),
            notes={"command": command, "config": OmegaConf.to_yaml(config)},
            **options,
        )
        status |= "failed" in results.counts()
        if hosts.leads():
            summaries[each] = _report(results, out, sweep, dataset.summary)
            index()
    if len(sweeps) > 1 and hosts.leads() and not settings["dry_run"]:
        print(f"Index: {root / 'index.html'}")
    return int(status)


def _report(results: Any, out: Path, sweep: "Planned", said: str) -> dict[str, Any]:
    from jaxsweep.api import reporting

    began = time.perf_counter()
    summary = reporting.write(results, out, sweep.study())
    unsaid = [paragraph for paragraph in summary["finding"] if paragraph != said]
    terminal.closing(results, summary | {"finding": unsaid}, out, time.perf_counter() - began)
    sys.stdout.flush()
    return summary
