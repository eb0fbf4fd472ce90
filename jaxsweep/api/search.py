"""Searches for grids too large to exhaust. Each is deterministic, so running it again resumes it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jaxsweep.api.results import Results
from jaxsweep.engine.grid import (
    Block,
    Grid,
    LogUniform,
    Runs,
    Seeds,
    Uniform,
    as_blocks,
    distinct,
    expand,
    flatten,
)
from jaxsweep.engine.session import Session
from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.report.statistics import rank
from jaxsweep.store import sweeps

Read = Callable[[pd.DataFrame], Results]


class Search(Protocol):
    def run(self, session: Session, grid: Grid | None, seeds: Seeds, samples: int | None, read: Read) -> pd.DataFrame:
        """Computes runs through `session`, and returns their plan. `read` gives the results of a plan."""


def _check(search: Any, **least: int) -> None:
    require(isinstance(search.maximize, bool), f"search.maximize must be true or false, not {search.maximize!r}.")
    for name, bound in least.items():
        value = getattr(search, name)
        require(
            isinstance(value, int) and value >= bound,
            f"search.{name} must be a whole number from {bound} up.",
        )


def _require_metric(session: Session, runs: Runs, metric: str) -> None:
    session.trace(runs, searching=True)
    for runner in session.runners():
        if metric not in runner.traced.metrics:
            raise unknown("metric", metric, runner.traced.metrics)


def _ranked(results: Results, runs: Runs, metric: str, maximize: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """Each run's configuration, and those configurations in order. A pruned run is as good as a finished one."""
    configuration = distinct(list(runs.codes.values()), len(runs))[1]
    table = results.table.reindex(columns=["seed", "status", metric]).replace({"status": {"pruned": "ok"}})
    return configuration, rank(table.assign(_configuration=configuration), ["_configuration"], metric, maximize)


@dataclasses.dataclass(frozen=True)
class Halving:
    """Successive halving: trains everything briefly, then repacks and continues the best `1 / factor`.

    The rungs end at `factor ** -(rungs - 1)`, …, `1 / factor` and all of the steps. At each, `evaluate`
    gives `metric`, and configurations are ranked over their seeds as `Results.ranking` does.
    """

    metric: str
    maximize: bool = False
    factor: int = 3
    rungs: int = 4

    def __post_init__(self) -> None:
        _check(self, factor=2, rungs=1)

    def run(self, session: Session, grid: Grid | None, seeds: Seeds, samples: int | None, read: Read) -> pd.DataFrame:
        runs = expand(session.schema, grid, seeds, samples)
        _require_metric(session, runs, self.metric)
        stepped = all(runner.traced.run.steps for runner in session.runners())
        require(stepped, "Halving needs a jaxsweep.Task with steps: a plain function cannot be stopped early.")
        plans, since = [], 0.0
        for rung in reversed(range(self.rungs)):
            until = float(self.factor) ** -rung
            plans.append(session.compute(runs, since, until, searching=True))
            configuration, ranked = _ranked(read(plans[-1]), runs, self.metric, self.maximize)
            survivors = ranked.index[ranked["eligible"]][: math.ceil(len(ranked) / self.factor)]
            runs, since = runs.take(np.flatnonzero(np.isin(configuration, survivors))), until
            if not len(runs):
                break
        return sweeps.combine(plans)


@dataclasses.dataclass(frozen=True)
class Optuna:
    """Optuna's TPE through ask and tell. Each `batch` of trials is one sweep; the objective is the mean over seeds.

    The grid is the search space: random axes are ranges, and lists are categories.
    """

    metric: str
    maximize: bool = False
    trials: int = 64
    batch: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        _check(self, trials=1, batch=1, seed=0)

    def run(self, session: Session, grid: Grid | None, seeds: Seeds, samples: int | None, read: Read) -> pd.DataFrame:
        try:
            import optuna
        except ImportError as error:
            raise ConfigError(
                'Optuna is not installed. Install the `search` extra: pip install ".[search]".'
            ) from error
        blocks, schema = as_blocks(grid), session.schema
        require(len(blocks) == 1, f"Optuna needs a grid of one block, and this one has {len(blocks)}.")
        require(samples is None, "Optuna draws its own points: set `search.trials`, not `samples`.")
        space = flatten(blocks[0].grid, schema)
        space = {
            name: axis if isinstance(axis, Uniform) else schema.field(name).axis(axis) for name, axis in space.items()
        }

        def suggest(trial: Any, name: str, axis: Any) -> Any:
            if isinstance(axis, list):
                return axis[trial.suggest_categorical(name, range(len(axis)))]
            draw = trial.suggest_int if schema.field(name).kind == "int" else trial.suggest_float
            return draw(name, axis.low, axis.high, log=isinstance(axis, LogUniform))

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=self.seed, constant_liar=True)
        study = optuna.create_study(direction="maximize" if self.maximize else "minimize", sampler=sampler)
        plans = []
        for first in range(0, self.trials, self.batch):
            trials = [study.ask() for _ in range(min(self.batch, self.trials - first))]
            points = [{name: [suggest(trial, name, axis)] for name, axis in space.items()} for trial in trials]
            named = [
                Block(point, f"trial {t.number}", blocks[0].seeds) for point, t in zip(points, trials, strict=True)
            ]
            runs = expand(schema, named, seeds)
            _require_metric(session, runs, self.metric)
            plans.append(session.compute(runs, searching=True))
            results = read(plans[-1])
            for trial, block in zip(trials, named, strict=True):
                own = results.block(block.name).table.reindex(columns=["status", self.metric])
                usable = (own["status"] == "ok").all() and own[self.metric].notna().all()
                # The worst value, not a failure, so that the sampler learns to avoid what diverges.
                study.tell(trial, own[self.metric].mean() if usable else math.inf * (-1 if self.maximize else 1))
        return sweeps.combine(plans)
