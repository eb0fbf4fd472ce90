"""The report that any sweep gets, with no plotting code from its author. It leads with the answer."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxsweep.report import comparison, figures, repeats
from jaxsweep.report.findings import Figure, Findings, Table
from jaxsweep.report.intervals import Estimate, estimate
from jaxsweep.report.question import MOST_COLOURS, Question
from jaxsweep.report.statistics import by_seed, summarize
from jaxsweep.report.tables import cell, listed, settings

MAX_METRICS = 12
_VERBS = {"wins": "beats", "ties": "is not clearly better than"}
_AXES_DRAWN, _RANKED, _METRICS_IN_HEADLINE, _MOST_CELLS_ON_A_SIDE = 3, 5, 3, 300


def has_values(table: pd.DataFrame, metric: str) -> bool:
    return bool(((table["status"] == "ok") & np.isfinite(table[metric].astype(float))).any())


def against(table: pd.DataFrame, axes: Sequence[str], drawn: Sequence[str], metrics: Sequence[str]) -> list[Figure]:
    """Each metric against some of a study's axes."""
    return [
        figures.pooled(table, axes, drawn[: figures.MAX_PANELS], name) for name in metrics if has_values(table, name)
    ]


def findings(questions: Sequence[Question], directed: Mapping[str, bool], curves: Sequence[Figure]) -> Findings:
    """The first question leads. `directed` says for each raw metric whether it is known which way is better."""
    found, lead = Findings(), questions[0]
    if not lead.choices:
        found.headline = [_means(question) for question in questions[: _METRICS_IN_HEADLINE + 1]]
        found.exhibits = [*map(overview, questions), *curves]
        return found
    found.headline.append(_best(lead) if directed[lead.raw] else _extremes(lead))
    found.exhibits = [overview(lead), *curves]
    if lead.method and directed[lead.raw]:
        pairs = comparison.compare(lead.table, lead.method, lead.choices, lead.over, lead.metric, lead.maximize)
        found.headline.append(_verdict(lead, lead.method, pairs))
        found.exhibits += [_methods(lead, lead.method), _pairs(lead, lead.method, pairs)]
    found.headline.append(_what_matters(lead))
    found.flags = _edges(lead) if directed[lead.raw] else []
    found.exhibits += [_effects(lead), _leaders(lead, directed[lead.raw])]
    amounts = [axis for axis in _amounts(lead) if lead.table[axis].nunique() <= _MOST_CELLS_ON_A_SIDE]
    if len(amounts) > 1 and lead.table.groupby(amounts[0])[amounts[1]].nunique().max() > 1:
        found.exhibits.append(figures.heat_map(lead, *amounts[:2], lead.method))  # type: ignore[call-arg, arg-type]
    for place, question in enumerate(questions[1:], 1):
        if place < _METRICS_IN_HEADLINE:
            found.remarks.append(_best(question) if directed[question.raw] else _extremes(question))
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
    if unlike := repeats.environments(question.table, question.over, question.metric, question.maximize):
        parts = list(question.table.groupby(unlike[0], sort=False, dropna=False))[: figures.MAX_PANELS]
        means = [f"{_estimate(question, part).text()} with {settings({unlike[0]: level})}" for level, part in parts]
        return f"The mean of {question.metric} is {listed(means)}."
    ok = question.table[question.table["status"] == "ok"]
    left_out = len(question.table) - len(ok)
    text = f"The mean of {question.metric} over {_across(question, ok)} is {_estimate(question, ok).text()}."
    return text + (f" It leaves out {left_out:,} that did not end ok." if left_out else "")


def _setting(question: Question, runs: pd.DataFrame) -> str:
    shown = [axis for axis in question.choices if axis not in question.pooled] or question.choices
    return settings(runs[list(shown)].astype(object).iloc[0])


def _best(question: Question) -> str:
    runs, way = question.tuned([], pooling=False), "highest" if question.maximize else "lowest"
    if (runs["status"] != "ok").any():
        return f"No configuration has a finite {question.raw} in all of its runs, so none is ranked."
    value = f"{_estimate(question, runs).text('.4g')} over {_across(question, runs)}"
    if question.environments:
        (row,) = summarize(runs, [], question.metric, ["iqm"], over=question.over).itertuples()
        value += f", with an interquartile mean of {Estimate(row.iqm, row.iqm_low, row.iqm_high).text()}"
    return f"{question.metric} is {way} at {_setting(question, runs)}: {value}."


def _extremes(question: Question) -> str:
    def end(maximize: bool) -> str:
        row = question.ranked(maximize).astype(object).iloc[0]
        return f"at {settings(row.iloc[: len(question.choices)])} (mean {cell(row['mean'])})"

    if end(False) == end(True):
        return f"Among the runs that ended ok, {question.metric} ranks first both ways {end(False)}."
    return f"{question.metric} is lowest {end(False)} and highest {end(True)}."


def _verdict(question: Question, method: str, pairs: pd.DataFrame) -> str:
    """The method whose best configuration ranks first, against each of the others."""
    own = settings({method: question.tuned([], pooling=False)[method].iloc[0]})
    claims = collections.defaultdict(list)
    for pair in pairs.itertuples():
        names = [settings({method: level}) for level in (pair.first, pair.second)]
        if own in names:
            other, sign = names[1 - names.index(own)], 1 if (names[0] == own) == question.maximize else -1
            gain = Estimate(sign * pair.difference, *sorted([sign * pair.low, sign * pair.high]))
            if np.isnan(gain.low):
                claims["few seeds" if pair.seeds else "no setting"].append(other)
            else:
                claims["wins" if gain.low > 0 else "ties"].append(f"{other} (by {gain.text('.2g')})")
    tuned = [axis for axis in question.choices if axis != method]
    said = [f"{own} {verb} {_some(claims[kind])}." for kind, verb in _VERBS.items() if claims[kind]]
    said += [f"Each is tuned over {listed(tuned)}, and scored on other seeds."] if said and tuned else []
    said += [f"Comparing {own} with {_some(claims['few seeds'])} needs more seeds."] if claims["few seeds"] else []
    said += [f"No setting of {_some(claims['no setting'])} ended ok in all its runs."] if claims["no setting"] else []
    return " ".join(said)


def _some(names: Sequence[str]) -> str:
    return listed(names if len(names) <= _RANKED else [*names[: _RANKED - 1], f"{len(names) - _RANKED + 1} more"])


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


def _methods(question: Question, method: str) -> Table:
    runs = question.tuned([method], pooling=False)
    shown = [method, *(axis for axis in question.deciding if axis != method)]
    kinds = ["mean", "iqm"] if question.environments else ["mean"]
    summary = summarize(runs, shown, question.metric, kinds, over=question.over)
    frame = summary.iloc[:, : len(shown)].copy()
    for kind in kinds:
        ends = summary[[kind, f"{kind}_low", f"{kind}_high"]].itertuples(index=False)
        frame[{"mean": "mean", "iqm": "interquartile mean"}[kind]] = [Estimate(*each).text(".4g") for each in ends]
    frame = frame[summary["mean"].notna()]
    caption = f"Each {method} at its best settings, and its {question.metric} there with a 95% interval."
    return Table(f"tuned_{question.metric}", caption, frame)


def _pairs(question: Question, method: str, pairs: pd.DataFrame) -> Table:
    caption = (
        f"The first {method}'s {question.metric} less the second's. Settings are chosen on some seeds and scored on "
        "others, so more settings bring no luck. The 95% intervals hold for all pairs together."
    )
    return Table(f"compare_{question.metric}", caption, pairs)


def _effects(question: Question) -> Table:
    rows = [
        (axis, effect.matters, f"{effect.share:.1%}", question.cost(axis) if effect.matters != "no" else np.nan)
        for axis, effect in question.effects.items()
    ]
    caption = (
        f"How much each axis matters. Its share is that of the variation in the rank of {question.metric}; axes that "
        "act together both count that part. Its worst value loses so much against its best, with the rest tuned."
    )
    frame = pd.DataFrame(rows, columns=["axis", "matters", "share", "its worst value loses"])
    return Table(f"importance_{question.metric}", caption, frame)


def _leaders(question: Question, is_directed: bool) -> Table:
    ways = {"lowest": False, "highest": True}
    ends = {end: question.ranked(way) for end, way in ways.items() if way == question.maximize or not is_directed}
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
