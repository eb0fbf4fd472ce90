"""The two margins of a log, and how far it is from the assumptions under which they mean something."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxsweep.claims import Estimate
from jaxsweep.studies.logged_data.regression import STRETCHES, Fits, best, covariance, least_variance, sampled, whitener

_RESAMPLES, _RESAMPLED_NUMBERS = 400, 2_000_000
_RADIUS_QUANTILE = 0.96  # A little over 95%, which a bootstrap of 100 stretches would just miss.
# What each departure measures, and the value above which it is pointed out.
DEPARTURES = {
    "nonlinear policy": ("the share of a linear policy's error that a nonlinear one removes", 0.1),
    "nonlinear dynamics": ("the share of linear dynamics' error that nonlinear ones remove", 0.1),
    "skewness": ("the largest over the whitened states and actions", 0.5),
    "excess kurtosis": ("the largest over the whitened states and actions", 1.0),
    "drift": ("how far the next states' second moments are from the states'", 0.1),
}


@dataclasses.dataclass(frozen=True)
class Margins:
    """Attributes:
    rho_tr: The least variance of an action direction that the state does not explain, in the actions' units.
    direction: That direction, as a unit vector.
    linear_rho_tr: What a linear regression alone would give for `rho_tr`.
    spectrum: The eigenvalues of R, ascending, with the states whitened.
    departures: Measures that are zero under the paper's assumptions.
    """

    rho_tr: Estimate
    direction: list[float]
    linear_rho_tr: float
    gamma_rep: Estimate
    spectrum: list[float]
    departures: dict[str, float]

    @property
    def exceeded(self) -> list[str]:
        return [name for name, value in self.departures.items() if value > DEPARTURES[name][1]]


def _resampled(rows: np.ndarray) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """The rows' covariance, and that of each resample of their stretches. Very wide rows get fewer of both."""
    fewer = max(1, rows.shape[1] ** 2 * STRETCHES // _RESAMPLED_NUMBERS)
    count = min(max(STRETCHES // fewer, 10), len(rows) // 4)
    moments = np.stack([part.T @ part for part in np.array_split(np.c_[rows, np.ones(len(rows))], count)])

    def of(counts: np.ndarray) -> np.ndarray:
        total = np.tensordot(counts, moments, 1)
        total = total / total[-1, -1]
        return total[:-1, :-1] - np.outer(total[-1, :-1], total[-1, :-1])

    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), max(_RESAMPLES // fewer, 25))
    return of(np.ones(count)), map(of, draws)


def _radius(errors: list[np.ndarray]) -> float:
    """How far a matrix may be from the truth, and so, by Weyl's inequality, how far any of its eigenvalues may be.

    Resampling an eigenvalue itself fails where two are close, as they are under exploration of equal variance.
    """
    return float(np.quantile(np.linalg.norm(errors, 2, axis=(1, 2)), _RADIUS_QUANTILE))


def _inverse_root(whole: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(whole)
    kept = variances > 1e-9 * variances.max()
    return directions[:, kept] / np.sqrt(variances[kept]) @ directions[:, kept].T


def excitation_margin(unexplained: np.ndarray) -> Estimate:
    """The least variance in any direction. Its error is measured as a share, so that large directions add none."""
    whole, resamples = _resampled(unexplained)
    least, whiten = least_variance(whole), _inverse_root(whole)
    share = _radius([whiten @ (each - whole) @ whiten for each in resamples])
    return Estimate(least, least / (1 + share), least / (1 - share)) if share < 1 else Estimate(least)


def representation_margin(joint: np.ndarray, states: int) -> Estimate:
    """γ_rep from rows of (state, action, next state)."""
    whole, resamples = _resampled(joint)
    predictable = _predictable(whole, states)
    radius = _radius([_predictable(each, states) - predictable for each in resamples])
    spectrum = _spectrum(whole, states)
    least, most = ((end + np.array([0, -radius, radius])).clip(0, 1) for end in spectrum[[0, -1]])
    return Estimate(*(least - most[[0, 2, 1]] ** 2).tolist())


def _predictable(whole: np.ndarray, states: int) -> np.ndarray:
    """R: the covariance of the last `states` variables, whitened, that the others explain."""
    cross = whole[:-states, -states:] @ _inverse_root(whole[-states:, -states:])
    return cross.T @ np.linalg.pinv(whole[:-states, :-states], 1e-9, hermitian=True) @ cross


def _spectrum(whole: np.ndarray, states: int) -> np.ndarray:
    """The squared canonical correlations of the last `states` variables with the others."""
    return np.linalg.eigvalsh(_predictable(whole, states)).clip(0, 1)


def _nonlinearity(found: list[np.ndarray], signal: np.ndarray) -> float:
    """The largest share of a linear regression's error that a nonlinear one removes."""
    whiten = whitener(signal)
    white = [whiten(errors + signal.mean(0)) for errors in found]
    if not white[0].size:
        return 0.0
    # The small floor keeps the rounding error of an exactly linear signal from counting as structure.
    linear, *others = (covariance(errors) + 1e-6 * np.eye(errors.shape[1]) for errors in white)
    return max(0.0, *(1 - float(np.linalg.eigvals(np.linalg.solve(linear, other)).real.min()) for other in others))


def margins_of(fits: Fits) -> Margins:
    z, centred, held_out = fits.z, fits.a - fits.a.mean(0), fits.is_held_out
    linear = centred - z @ (z.T @ centred / len(z))
    unexplained = best(fits.policy, lambda errors: least_variance(covariance(errors)))
    unexplained = linear if unexplained is fits.policy[0] else unexplained  # All rows, where none need be held out.
    direction = np.linalg.eigh(covariance(unexplained))[1][:, 0]
    joint = np.c_[z, fits.white_a, fits.next_z]
    sample = joint[:, : -z.shape[1]]
    return Margins(
        rho_tr=excitation_margin(unexplained),
        direction=(direction * np.sign(direction[np.abs(direction).argmax()])).tolist(),
        linear_rho_tr=least_variance(covariance(linear)),
        gamma_rep=representation_margin(joint, z.shape[1]),
        spectrum=_spectrum(covariance(joint), z.shape[1]).tolist(),
        departures={
            "nonlinear policy": _nonlinearity(fits.policy, fits.a[held_out]),
            "nonlinear dynamics": _nonlinearity(fits.dynamics, fits.next_x[held_out]),
            "skewness": float(np.abs(np.mean(sample * sample * sample, axis=0)).max()),
            "excess kurtosis": float(np.abs(np.mean(np.square(sample * sample), axis=0) - 3).max()),
            "drift": float(np.linalg.norm(fits.next_z.T @ fits.next_z / len(z) - np.eye(z.shape[1]), 2)),
        },
    )


def estimate_margins(x: np.ndarray, a: np.ndarray, next_x: np.ndarray) -> Margins:
    """From transitions in the order in which they were logged."""
    rows = sampled(len(x), x.shape[1] + a.shape[1])
    return margins_of(Fits.of(x[rows], a[rows], next_x[rows]))
