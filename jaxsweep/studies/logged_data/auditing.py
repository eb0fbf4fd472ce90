"""What can be learned from a log, judged before any world model is trained."""

import dataclasses
from typing import Any, Literal

from jaxsweep.studies.logged_data import coverage, verdict
from jaxsweep.studies.logged_data.actions import Actions
from jaxsweep.studies.logged_data.coverage import Gap
from jaxsweep.studies.logged_data.history import History, history
from jaxsweep.studies.logged_data.margins import Margins, margins_of
from jaxsweep.studies.logged_data.reading.columns import Names
from jaxsweep.studies.logged_data.reading.files import Source
from jaxsweep.studies.logged_data.reading.log import Log, read_transitions
from jaxsweep.studies.logged_data.regression import Fits, sampled


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """Printing it gives the answers in words.

    Attributes:
        coverage: Whether the actions vary enough to learn their effect. It is never good beside a hidden state.
        free_share: The least share of an action direction's variance that the state leaves open. An upper bound.
        hidden_state: Whether the past predicts an action or a next state better than the state does.
        history: What it predicts, and how far back that was sought.
        recoverable: Whether the paper's theorem says that an encoder could recover these states.
        margins: The paper's margins, and how far the log is from its assumptions.
        gaps: The action directions and the regions that lack exploration, with the noise that would mend each.
        columns: As in `Log`.
        choices: For each action that was taken as discrete, its values and how often each was chosen.
    """

    coverage: Literal["good", "poor", "none"]
    free_share: float
    hidden_state: bool
    history: History
    recoverable: bool
    margins: Margins
    gaps: list[Gap]
    transitions: int
    format: str
    columns: dict[str, list[str]]
    choices: dict[str, dict[str, int]]

    def paragraphs(self) -> dict[str, str]:
        return {
            "reading": verdict.reading(self.transitions, self.format, self.columns, self.choices),
            "coverage": verdict.coverage(self.coverage, self.free_share, self.gaps),
            "hidden_state": verdict.hidden_state(self.history),
            "encoder": verdict.encoder(self.recoverable, self.margins, self.hidden_state),
            "advice": verdict.advice(self.gaps, self.history, self.choices),
        }

    def __repr__(self) -> str:
        return "\n\n".join(self.paragraphs().values())

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def audit_log(log: Log, actions: Actions) -> Audit:
    rows = sampled(len(log), log.states.shape[1] + sum(control.width for control in actions.controls))
    x, next_x = log.pairs(rows)
    fits = Fits.of(x, actions.encoded(rows), next_x)
    free, margins = coverage.free_actions(fits, actions), margins_of(fits)
    share, past = coverage.free_share(free), history(log, actions, rows, fits)
    gaps = coverage.gaps(fits.x[fits.is_held_out], free, actions, log.columns["states"])
    return Audit(
        coverage="none" if share < coverage.NONE else "poor" if gaps or past.is_hidden else "good",
        free_share=min(share, 1.0),
        hidden_state=past.is_hidden,
        history=past,
        recoverable=margins.gamma_rep.low > 0 and not margins.exceeded and not past.is_hidden,
        margins=margins,
        gaps=gaps,
        transitions=len(log),
        format=log.format,
        columns=log.columns,
        choices={control.name: control.counts() for control in actions.controls if control.choices},
    )


def audit(
    path: Source,
    states: Names | None = None,
    actions: Names | None = None,
    next_states: Names | bool | None = None,
    episode: Names | bool | None = None,
    ends: Names | None = None,
    discrete: bool | None = None,
) -> Audit:
    """Reads a log as `read_transitions` does, and says what can be learned from it.

    Args:
        discrete: Whether the actions are choices. By default, a column is one if it has at most 20 distinct values.
    """
    log = read_transitions(path, states, actions, next_states, episode, ends)
    return audit_log(log, Actions.of(log, discrete))
