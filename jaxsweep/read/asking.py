"""Putting a question to results: which metric leads, which way is better, and the figure that answers it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.report import figures, generic, style
from jaxsweep.report.findings import Figure, Findings
from jaxsweep.report.question import MOST_COLOURS, Question
from jaxsweep.report.statistics import group_numbers
from jaxsweep.report.tables import cell, listed
from jaxsweep.values.aims import NORMALIZED
from jaxsweep.values.objective import Objective, is_for_validation, tuning_metric, words

Results = Any  # `jaxsweep.Results`, which calls this module.
_CURVES_DRAWN = 1000


def in_order(results: Results) -> list[str]:
    """The metrics that have values. One with a goal leads, or else one whose name says that it judges a run."""
    table, said = results._table, [*(results.aims.goal or ()), *(results.aims.reference or ())]

    def place(metric: str) -> tuple[Any, ...]:
        is_flat = table.loc[table["status"] == "ok", metric].nunique() == 1
        own, order = words(metric), said.index(metric) if metric in said else len(said)
        return is_flat, order, results.goal(metric) is None, "train" in own, not is_for_validation(metric)

    derived = [NORMALIZED + metric for metric in results.aims.reference or ()]
    return sorted(
        (name for name in results.metrics if name not in derived and generic.has_values(table, name)), key=place
    )


def question(results: Results, metric: str, maximize: bool | None = None) -> Question:
    """Its settings are chosen by the sweep's first goal, unless the caller says which way the metric is to go."""
    try:
        objective = Objective.of(results.about, metric, maximize)
    except ConfigError:  # A stored sweep may have a range without a direction, and its report still draws it.
        objective = Objective.raw(results.about, metric, maximize)
    asked = Question.of(results._table, results.axes, results.over, objective)
    tuned_on = tuning_metric(results.about, metric, in_order(results)) if maximize is None else metric
    judge = question(results, tuned_on) if tuned_on != asked.raw and tuned_on != metric else None
    return dataclasses.replace(asked, defaults=results.about.get("defaults", {}), judge=judge)


def findings(results: Results) -> Findings:
    table, metrics, remarks = results._table, in_order(results), []
    ok = table[table["status"] == "ok"]
    if flat := [metric for metric in metrics if len(ok) > 1 and ok[metric].nunique() == 1]:
        remarks.append(f"The same in every run: {', '.join(f'{m} ({cell(ok[m].max())})' for m in flat)}.")
        metrics = [metric for metric in metrics if metric not in flat] or metrics[:1]
    if left_out := metrics[generic.MAX_METRICS :]:
        remarks.append(f"Only {generic.MAX_METRICS} metrics are drawn. Left out: {', '.join(left_out)}.")
    questions = [question(results, metric) for metric in metrics[: generic.MAX_METRICS]]
    if not questions:
        return Findings(exhibits=[*pooled_curves(results)], remarks=remarks)
    lead = questions[0]
    # With the lead itself as their judge, its analysis of the axes is made once.
    questions = [
        dataclasses.replace(q, judge=lead) if q.judge and q.judge.metric == lead.metric else q for q in questions
    ]
    found = generic.findings(questions, tuned_curves(results, lead, generic.colouring(lead) if lead.choices else None))
    if lead.choices and not lead.can_tune:
        goal = f"goal={{{lead.raw!r}: 'max'}} or 'min'"
        remarks.append(f"Nothing says which way {lead.raw} is better. To have the axes tuned, give the sweep {goal}.")
    if lead.choices and lead.can_tune and not lead.tuner.objective.is_declared:
        remarks.append(f"Which way {lead.raw} is better is taken from its name. The sweep's `goal` can say otherwise.")
    if lead.metric not in table:
        ends = "worst run to 1 for the best" if lead.objective.way else "lowest run to 1 for the highest"
        remarks.append(
            f"{lead.raw} has unlike scales across {listed(lead.environments)}, so it is normalised from 0 for the "
            f"{ends} in each. The sweep's `reference` can give scores of your own."
        )
    if lead.method and ((table["status"] == "pruned").any() or results.about.get("searched")):
        remarks.append("A search chose these settings on the same seeds. Confirm a close comparison on new ones.")
    found.remarks = remarks + found.remarks
    return found


def _drawn(results: Results, runs: pd.DataFrame, only: str | None = None) -> tuple[pd.DataFrame, list[Any]]:
    """Some of the runs that ended ok, and their curves."""
    runs = runs[runs["status"] == "ok"]
    runs = runs[np.random.default_rng(0).permutation(len(runs)) < _CURVES_DRAWN]
    series = results._series(runs.index)
    return runs, [
        {name: curve for name, curve in each.items() if only in (None, name) or name == "step"} for each in series
    ]


def tuned_curves(results: Results, asked: Question, hue: str | None, only: str | None = None) -> list[Figure]:
    """The curves of each value of `hue` at its best settings, if the runs have curves."""
    by = [hue] if hue else []
    runs, series = _drawn(results, asked.tuned(by) if asked.choices else asked.table, only)
    if not any(len(each) > 1 for each in series):
        return []
    which = f"each {hue} at its best settings" if hue else "the best configuration"
    which = which if asked.can_tune else f"each {hue} at all its settings" if hue else "all configurations"
    return [figures.learning_curves(runs, series, by, asked.environments, which if asked.choices else "all seeds")]


def _colouring(runs: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    if group_numbers(runs, axes).max() < MOST_COLOURS:
        return list(axes)
    counts = {axis: runs[axis].nunique(dropna=False) for axis in axes}
    return [axis for axis in sorted(counts, key=counts.__getitem__) if counts[axis] <= MOST_COLOURS][:1]


def pooled_curves(results: Results) -> list[Figure]:
    """Those of all runs, for a sweep that has no metric to tune for."""
    runs, series = _drawn(results, results._table)
    if not any(series):
        return []
    by = _colouring(runs, [axis for axis in results.axes if runs[axis].nunique(dropna=False) > 1])
    others = [axis for axis in results.axes if axis not in by]
    return [
        figures.learning_curves(runs, series, by, [], f"all settings of {listed(others)}" if others else "the sweep")
    ]


def curves_so_far(results: Results) -> list[Figure]:
    runs, series = results._unfinished()
    runs, series = runs[:_CURVES_DRAWN], series[:_CURVES_DRAWN]
    if not any(series):
        return []
    axes = [axis for axis in results.fields if runs[axis].nunique(dropna=False) > 1]
    apart = [axis for axis in axes if axis in (results.aims.over or ()) and runs[axis].dtype.kind not in "iuf"]
    choices = [axis for axis in axes if axis not in (results.aims.over or ())]
    by = choices if group_numbers(runs, choices).max() < 2 * MOST_COLOURS else _colouring(runs, choices) or choices[:1]
    drawn = figures.learning_curves(runs, series, by, apart, "the unfinished runs so far")
    return [Figure("curves_so_far", drawn.caption, drawn.drawing)]


def plot(
    results: Results, metric: str | None, x: str | None, y: str | None, hue: str | None, maximize: bool | None
) -> Any:
    for axis in (y, hue, None if x in ("step", "importance", *results.metrics) else x):
        if axis is not None and axis not in results.axes:
            raise unknown("axis", axis, results.axes)
    require(y is None or y not in (x, hue), f"y must be another axis than x and hue, not {y} again.")
    with style.applied():
        return _figure(results, metric, x, y, hue, maximize).drawing


def _figure(
    results: Results, metric: str | None, x: str | None, y: str | None, hue: str | None, maximize: bool | None
) -> Figure:
    metrics, is_step = in_order(results), x == "step" and x not in results.axes
    if not metrics:
        drawn = curves_so_far(results) or pooled_curves(results)
        require(drawn, "There is nothing to draw yet: no run has a metric or a curve.")
        return drawn[0]
    judge = metric if metric in results.metrics or not is_step else None
    asked = question(results, results._metric(judge or metrics[0]), maximize)
    if is_step:
        drawn = tuned_curves(results, asked, hue or (generic.colouring(asked) if asked.choices else None), metric)
        drawn = drawn or curves_so_far(results)
        if not drawn:
            require(metric, f"The runs of {results.name} have no curves.")
            raise unknown(
                "curve", metric, dict.fromkeys(name for each in results._series([0]) for name in each if name != "step")
            )
        return drawn[0]
    if x == "importance" and x not in results.axes:
        require(asked.choices, f"{results.name} has no axis to choose a value of.")
        return figures.shares(asked)
    if x and x in results.metrics:
        require(y is None, f"A heat map needs two axes, and {x} is a metric.")
        hue = hue or asked.method
        return figures.trade_off(asked, x, hue, [axis for axis in _behind(results, x) if axis != hue])
    if x is None and hue is None and y is None:
        return generic.overview(asked)
    x = x or next((axis for axis in asked.effects if axis not in (hue, y)), hue or y)
    assert x is not None
    return figures.heat_map(asked, x, y, hue) if y else figures.sensitivity(asked, [x], hue)


def _behind(results: Results, metric: str) -> list[str]:
    """The choices that a metric changes with, as a count of parameters does with the width."""
    return question(results, metric, maximize=False).deciding
