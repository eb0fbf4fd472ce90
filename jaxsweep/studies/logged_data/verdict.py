"""An audit in plain words."""

from collections.abc import Mapping, Sequence

from jaxsweep.studies.logged_data.coverage import AIM, GOOD, Gap
from jaxsweep.studies.logged_data.history import NOTABLE, History
from jaxsweep.studies.logged_data.margins import Margins
from jaxsweep.studies.logged_data.reading.columns import listed

_GAPS_SHOWN, _DIRECTIONS_SHOWN, _TERMS_SHOWN = 3, 3, 4
_DETERMINED = 0.99
Choices = Mapping[str, Mapping[str, int]]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{max(share, 0.001):.1%}"


def reading(count: int, form: str, columns: Mapping[str, list[str]], choices: Choices) -> str:
    if columns["next_states"]:
        following = listed(columns["next_states"], 4)
    elif columns["boundaries"]:
        following = f"the following row, within the episodes given by {listed(columns['boundaries'])}"
    else:
        following = "the following row, in one episode"
    discrete = listed([f"{name} ({len(values)} choices)" for name, values in choices.items()], 4)
    sentences = [
        f"Read {count:,} transitions ({form}).",
        f"States: {listed(columns['states'])}.",
        f"Actions: {listed(columns['actions'])}.",
        f"Taken as discrete: {discrete}." if choices else "",
        f"Next states: {following}.",
        f"Not read: {listed(columns['unread'], 12)}." if columns["unread"] else "",
    ]
    return " ".join(filter(None, sentences))


def coverage(level: str, share: float, gaps: Sequence[Gap]) -> str:
    if level == "good":
        answer = "Yes, coverage is good."
    elif level == "none":
        answer = "No, there is no coverage: in some direction, the action hardly varies at a given state."
    elif share < GOOD:
        answer = "Coverage is poor."
    elif gaps:
        answer = "Coverage is poor: they vary in some regions of the state, and not in others."
    else:
        answer = (
            "Coverage is poor: they vary, but there is a hidden state, and a fitted effect may have the wrong sign."
        )
    return (
        f"Do the actions vary enough to learn their effect? {answer} In the least explored direction, the state leaves "
        f"at most {_percent(share)} of the action's variance free; good coverage needs {GOOD:.0%}. That is an upper "
        "bound, because a better model of the policy might explain more."
    )


def hidden_state(past: History) -> str:
    opening = "Is there a hidden state?"
    assumption = "These answers assume that the log holds everything that the policy saw, which no log can prove."
    if not past.steps:
        return f"{opening} Not checked, because too few transitions start where another ended. {assumption}"
    steps = "step" if past.steps == 1 else f"{past.steps} steps"
    if not past.is_hidden:
        clipped = f" Steps on which {listed(past.clipped, 4)} stood at a limit hide its true value, and were left out."
        found = f"None was found: given the state, the last {steps} added little.{clipped if past.clipped else ''}"
        return f"{opening} {found} {assumption}"
    traces = {"the action {}": past.action, "the change in {}": past.state}
    found = " and ".join(
        f"{_percent(trace.share)} of the variance of {what.format(trace.name)}"
        for what, trace in traces.items()
        if trace and trace.share >= NOTABLE
    )
    return (
        f"{opening} It seems so: the past predicts what the state does not. The last {steps} explained a further "
        f"{found}. The other answers assume that the log holds everything that the policy saw, and that is in doubt."
    )


def encoder(recoverable: bool, margins: Margins, is_hidden: bool) -> str:
    gamma = f"γ_rep is {margins.gamma_rep.text()}"
    if recoverable:
        answer = f"Yes: {gamma}, and the log meets the theorem's linear-Gaussian assumptions."
    elif is_hidden:
        answer = "Not shown, because these columns seem not to be the whole state."
    elif margins.gamma_rep.low > 0:
        answer = f"Not shown: {gamma}, but the log departs from the theorem's assumptions ({listed(margins.exceeded)})."
    else:
        cause = ", as in any system with next to no noise" if margins.spectrum[-1] > _DETERMINED else ""
        answer = f"Not shown: the margin {gamma}, which is not clearly positive{cause}."
    return (
        f"Could an encoder recover the state from a nonlinear view of it? {answer} This does not matter for a model of "
        "the logged states themselves."
    )


def _direction(weights: Mapping[str, float]) -> str:
    """
    >>> _direction({"a": 0.99}), _direction({"a": 0.8, "b": -0.6})
    ('a', '0.80 a − 0.60 b')
    """
    terms = sorted(weights.items(), key=lambda term: -abs(term[1]))
    if len(terms) == 1:
        return terms[0][0]
    shown = " ".join(f"{'−' if weight < 0 else '+'} {abs(weight):.2f} {name}" for name, weight in terms[:_TERMS_SHOWN])
    return shown.removeprefix("+ ") + (" …" if len(terms) > _TERMS_SHOWN else "")


def _region(gap: Gap) -> str:
    if not gap.region:
        return "Over the whole log"
    conditions = []
    for name, (low, high) in gap.region.items():
        if low is None:
            conditions.append(f"{name} < {high:.4g}")
        else:
            conditions.append(f"{name} > {low:.4g}" if high is None else f"{low:.4g} < {name} < {high:.4g}")
    return f"Where {' and '.join(conditions)} ({gap.size:.0%} of the log, at most {_percent(gap.free_share)} free)"


def _remedy(gap: Gap) -> str:
    amounts = [f"{size:.2g} to {name}" for name, size in gap.noise.items() if size]
    remedies = [f"add independent noise with a standard deviation of {listed(amounts)}"] if amounts else []
    remedies += [f"vary {name}, which never changes, or leave it out" for name, size in gap.noise.items() if not size]
    remedies += [f"draw {name} uniformly on {share:.0%} of the steps" for name, share in gap.random_share.items()]
    if not any(gap.noise.values()):
        return f"{_region(gap)}, {', and '.join(remedies)}."
    directions = "; ".join(map(_direction, gap.directions[:_DIRECTIONS_SHOWN]))
    more = len(gap.directions) - _DIRECTIONS_SHOWN
    others = f" and {more} more" if more > 0 else ""
    return f"{_region(gap)}, {directions}{others} must vary more: {', and '.join(remedies)}."


def _rare(choices: Choices) -> list[str]:
    """The values that are chosen too seldom for good coverage, however freely."""
    rare = []
    for counts in choices.values():
        least = GOOD * sum(counts.values()) / len(counts)
        rare += [f"{value} ({count:,}×)" for value, count in counts.items() if count < least]
    return rare


def advice(gaps: Sequence[Gap], past: History, choices: Choices) -> str:
    sentences = [_remedy(gap) for gap in gaps[:_GAPS_SHOWN]]
    if len(gaps) > _GAPS_SHOWN:
        sentences.append(f"{len(gaps) - _GAPS_SHOWN} smaller region(s) lack exploration too.")
    if gaps:
        sentences.append(
            f"That would raise the free share to {AIM:.0%}, if the same states are visited and no action is clipped."
        )
    if gaps and (rare := _rare(choices)):
        sentences.append(
            f"These choices are rare: {listed(rare, 6)}. If they are amounts, whose effect lies between that of their "
            "neighbours, audit again with 'discrete' set to false (--no-discrete)."
        )
    if past.is_hidden:
        sentences.insert(
            0,
            "Log what is missing, such as a velocity, a goal or the policy's memory, or add the last steps to the "
            "state. Noisy sensors, delays and exploration noise that lasts over steps leave the same trace.",
        )
    return f"What next? {' '.join(sentences) or 'No action direction or region of the state needs more exploration.'}"
