"""What the log's margins are, and what the models trained on it agree on."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from jaxsweep import Exhibit, Results, Study
from jaxsweep.claims import Estimate, estimate
from jaxsweep.report import style
from jaxsweep.studies.logged_data.verdict import DEPARTURES, departures, verdict

_MOST_SEEDS = 30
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


def trained(results: Results) -> str:
    runs = results.table
    text = (
        f"Models trained on it leave {runs['held_out_error'].median():.1%} of the next code's variance unexplained on "
        f"held-out data. In their coordinates, γ_rep is {runs['gamma_rep'].median():.3g} and ρ_tr is "
        f"{runs['rho_tr'].median():.3g} (medians)."
    )
    if len(runs) > 1:
        text += f" Up to a rotation, seeds agree to {np.nanmedian(agreement(results)):.1%} (median of pairs)."
    return text


def margins(results: Results) -> pd.DataFrame:
    notes = results.notes["data"]
    rows = {
        "state columns": ", ".join(notes["states"]),
        "action columns": ", ".join(notes["actions"]),
        "ρ_tr, in the actions' units": Estimate(*notes["rho_tr"]).text(),
        "ρ_tr, if the policy were linear": f"{notes['linear_rho_tr']:.3g}",
        "least unexplained share of an action direction": f"{notes['excited_share']:.1%}",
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
            "yes" if name in departures(notes) else "no",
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
        Exhibit("answer", "", lambda results: verdict(results.notes["data"]), None),
        Exhibit("finding", "", trained),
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
