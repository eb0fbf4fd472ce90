"""The globally best unit-norm linear encoder, in any dimension.

With v = wᵀΣw and s = wᵀ(AΣ + ΣAᵀ)w, the objective v − s²/4v + β log v is concave in (v, s). Its minimum is
therefore on the boundary of the set of reachable (v, s), which the bottom eigenvector of Σ − t(AΣ + ΣAᵀ)
traces as t goes from −½ to ½. Between two values of t, the boundary lies inside the triangle of their
points and tangents, whose corners bound the objective from below. Branch and bound on t does the rest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep.studies.closed_form import closed_form
from jaxsweep.studies.linear_theory.process import Matrix, Process

_INTERVALS, _NEWTON_STEPS = 128, 3


class Optimum(NamedTuple):
    """`slack` is how far below `objective` the true minimum could lie; it is zero up to rounding."""

    encoder: Float[Array, " n"]
    objective: Array
    slack: Array


class _Point(NamedTuple):
    t: Array
    v: Array
    s: Array


def canonical(w: Float[Array, " n"]) -> Float[Array, " n"]:
    """The direction of `w`, with unit norm and its largest entry positive."""
    return w * jnp.sign(w[jnp.abs(w).argmax()]) / jnp.linalg.norm(w)


@closed_form
def optimal_encoder(process: Process, beta: float | Array = 0.0) -> Optimum:
    """Minimises the latent risk plus β log Var y (S10, S17) over unit vectors. β must not be negative."""
    return minimize(process.covariance, process.lagged, process.Q, beta)


def minimize(covariance: Matrix, lagged: Matrix, noise: Matrix, beta: float | Array) -> Optimum:
    def objective(v: Array, s: Array) -> Array:
        return v - s * s / (4 * v) + beta * jnp.log(v)

    if len(covariance) == 1:
        return Optimum(jnp.ones(1), objective(covariance[0, 0], lagged[0, 0]), jnp.zeros(()))

    def at(t: Array) -> tuple[_Point, Array, Array]:
        """The boundary's point, its encoder, and ds/dt there."""
        values, vectors = jnp.linalg.eigh(covariance - t * lagged)
        w = vectors[:, 0]
        mixing = lagged @ w @ vectors
        gaps = values[1:] - values[0]
        return (
            _Point(t, w @ covariance @ w, mixing[0]),
            w,
            2 * jnp.sum(mixing[1:] ** 2 / jnp.where(gaps > 0, gaps, jnp.inf)),
        )

    # No encoder's risk is below its own noise. This ends the search where many minima tie.
    least_noise, least_variance = jnp.linalg.eigvalsh(noise)[0], jnp.linalg.eigvalsh(covariance)[0]
    floor = least_noise + beta * jnp.log(least_variance)

    def bound(left: _Point, right: _Point) -> Array:
        crossing = (left.v - left.t * left.s - right.v + right.t * right.s) / (right.t - left.t)
        s = jnp.clip(jnp.nan_to_num(crossing), left.s, right.s)
        return jnp.maximum(objective(jnp.maximum(left.v + left.t * (s - left.s), least_variance), s), floor)

    def tolerance(best: _Point) -> Array:
        return 16 * jnp.finfo(covariance.dtype).eps * (best.v + beta * (1 + jnp.abs(jnp.log(best.v))))

    def slack(bounds: Array, best: _Point) -> Array:
        return objective(best.v, best.s) - bounds.min()

    def split(carry: tuple[Array, Array, Array, _Point]) -> tuple[Array, Array, Array, _Point]:
        count, ends, bounds, best = carry
        slot = bounds.argmin()
        left, right = _Point(*ends[slot, 0]), _Point(*ends[slot, 1])
        # The tangent parallel to the chord finds a corner of the boundary in one step.
        t = (right.v - left.v) / (right.s - left.s)
        middle = at(jnp.where((left.t < t) & (t < right.t), t, (left.t + right.t) / 2))[0]
        slots = jnp.stack([slot, count])
        ends = ends.at[slots].set(jnp.array([[left, middle], [middle, right]]))
        bounds = bounds.at[slots].set(jnp.stack([bound(left, middle), bound(middle, right)]))
        better = objective(middle.v, middle.s) < objective(best.v, best.s)
        return count + 1, ends, bounds, _Point(*jnp.where(better, jnp.stack(middle), jnp.stack(best)))

    first = jax.lax.map(lambda t: jnp.stack(at(t)[0]), jnp.array([-0.5, 0.0, 0.5]))
    ends = jnp.zeros((_INTERVALS, 2, 3)).at[:2].set(jnp.stack([first[:2], first[1:]]))
    bounds = jnp.full(_INTERVALS, jnp.inf).at[:2].set(bound(_Point(*first[:2].T), _Point(*first[1:].T)))
    best = _Point(*first[objective(first[:, 1], first[:, 2]).argmin()])
    _, _, bounds, best = jax.lax.while_loop(
        lambda carry: (carry[0] < _INTERVALS) & (slack(*carry[2:]) > tolerance(carry[3])),
        split,
        (jnp.array(2), ends, bounds, best),
    )

    def polish(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        """The objective is flat at its minimum, so only Newton's method finds the encoder to full precision."""
        t, w, value = carry
        point, candidate, ds = at(t)

        def stationary_t(v: Array, s: Array) -> Array:
            alpha = s / (2 * v)
            return alpha / (1 + alpha**2 + beta / v)

        target, slope = jax.jvp(stationary_t, (point.v, point.s), (t * ds, ds))
        found = objective(point.v, point.s)
        keep = found <= value + tolerance(point)
        t = jnp.clip(jnp.nan_to_num(t - (t - target) / (1 - slope)), -0.5, 0.5)
        return (t, jnp.where(keep, candidate, w), jnp.where(keep, found, value)), None

    start = (best.t, jnp.full(len(covariance), jnp.nan), jnp.array(jnp.inf, covariance.dtype))
    (_, w, value), _ = jax.lax.scan(polish, start, length=_NEWTON_STEPS)
    return Optimum(canonical(w), value, jnp.maximum(value - bounds.min(), 0))
