"""A log's margins in plain words."""

from collections.abc import Mapping
from typing import Any

from jaxsweep.claims import Estimate

UNEXCITED, WEAK = 0.01, 0.1
# What each departure measures, and the value above which it is pointed out.
DEPARTURES = {
    "nonlinear policy": ("the share of a linear policy's error that a nonlinear one removes", 0.1),
    "nonlinear dynamics": ("the share of linear dynamics' error that nonlinear ones remove", 0.1),
    "skewness": ("the largest over the whitened states and actions", 0.5),
    "excess kurtosis": ("the largest over the whitened states and actions", 1.0),
    "drift": ("how far the next states' second moments are from the states'", 0.1),
}


def departures(notes: Mapping[str, Any]) -> list[str]:
    return [name for name, value in notes["departures"].items() if value > DEPARTURES[name][1]]


def answer(notes: Mapping[str, Any]) -> str:
    share, gamma, departed = notes["excited_share"], Estimate(*notes["gamma_rep"]), departures(notes)
    if share < UNEXCITED:
        return "No: in some direction the action is all but fixed by the state, so its effect cannot be identified."
    if share < WEAK:
        return f"Poorly at best: in some direction only {share:.1%} of the action's variance is free of the state."
    if "nonlinear policy" in departed:
        return "Not shown: the policy is nonlinear, so what looks like exploration may be structure that was missed."
    if departed:
        return "Not shown: the actions are well excited, but the logged coordinates are not linear-Gaussian."
    if gamma.low > 0:
        return "Yes: both margins are positive."
    sign = "negative" if gamma.high < 0 else "not distinguishable from zero"
    return f"Not shown: the actions are well excited, but the representation margin is {sign}."


def verdict(notes: Mapping[str, Any]) -> str:
    rho, gamma = Estimate(*notes["rho_tr"]), Estimate(*notes["gamma_rep"])
    terms = zip(notes["direction"], notes["actions"], strict=True)
    direction = " ".join(f"{weight:+.2f} {name}" for weight, name in terms if abs(weight) >= 0.005)
    unbounded = notes["excited_share"] < 1e-9 or not rho.value
    amplification = "without bound" if unbounded else f"by 1/ρ_tr = {1 / rho.value:.3g}"
    departed = ", ".join(f"{name} ({notes['departures'][name]:.2f})" for name in departures(notes))
    return (
        f"Can a world model be identified from these {notes['transitions']:,} transitions, with "
        f"{len(notes['states'])} state and {len(notes['actions'])} action column(s)? {answer(notes)} "
        f"ρ_tr is {rho.text()} and γ_rep is {gamma.text()}. The least excited action direction is {direction}, "
        f"along which an error on the data can be amplified {amplification}. "
        + (f"Departures from the linear-Gaussian assumptions: {departed}." if departed else "")
        + ("No departure from the linear-Gaussian assumptions stands out." if not departed else "")
    )
