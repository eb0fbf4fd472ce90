"""Searches for grids too large to exhaust. Each is deterministic, so running it again resumes it."""

import dataclasses
import math
import sys
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jaxsweep.api.session import Session
from jaxsweep.api.space import Space
from jaxsweep.describe.axes import Seeds
from jaxsweep.describe.grid import Runs, as_blocks, expand
from jaxsweep.errors import ConfigError, require, require_count, require_flag, unknown
from jaxsweep.read.results import Results
from jaxsweep.report.statistics import rank
from jaxsweep.store import sweeps
from jaxsweep.values import blocks as block_names
from jaxsweep.values.aims import NORMALIZED, RANGE
from jaxsweep.values.objective import Objective


class Search(Protocol):
    def run(self, session: Session, grid: Any, seeds: Seeds, samples: int | None) -> Results:
        """Asks `session` for rounds of runs, and returns them all."""


def combined(rounds: list[Results]) -> Results:
    rows = sweeps.combine([each._planned for each in rounds], rounds[-1].fields)
    computed = sum(each.computed for each in rounds)
    return dataclasses.replace(
        rounds[-1], _planned=rows, computed=computed, _temporary_store=[each._temporary_store for each in rounds]
    )


def _check(search: Any, **least: int) -> None:
    if search.maximize is not None:
        require_flag(search.maximize, "search.maximize")
    for name, bound in least.items():
        require_count(getattr(search, name), f"search.{name}", bound)


def accepted(runs: Runs) -> tuple[Runs, list[str]]:
    """The runs that the task's `check` accepts, and its reason for each configuration that it refuses."""
    refusals = runs.refusals
    if not refusals:
        return runs, []
    return runs.take(np.flatnonzero(~np.isin(runs.configurations()[1], list(refusals)))), list(refusals.values())


def _say_refused(session: Session, reasons: list[str], any_left: bool) -> None:
    if reasons:
        require(any_left, f"`check` refuses every configuration that the search tried. {reasons[0]}")
        message = f"{session.name}: left out {len(reasons):,} configuration(s) that `check` refuses. {reasons[0]}"
        print(message, file=sys.stderr, flush=True)


def _objective(session: Session, runs: Runs, search: Any) -> Objective:
    """What a search goes by. It is refused before any training if that is unknown, and the sweep keeps it."""
    session.trace(runs, searching=True)
    for program in session.catalog.programs():
        if search.metric not in (
            *program.outputs.metrics,
            *(NORMALIZED + name for name in session.aims.reference or ()),
        ):
            raise unknown("metric", search.metric, program.outputs.metrics)
    if search.maximize is not None:
        session.searched[search.metric] = "max" if search.maximize else "min"
    objective = Objective.of(session.about(), search.metric, search.maximize)
    session.searched[objective.metric] = "max" if objective.maximize else "min"
    return objective


def _ranked(session: Session, results: Results, runs: Runs, objective: Objective) -> tuple[np.ndarray, pd.DataFrame]:
    """Each run's configuration, and those configurations in order. A pruned run is as good as a finished one."""
    # Numbered in an order that the order of the grid's keys does not change, as that number breaks a tie.
    codes = [runs.codes[name] for name in sorted(runs.codes) if name not in session.over]
    configuration = np.unique(np.stack([np.zeros(len(runs), int), *codes], 1), axis=0, return_inverse=True)[1].ravel()
    table = results.table.reindex(columns=["seed", "status", objective.metric, *session.over])
    table = table.replace({"status": {"pruned": "ok"}}).assign(_configuration=configuration)
    return configuration, rank(table, ["_configuration"], objective.metric, objective.maximize, session.over)


@dataclasses.dataclass(frozen=True)
class Halving:
    """Successive halving: trains everything briefly, then repacks and continues the best `1 / factor`.

    The rungs end at `factor ** -(rungs - 1)`, …, `1 / factor` and all of the steps. At each, `evaluate`
    gives `metric`, and configurations are ranked over their seeds and `over` as `Results.ranking` does.
    """

    metric: str
    maximize: bool | None = None
    factor: int = 3
    rungs: int = 4

    def __post_init__(self) -> None:
        _check(self, factor=2, rungs=1)

    def run(self, session: Session, grid: Any, seeds: Seeds, samples: int | None) -> Results:
        runs, refused = accepted(expand(session.schema, grid, seeds, samples))
        _say_refused(session, refused, any_left=len(runs) > 0)
        objective = _objective(session, runs, self)
        session.point_out_idle_axes(runs)
        message = "Halving needs a jaxsweep.Task with steps, or a function that does most of its work in one loop."
        require(session.catalog.can_pause(), message)
        rounds = []
        for rung in reversed(range(self.rungs)):
            until = float(self.factor) ** -rung
            rounds.append(session.compute(runs, until, searching=True))
            configuration, ranked = _ranked(session, rounds[-1], runs, objective)
            survivors = ranked.index[ranked["eligible"]][: math.ceil(len(ranked) / self.factor)]
            runs = runs.take(np.flatnonzero(np.isin(configuration, survivors)))
            if not len(runs):
                break
        return combined(rounds)


@dataclasses.dataclass(frozen=True)
class Optuna:
    """Optuna's TPE through ask and tell. Each `batch` of trials is one sweep; the objective is the mean of its runs.

    The grid is the search space: random axes are ranges, and lists are categories. Of several blocks, each trial
    picks one, so a field may be searched for only one optimiser.
    """

    metric: str
    maximize: bool | None = None
    trials: int = 64
    batch: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        _check(self, trials=1, batch=1, seed=0)

    def run(self, session: Session, grid: Any, seeds: Seeds, samples: int | None) -> Results:
        try:
            import optuna
        except ImportError as error:
            raise ConfigError(
                'Optuna is not installed. Install the `search` extra: pip install ".[search]".'
            ) from error
        require(samples is None, "Optuna draws its own points: set `search.trials`, not `samples`.")
        is_moving = (session.aims.reference or {}).get(self.metric.removeprefix(NORMALIZED)) == RANGE
        require(not is_moving, "A reference of 'range' would differ between batches. Give Optuna scores to go by.")
        schema, space = session.schema, Space(as_blocks(grid, session.schema), session.schema, session.over)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self.seed, constant_liar=True))
        rounds, refused = [], []
        for first in range(0, self.trials, self.batch):
            trials = {f"trial {number}": study.ask() for number in range(first, min(first + self.batch, self.trials))}
            points = [block for name, trial in trials.items() for block in space.point(trial, name)]
            runs, reasons = accepted(expand(schema, points, seeds, among=space.listed))
            refused += reasons
            losses = {}
            if len(runs):
                objective = _objective(session, runs, self)
                rounds.append(session.compute(runs, searching=True))
                losses = _losses(rounds[-1], objective)
            for name, trial in trials.items():
                # The worst value, not a failure, so that the sampler learns to avoid what diverges or is refused.
                study.tell(trial, losses.get(name, math.inf))
        _say_refused(session, list(dict.fromkeys(refused)), any_left=bool(rounds))
        session.point_out_idle_axes(runs)
        return combined(rounds)


def _losses(results: Results, objective: Objective) -> dict[str, float]:
    """For each trial whose runs are all `ok`, its mean, with the sign that makes lower better."""
    sign, metric, table = -1 if objective.maximize else 1, objective.metric, results.table
    if metric not in table:
        return {}
    values = np.where(table["status"] == "ok", sign * table[metric].to_numpy(float), np.nan)
    sets, codes = block_names.read(results._planned)
    means = {name: values[np.array([name in each for each in sets])[codes]].mean() for name in results.blocks}
    return {name: mean for name, mean in means.items() if not np.isnan(mean)}
