"""What a report says of its methods: which is better, and the tables that go into a paper."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.report import comparison
from jaxsweep.report.findings import Table
from jaxsweep.report.intervals import Estimate
from jaxsweep.report.question import Question, is_quantity
from jaxsweep.report.statistics import group_numbers, summarize
from jaxsweep.report.tables import cell, listed, settings

_MOST_NAMED, _NOTICED = 5, 0.02
_SENTENCES = {
    "wins": "{own} beats {others}.",
    "loses": "{own} is worse than {others}.",
    "ties": "{own} is not clearly better than {others}.",
    "exact": "{own} and {others} differ by the same in every seed, so there is no interval to name a winner by.",
    "few seeds": "Comparing {own} with {others} needs more seeds.",
    "no setting": "No setting of {others} ended ok in all its runs.",
}


def compared(question: Question, method: str) -> tuple[str, list[Table]]:
    """The verdict, and the tables behind it."""
    tuner, runs = question.tuner, question.tuned([method], pooling=False)
    table = question.table.assign(**{tuner.metric: tuner.table[tuner.metric]})
    pairs = comparison.compare(table, method, question.choices, question.over, question.objective, tuner.objective)
    means = summarize(runs, [method], question.metric, ["mean"], over=question.over)["mean"]
    by_name = dict(zip((_name(method, level) for level in runs[method].unique()), means, strict=True))
    tables = [_tuned(question, method, runs), *_by_environment(question, method, runs), _pairs(question, method, pairs)]
    return _verdict(question, method, pairs, by_name), tables


def _name(method: str, level: Any) -> str:
    return settings({method: level})


def _verdict(question: Question, method: str, pairs: pd.DataFrame, means: dict[str, float]) -> str:
    """The method whose best configuration ranks first, against each of the others."""
    own, rises = _name(method, question.tuned([], pooling=False)[method].iloc[0]), question.objective.maximize
    if question.judge:  # Then the tuned means say which is first.
        own = str((pd.Series(means) * (1 if rises else -1)).fillna(-np.inf).idxmax())
    claims, is_unlike_table = collections.defaultdict(list), False
    for pair in pairs.astype(object).itertuples():
        names = [_name(method, level) for level in (pair.first, pair.second)]
        if own not in names:
            continue
        other, sign = names[1 - names.index(own)], 1 if (names[0] == own) == rises else -1
        gain = Estimate(sign * pair.difference, *sorted([sign * pair.low, sign * pair.high]))
        if np.isnan(gain.low):
            claims["few seeds" if pair.seeds else "no setting"].append(other)
            continue
        kind = "exact" if gain.low == gain.high else "ties" if pd.isna(pair.better) else "wins"
        if kind == "wins" and gain.value < 0:
            kind, gain = "loses", Estimate(-gain.value, -gain.high, -gain.low)
        claims[kind].append(f"{other} (by {gain.text('.2g')})")
        is_unlike_table |= not np.isclose(means[names[0]] - means[names[1]], pair.difference, rtol=_NOTICED, atol=0)
    said = [text.format(own=own, others=_some(claims[kind])) for kind, text in _SENTENCES.items() if claims[kind]]
    if tuned := [axis for axis in question.choices if axis != method]:
        said.append(f"Each is tuned on {question.tuner.metric} over {listed(tuned)}, and scored on other seeds.")
    if is_unlike_table:
        why = "those means use the seeds that chose the settings" if tuned else "it uses only the seeds that both have"
        said.append(f"The difference is not that of the table's means, as {why}.")
    if pairs["left_out"].any():
        said.append("Settings that lost a run, or that have one seed, are left out.")
    return f"In {question.metric}, " * bool(question.judge) + " ".join(said)


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED + 1
    return listed(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], f"{rest} more"])


def _estimates(summary: pd.DataFrame, kind: str) -> list[str]:
    return [Estimate(*each).text(".4g") for each in summary[[kind, f"{kind}_low", f"{kind}_high"]].to_numpy()]


def _tuned(question: Question, method: str, runs: pd.DataFrame) -> Table:
    own = [question.settings_of(part) for _, part in runs.groupby(group_numbers(runs, [method]))]
    shown = [axis for axis in dict.fromkeys([method, *question.choices]) if any(axis in each for each in own)]
    rows = [
        [("None" if pd.isna(each[axis]) else each[axis]) if axis in each else None for axis in shown] for each in own
    ]
    kinds = {"mean": "mean"} | ({"iqm": "interquartile mean"} if question.environments else {})
    summary = summarize(runs, [method], question.metric, list(kinds), over=question.over)
    frame = pd.DataFrame(rows, columns=shown, dtype=object)
    for kind, title in kinds.items():
        frame.insert(len(frame.columns), title, _estimates(summary, kind), allow_duplicates=True)
    caption = (
        f"Each {method} at the settings with its best {question.tuner.metric}, and its {question.metric} there with a "
        "95% interval."
    )
    if any(len(each) < len(shown) for each in own):
        caption += " A dash is a field that it leaves at its default, or that makes no difference to it."
    return Table(f"tuned_{question.metric}", caption, frame[summary["mean"].notna()])


def _by_environment(question: Question, method: str, runs: pd.DataFrame) -> list[Table]:
    apart = question.environments or [axis for axis in question.over if not is_quantity(runs[axis])]
    if not apart:
        return []
    summary = summarize(runs, [method, *apart], question.raw, ["mean"], over=question.over)
    levels = summary.iloc[:, : 1 + len(apart)].astype(object).itertuples(index=False)
    columns: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for (level, *where), text in zip(levels, _estimates(summary, "mean"), strict=True):
        columns[_name(method, level)][", ".join(map(cell, where))] = text
    frame = pd.DataFrame(columns).rename_axis(", ".join(apart)).reset_index()
    caption = f"The mean {question.raw} of each tuned {method} for each {listed(apart)}, with a 95% interval."
    return [Table(f"tuned_{question.raw}_by_{'_'.join(apart)}", caption, frame)]


def _pairs(question: Question, method: str, pairs: pd.DataFrame) -> Table:
    caption = (
        f"The first {method}'s {question.metric} less the second's. Settings are chosen by {question.tuner.metric} on "
        "some seeds and scored on others, so more settings bring no luck. The 95% intervals hold for all pairs at once."
    )
    idle = ["tuned_on", *([] if pairs["left_out"].any() else ["left_out"])]
    return Table(f"compare_{question.metric}", caption, pairs.drop(columns=idle))
