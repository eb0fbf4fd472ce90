"""What the log's margins are, and what the models trained on it agree on."""

import functools
import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from jaxsweep import Exhibit, Results, Study
from jaxsweep.claims import Estimate, estimate
from jaxsweep.report import style
from jaxsweep.studies.logged_data.margins import DEPARTURES

_MOST_SEEDS, _DRAWN_COORDINATES = 30, 30
ANSWERS = ("coverage", "hidden_state", "encoder", "advice", "reading")
ERRORS = {"lost": "lost by the code", "next_error": "next state, by the model", "copy_error": "next state, by copying"}
LEARNED = {
    "held_out_error": "held-out error, as a share of the code's variance",
    "gamma_rep": "γ_rep",
    "rho_tr": "ρ_tr",
    "least_variance": "least variance of a direction of the code",
}


def agreement(results: Results) -> pd.DataFrame:
    """For each pair of seeds, the share of one's whitened codes that the best rotation of the other's explains."""
    codes = dict(zip(results.table["seed"][:_MOST_SEEDS], results.each("codes"), strict=False))
    shares = pd.DataFrame(np.nan, pd.Index(codes, name="seed"), pd.Index(codes, name="other seed"))
    for (first, y), (second, other) in itertools.permutations(codes.items(), 2):
        rotated = other @ orthogonal_procrustes(other, y)[0]
        shares.loc[first, second] = 1 - np.sum((rotated - y) ** 2) / np.sum(y**2)
    return shares


def answer(name: str, results: Results) -> str | None:
    if "answers" in results.notes["data"]:
        return results.notes["data"]["answers"][name]
    return "This folder holds no audit of its log. Run `python -m jaxsweep audit PATH`." if name == ANSWERS[0] else None


def _errors(results: Results) -> dict[str, np.ndarray]:
    """Each has a row for each seed, and a column for each logged coordinate."""
    return {label: np.stack(list(results.each(name))) for name, label in ERRORS.items()}


def coordinates(results: Results) -> pd.DataFrame:
    lost, predicted, copied = (np.median(errors, axis=0) for errors in _errors(results).values())
    columns = dict(zip(ERRORS.values(), (lost, predicted, copied), strict=True))
    wins = np.where(predicted < copied, "yes", "no")
    return pd.DataFrame({"coordinate": results.notes["data"]["states"], **columns, "the model beats copying": wins})


def losses(results: Results) -> Any:
    table = coordinates(results)
    shown = np.sort(table.nlargest(_DRAWN_COORDINATES, ERRORS["lost"]).index)
    figure, (axes,) = style.panels(size=(6.4, 1.5 + 0.36 * len(shown)))
    for series, (label, errors) in enumerate(_errors(results).items()):
        heights = np.broadcast_to(np.arange(len(shown)) + 0.2 * (series - 1), errors[:, shown].shape)
        axes.plot(errors[:, shown].ravel(), heights.ravel(), style.MARKERS[series], alpha=0.7, label=label)
    axes.set_yticks(range(len(shown)), style.distinct(list(table["coordinate"][shown])))
    axes.set(xlabel="error, as a share of the coordinate's variance", ylim=(len(shown) - 0.5, -0.5))
    if style.spans_decades(table[list(ERRORS.values())].stack().loc[lambda errors: errors > 0]):
        style.log_scale(axes, "x")
    if len(shown) < len(table):
        axes.set_title(f"The {len(shown)} of {len(table)} coordinates that lost most")
    style.legend(figure, 3)
    return figure


def trained(results: Results) -> str:
    runs = results.table
    text = (
        f"Models trained on it leave {runs['held_out_error'].median():.1%} of the next code's variance unexplained on "
        f"held-out data. In their coordinates, γ_rep is {runs['gamma_rep'].median():.3g} and ρ_tr is "
        f"{runs['rho_tr'].median():.3g} (medians)."
    )
    if len(runs) > 1:
        text += f" Up to a rotation, seeds agree to {np.nanmedian(agreement(results)):.1%} (median of pairs)."
    if "lost_most" in runs and runs["lost_most"].notna().all():
        table = coordinates(results)
        worst = table.loc[table[ERRORS["lost"]].idxmax()]
        text += (
            f" The code loses most of {worst['coordinate']}: {worst[ERRORS['lost']]:.1%} of its variance. The models "
            f"predict {(table['the model beats copying'] == 'yes').sum()} of {len(table)} coordinate(s) better than "
            "a copy of the state does."
        )
    return text


def margins(results: Results) -> pd.DataFrame:
    notes = results.notes["data"]
    share = notes["free_share"] if "free_share" in notes else notes["excited_share"]  # Its name in 0.1.0's folders.
    rows = {
        "state columns": ", ".join(notes["states"]),
        "action columns": ", ".join(notes["actions"]),
        "ρ_tr, in the actions' units (an upper bound)": Estimate(*notes["rho_tr"]).text(),
        "ρ_tr, if the policy were linear": f"{notes['linear_rho_tr']:.3g}",
        "free share of the least explored direction (an upper bound)": f"{share:.1%}",
        "γ_rep, with the states whitened": Estimate(*notes["gamma_rep"]).text(),
        "eigenvalues of R, least and largest": f"{notes['spectrum'][0]:.3f}, {notes['spectrum'][-1]:.3f}",
    }
    return pd.DataFrame(rows.items(), columns=["quantity", "estimate"])


def assumptions(results: Results) -> pd.DataFrame:
    notes = results.notes["data"]
    rows = [
        (
            name,
            round(notes["departures"][name], 3),
            limit,
            "yes" if notes["departures"][name] > limit else "no",
            meaning,
        )
        for name, (meaning, limit) in DEPARTURES.items()
    ]
    return pd.DataFrame(rows, columns=["departure", "value", "limit", "exceeded", "meaning"])


def learned(results: Results) -> pd.DataFrame:
    rows = [(name, estimate(results.table[column]).text()) for column, name in LEARNED.items()]
    return pd.DataFrame(rows, columns=["quantity", "mean over seeds"])


def agreement_map(results: Results) -> Any:
    if len(results) < 2:
        return None
    figure, (axes,) = style.panels(size=(4.6, 3.4))
    figure.colorbar(style.heat_map(axes, agreement(results), ".3f", vmin=0, vmax=1), ax=axes, label="agreement")
    return figure


STUDY = Study(
    [
        *(Exhibit(name, "", functools.partial(answer, name), None) for name in ANSWERS),
        Exhibit("finding", "", trained),
        Exhibit(
            "coordinates",
            "Errors on held-out steps, as shares of each logged coordinate's variance (medians over seeds). A decoder "
            "fitted to the codes gives the coordinate back, and what it misses is lost. A better decoder might miss "
            "less. The baseline takes the state itself for the next state.",
            coordinates,
            needs=("lost_most",),
        ),
        Exhibit("losses", "The same, with a point for each seed.", losses, needs=("lost_most",)),
        Exhibit("margins", "The log's margins, with 95% intervals from resampling stretches of it.", margins, None),
        Exhibit("assumptions", "Each is zero for stationary linear-Gaussian data.", assumptions, None),
        Exhibit("learned", "In the learned coordinates, on held-out data, with 95% intervals.", learned),
        Exhibit(
            "agreement",
            "Procrustes agreement: the share of one seed's held-out codes that a rotation of another's explains.",
            agreement_map,
        ),
    ],
    metrics=("held_out_error", "gamma_rep", "rho_tr"),
)
