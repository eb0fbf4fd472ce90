"""The report that any sweep gets, with no plotting code from its author. It leads with the answer."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsweep.report import figures, methods, repeats
from jaxsweep.report.findings import Figure, Findings, Table
from jaxsweep.report.intervals import Estimate, estimate
from jaxsweep.report.question import MOST_COLOURS, Question
from jaxsweep.report.statistics import by_seed, summarize
from jaxsweep.report.tables import cell, listed, settings
from jaxsweep.values.objective import words

MAX_METRICS = 12
_AXES_DRAWN, _RANKED, _METRICS_IN_HEADLINE, _MOST_CELLS_ON_A_SIDE = 3, 5, 3, 300


def has_values(table: pd.DataFrame, metric: str) -> bool:
    return bool(((table["status"] == "ok") & np.isfinite(table[metric].astype(float))).any())


def against(table: pd.DataFrame, axes: Sequence[str], drawn: Sequence[str], metrics: Sequence[str]) -> list[Figure]:
    """Each metric against some of a study's axes."""
    return [
        figures.pooled(table, axes, drawn[: figures.MAX_PANELS], name) for name in metrics if has_values(table, name)
    ]


def findings(questions: Sequence[Question], curves: Sequence[Figure]) -> Findings:
    """The first question leads."""
    found, lead = Findings(), questions[0]
    if not lead.choices:
        found.headline = [_means(question) for question in questions[: _METRICS_IN_HEADLINE + 1]]
        found.exhibits = [*map(overview, questions), *curves]
        return found
    found.headline.append(_best(lead))
    found.exhibits = [overview(lead), *curves]
    held_out = [each for each in questions[1:] if each.judge and "test" in words(each.raw)][:1]
    found.headline += map(_best, held_out)
    for question in (lead, *held_out):
        if lead.method and question.objective.way and question.can_tune:
            sentence, tables = methods.compared(question, lead.method)
            found.headline.append(sentence)
            found.exhibits += tables
    found.headline.append(_what_matters(lead))
    found.flags = _edges(lead) if lead.can_tune else []
    found.exhibits += [_effects(lead), _leaders(lead)]
    amounts = [axis for axis in _amounts(lead) if lead.table[axis].nunique() <= _MOST_CELLS_ON_A_SIDE]
    if len(amounts) > 1 and lead.table.groupby(amounts[0])[amounts[1]].nunique().max() > 1:
        found.exhibits.append(figures.heat_map(lead, *amounts[:2], lead.method))  # type: ignore[call-arg, arg-type]
    for place, question in enumerate(questions[1:], 1):
        if place < _METRICS_IN_HEADLINE and question not in held_out:
            found.remarks.append(_best(question))
        found.exhibits.append(overview(question))
    return found


def _amounts(question: Question) -> list[str]:
    return [axis for axis in question.deciding if axis != question.method]


def colouring(question: Question) -> str | None:
    """The axis that colours a figure: the method, or else one that matters and has few values."""
    few = [axis for axis in question.deciding if question.table[axis].nunique(dropna=False) <= MOST_COLOURS]
    return question.method or next(iter(few), None)


def overview(question: Question) -> Figure:
    """The metric against the axes that matter most."""
    if not question.choices and question.over:
        return figures.sensitivity(question, question.over[:_AXES_DRAWN], None)
    if not question.choices:
        return figures.over_seeds(question.table.query("status == 'ok'"), question.metric)
    xs, hue = _amounts(question)[: 1 if question.environments else _AXES_DRAWN], question.method
    if len(xs) == 2 and hue is None and question.table[xs[1]].nunique(dropna=False) <= MOST_COLOURS:
        xs, hue = xs[:1], xs[1]
    return figures.sensitivity(question, xs or [hue or next(iter(question.effects))], hue)


def _estimate(question: Question, runs: pd.DataFrame) -> Estimate:
    return estimate(by_seed(runs, [], question.metric, question.over)[1].mean(axis=1))


def _across(question: Question, runs: pd.DataFrame) -> str:
    counts = [f"{runs[axis].nunique(dropna=False):,} values of {axis}" for axis in question.over]
    return listed([*counts, f"{runs['seed'].nunique():,} seed(s)"])


def _means(question: Question) -> str:
    """For a sweep that has nothing to choose."""
    if unlike := repeats.environments(question.table, question.over, question.metric, question.objective.way != "min"):
        parts = list(question.table.groupby(unlike[0], sort=False, dropna=False))[: figures.MAX_PANELS]
        means = [f"{_estimate(question, part).text()} with {settings({unlike[0]: level})}" for level, part in parts]
        return f"The mean of {question.metric} is {listed(means)}."
    ok = question.table[question.table["status"] == "ok"]
    left_out = len(question.table) - len(ok)
    text = f"The mean of {question.metric} over {_across(question, ok)} is {_estimate(question, ok).text()}."
    return text + (f" It leaves out {left_out:,} that did not end ok." if left_out else "")


def _setting(question: Question, runs: pd.DataFrame) -> str:
    own = question.settings_of(runs)
    shown = {axis: value for axis, value in own.items() if axis not in question.pooled}
    return settings(shown or runs[list(question.choices)].astype(object).iloc[0])


def _best(question: Question) -> str:
    if not question.can_tune:
        return _extremes(question)
    runs, way = question.tuned([], pooling=False), "highest" if question.tuner.objective.maximize else "lowest"
    if (runs["status"] != "ok").any():
        return f"No configuration has a finite {question.raw} in all of its runs, so none is ranked."
    value = f"{_estimate(question, runs).text('.4g')} over {_across(question, runs)}"
    if question.environments:
        (row,) = summarize(runs, [], question.metric, ["iqm"], over=question.over).itertuples()
        value += f", with an interquartile mean of {Estimate(row.iqm, row.iqm_low, row.iqm_high).text()}"
    if question.judge:
        return f"Where {question.judge.metric} is {way}, {question.metric} is {value}."
    idle = {axis: level for axis, level in question.settings_of(runs).items() if axis in question.pooled}
    rest = f" That is with {settings(idle)}, which made no clear difference." if idle and question.deciding else ""
    return f"{question.metric} is {way} at {_setting(question, runs)}: {value}.{rest}"


def _extremes(question: Question) -> str:
    def end(maximize: bool) -> str:
        row = question.ranked(maximize).astype(object).iloc[0]
        return f"at {settings(row.iloc[: len(question.choices)])} (mean {cell(row['mean'])})"

    if end(False) == end(True):
        return f"Among the runs that ended ok, {question.metric} ranks first both ways {end(False)}."
    return f"{question.metric} is lowest {end(False)} and highest {end(True)}."


def _what_matters(question: Question) -> str:
    def named(verdict: str) -> list[str]:
        return [axis for axis, effect in question.effects.items() if effect.matters == verdict]

    shares = [f"{axis} ({question.effects[axis].share:.0%})".replace("(0%)", "(under 1%)") for axis in named("yes")]
    parts = [
        f"What matters, by its share of the variation: {listed(shares)}." if shares else "No axis clearly matters."
    ]
    if sum(question.effects[axis].share for axis in named("yes")) > 1.05:
        parts.append("These overlap, as the best value of one depends on another.")
    parts += [f"The effect of {listed(named('unclear'))} is unclear."] if named("unclear") else []
    parts += [f"No effect of {listed(named('no'))} was found."] if named("no") else []
    parts += ["With one seed, any of this may be noise."] if question.table["seed"].nunique() == 1 else []
    return " ".join(parts)


def _edges(question: Question) -> list[str]:
    flags = []
    for method, axis, value, end in question.edges():
        whose = f"With {settings({question.method: method})}, the" if question.method else "The"
        wider = "higher" if end == "high" else "lower"
        flags.append(f"{whose} best {axis}, {cell(value)}, is at the {end} end of its range. Try {wider} values.")
    return flags


def _effects(question: Question) -> Table:
    rows = [
        (axis, effect.matters, f"{effect.share:.1%}", question.cost(axis) if effect.matters != "no" else np.nan)
        for axis, effect in question.effects.items()
    ]
    loses = "Its worst value loses so much against its best, with the rest " + (
        "tuned" if question.can_tune else "pooled"
    )
    caption = (
        f"How much each axis matters. Its share is that of the variation in the rank of {question.metric}; axes that "
        f"act together both count that part. {loses}."
    )
    frame = pd.DataFrame(rows, columns=["axis", "matters", "share", "its worst value loses"])
    return Table(f"importance_{question.metric}", caption, frame)


def _leaders(question: Question) -> Table:
    ways = {"lowest": "min", "highest": "max"}
    ends = {end: question.ranked(way == "max") for end, way in ways.items() if question.objective.way in (way, None)}
    eligible = next(iter(ends.values()))["eligible"].sum()
    shown = min(_RANKED, (eligible + len(ends) - 1) // len(ends))
    frame = pd.concat({end: ranked.head(shown) for end, ranked in ends.items()}, names=["ranked as"]).reset_index(
        level=0
    )
    frame = frame.drop(columns=["runs", "excluded", "eligible"]).rename(columns={"sem": "standard error"})
    caption = (
        f"The configurations with the {' and the '.join(ends)} {question.metric}. The score is the mean over seeds, "
        "made worse by one standard error. Configurations with an excluded run are not ranked."
    )
    return Table(f"best_{question.metric}", caption, frame)
