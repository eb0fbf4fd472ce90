"""The two margins of a log, and how far it is from the assumptions under which they mean something."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import stats

from jaxsweep.claims import Estimate
from jaxsweep.errors import require
from jaxsweep.studies.logged_data.regression import residuals, whitener

LEAST_ROWS = 200
_BLOCKS, _RESAMPLES, _SCORED_ROWS = 100, 400, 40_000
_RADIUS_QUANTILE = 0.96  # A little over 95%, which a bootstrap of 100 stretches would just miss.
# A nonlinear regression replaces the linear one only if it leaves less than this share of its error.
_CLEARLY_BETTER = 0.9


@dataclasses.dataclass(frozen=True)
class Margins:
    """Attributes:
    rho_tr: The least variance of an action direction that the state does not explain, in the actions' units.
    direction: That direction, as a unit vector.
    linear_rho_tr: What a linear regression alone would give for `rho_tr`.
    excited_share: The least share of any action direction's variance that is unexplained. It has no units.
    spectrum: The eigenvalues of R, ascending, with the states whitened.
    departures: Measures that are zero under the paper's assumptions.
    """

    rho_tr: Estimate
    direction: list[float]
    linear_rho_tr: float
    excited_share: float
    gamma_rep: Estimate
    spectrum: list[float]
    departures: dict[str, float]


def blocks(rows: int) -> np.ndarray:
    """Numbers stretches of consecutive rows. Steps close in time are not independent, but stretches nearly are."""
    return np.arange(rows) * _BLOCKS // rows


def _covariance(rows: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(rows.T))


def _resampled(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The rows' covariance, and that of each resample of their stretches."""
    parts = np.array_split(np.c_[rows, np.ones(len(rows))], min(_BLOCKS, len(rows) // 4))
    moments = np.stack([part.T @ part for part in parts])

    def of(counts: np.ndarray) -> np.ndarray:
        total = np.tensordot(counts, moments, 1)
        total = total / total[-1, -1]
        return total[:-1, :-1] - np.outer(total[-1, :-1], total[-1, :-1])

    draws = np.random.default_rng(0).multinomial(len(parts), np.full(len(parts), 1 / len(parts)), _RESAMPLES)
    return of(np.ones(len(parts))), [of(counts) for counts in draws]


def _radius(errors: list[np.ndarray]) -> float:
    """How far a matrix may be from the truth, and so, by Weyl's inequality, how far any of its eigenvalues may be.

    Resampling an eigenvalue itself fails where two are close, as they are under exploration of equal variance.
    """
    return float(np.quantile(np.linalg.norm(errors, 2, axis=(1, 2)), _RADIUS_QUANTILE))


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > 1e-9 * variances.max()
    return directions[:, kept] / np.sqrt(variances[kept]) @ directions[:, kept].T


def excitation_margin(unexplained: np.ndarray) -> Estimate:
    """The least variance in any direction. Its error is measured as a share, so that large directions add none."""
    covariance, resamples = _resampled(unexplained)
    least, whiten = _least_variance(covariance), _inverse_root(covariance)
    share = _radius([whiten @ (each - covariance) @ whiten for each in resamples])
    return Estimate(least, least / (1 + share), least / (1 - share)) if share < 1 else Estimate(least)


def representation_margin(joint: np.ndarray, states: int) -> Estimate:
    """γ_rep from rows of (state, action, next state)."""
    covariance, resamples = _resampled(joint)
    predictable = _predictable(covariance, states)
    radius = _radius([_predictable(each, states) - predictable for each in resamples])
    spectrum = _spectrum(covariance, states)
    least, most = ((end + np.array([0, -radius, radius])).clip(0, 1) for end in spectrum[[0, -1]])
    return Estimate(*(least - most[[0, 2, 1]] ** 2).tolist())


def _predictable(covariance: np.ndarray, states: int) -> np.ndarray:
    """R: the covariance of the last `states` variables, whitened, that the others explain."""
    cross = covariance[:-states, -states:] @ _inverse_root(covariance[-states:, -states:])
    return cross.T @ np.linalg.pinv(covariance[:-states, :-states], 1e-9, hermitian=True) @ cross


def _spectrum(covariance: np.ndarray, states: int) -> np.ndarray:
    """The squared canonical correlations of the last `states` variables with the others."""
    return np.linalg.eigvalsh(_predictable(covariance, states)).clip(0, 1)


def _least_variance(covariance: np.ndarray) -> float:
    return max(0.0, float(np.linalg.eigvalsh(covariance)[0]))


def _least_share(errors: np.ndarray, signal: np.ndarray) -> float:
    """The least share of the signal's variance that the errors have, over all directions."""
    whiten = whitener(signal)
    white = whiten(errors + signal.mean(0))
    return _least_variance(_covariance(white)) if white.shape[1] == signal.shape[1] else 0.0


def _best(found: list[np.ndarray], measure: Callable[[np.ndarray], float]) -> np.ndarray:
    nonlinear = min(found[1:], key=measure)
    return nonlinear if measure(nonlinear) < _CLEARLY_BETTER * measure(found[0]) else found[0]


def _nonlinearity(found: list[np.ndarray], signal: np.ndarray) -> float:
    """The largest share of a linear regression's error that a nonlinear one removes."""
    white = [whitener(signal)(errors + signal.mean(0)) for errors in found]
    if not white[0].size:
        return 0.0
    # The small floor keeps the rounding error of an exactly linear signal from counting as structure.
    linear, *others = (_covariance(errors) + 1e-6 * np.eye(errors.shape[1]) for errors in white)
    return max(0.0, *(1 - float(np.linalg.eigvals(np.linalg.solve(linear, other)).real.min()) for other in others))


def estimate_margins(x: np.ndarray, a: np.ndarray, next_x: np.ndarray) -> Margins:
    """From transitions in the order in which they were logged."""
    require(
        len(x) >= LEAST_ROWS,
        f"The log has {len(x)} transitions, and the estimates need at least {LEAST_ROWS}.",
    )
    whiten = whitener(x)
    z, next_z, white_a = whiten(x), whiten(next_x), whitener(a)(a)
    require(z.shape[1], "The states never change, so there is nothing to identify.")
    scored = blocks(len(x)) % 2 == 1
    fitted, held_out = np.flatnonzero(~scored), np.flatnonzero(scored)
    held_out = held_out[:: -(-len(held_out) // _SCORED_ROWS)]
    policy = residuals(z, a, fitted, held_out)
    dynamics = residuals(np.c_[z, white_a], next_z, fitted, held_out)

    linear = a - a.mean(0) - z @ (z.T @ (a - a.mean(0)) / len(z))
    unexplained = _best(policy, lambda errors: _least_variance(_covariance(errors)))
    unexplained = linear if unexplained is policy[0] else unexplained  # All rows, where none need be held out.
    direction = np.linalg.eigh(_covariance(unexplained))[1][:, 0]

    def share(errors: np.ndarray) -> float:
        return _least_share(errors, a[held_out])

    joint = np.c_[z, white_a, next_z]
    sample = joint[held_out, : -z.shape[1]]
    return Margins(
        rho_tr=excitation_margin(unexplained),
        direction=(direction * np.sign(direction[np.abs(direction).argmax()])).tolist(),
        linear_rho_tr=_least_variance(_covariance(linear)),
        excited_share=min(1.0, share(_best(policy, share))),
        gamma_rep=representation_margin(joint, z.shape[1]),
        spectrum=_spectrum(_covariance(joint), z.shape[1]).tolist(),
        departures={
            "nonlinear policy": _nonlinearity(policy, a[held_out]),
            "nonlinear dynamics": _nonlinearity(dynamics, next_z[held_out]),
            "skewness": float(np.nanmax(np.abs(stats.skew(sample)))),
            "excess kurtosis": float(np.nanmax(np.abs(stats.kurtosis(sample)))),
            "drift": float(np.linalg.norm(next_z.T @ next_z / len(z) - np.eye(z.shape[1]), 2)),
        },
    )
