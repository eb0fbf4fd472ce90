"""What a world model is trained for. An objective maps `Codes` and the `Loss` fields to a total and its terms."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep.errors import require
from jaxsweep.studies import checks
from jaxsweep.studies.world_models import losses

Terms = tuple[Array, dict[str, Array]]
_COVARIANCE_SHARE = 1 / 25  # VICReg weighs prediction, variance and covariance as 25, 25 and 1.


class Codes(NamedTuple):
    """One batch, encoded. `seen` is the code of every observation in it, and `key` is fresh at each step."""

    predicted: Float[Array, "horizon n latent"]
    target: Float[Array, "horizon n latent"]
    seen: Float[Array, "observations latent"]
    key: Array


def unregularised(codes: Codes, loss: "Loss") -> Terms:
    """Prediction alone, which a constant minimises. It is meant for a moving-average target."""
    error = losses.prediction(codes.predicted, codes.target)
    return error, {"prediction": error}


def whitened(codes: Codes, loss: "Loss") -> Terms:
    """The paper's equation 12."""
    error, terms = unregularised(codes, loss)
    terms["whitening"] = losses.whitening(codes.seen)
    total = error + loss.white * terms["whitening"]
    if not jaxsweep.is_zero(loss.gauss):
        directions = jax.random.normal(codes.key, (loss.slices, codes.seen.shape[1]))
        directions /= jnp.linalg.norm(directions, axis=1, keepdims=True)
        terms["gaussianity"] = losses.gaussianity(codes.seen, directions)
        total += loss.gauss * terms["gaussianity"]
    return total, terms


def vicreg(codes: Codes, loss: "Loss") -> Terms:
    """Prediction, a hinge on each coordinate's standard deviation, and a penalty on their covariances."""
    error, terms = unregularised(codes, loss)
    covariance = losses.covariance(codes.seen)
    variances = jnp.diag(covariance)
    terms["variance"] = jax.nn.relu(1 - jnp.sqrt(variances + 1e-4)).mean()
    terms["covariance"] = jnp.sum((covariance - jnp.diag(variances)) ** 2) / len(variances)
    return error + loss.white * (terms["variance"] + _COVARIANCE_SHARE * terms["covariance"]), terms


def infonce(codes: Codes, loss: "Loss") -> Terms:
    """Each prediction must pick its own target out of the batch, by squared distance."""
    logits = 2 * codes.predicted @ codes.target.mT - jnp.sum(codes.target**2, axis=-1)[:, None]
    own = jnp.broadcast_to(jnp.arange(logits.shape[1]), logits.shape[:2])
    contrast = optax.softmax_cross_entropy_with_integer_labels(logits, own).mean()
    return contrast, {"contrast": contrast}


@dataclasses.dataclass(frozen=True)
class Loss:
    """The objective, and three additions that work with any objective.

    Attributes:
        white: Weighs the whitening, or VICReg's two regularisers.
        gauss: Weighs the Gaussian regulariser, which looks along `slices` fresh directions at each step.
        ema: If not zero, the targets come from a moving average of the encoder, with this decay.
        horizon: How many steps ahead the predictor is rolled.
        inverse: Weighs the error of predicting the action from two successive codes.
    """

    white: float = 1.0
    gauss: jaxsweep.Weight = 0.0
    slices: int = 256
    objective: Callable[..., Terms] = whitened
    ema: jaxsweep.Weight = 0.0
    horizon: int = 1
    inverse: jaxsweep.Weight = 0.0

    def check(self) -> None:
        checks.not_negative("loss", self, "white", "gauss", "ema", "inverse")
        checks.positive("loss", self, "slices", "horizon")
        require(self.ema < 1, f"loss.ema={self.ema} is a decay, and must be under 1.")
        ignores_gauss = self.objective in (unregularised, vicreg, infonce)
        require(
            not (ignores_gauss and self.gauss), f"loss.gauss={self.gauss} is part of the objective `whitened` only."
        )
