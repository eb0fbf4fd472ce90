"""An encoder and an objective of your own, for the experiment `own_idea`."""

import flax.linen as nn
import jax.numpy as jnp


class Residual(nn.Module):
    width: int
    depth: int
    outputs: int

    @nn.compact
    def __call__(self, x):
        hidden = nn.Dense(self.width)(x.reshape(len(x), -1))
        for _ in range(self.depth - 2):
            hidden += nn.Dense(self.width)(nn.gelu(hidden))
        return nn.Dense(self.outputs)(nn.gelu(hidden))


def coding_rate(codes, loss):
    """Prediction, and a reward for the volume that the codes fill."""
    error = jnp.mean((codes.predicted - codes.target) ** 2)
    covariance = jnp.atleast_2d(jnp.cov(codes.seen.T))
    spread = jnp.trace(covariance) - jnp.linalg.slogdet(covariance + 1e-3 * jnp.eye(len(covariance)))[1]
    return error + loss.white * spread, {"prediction": error, "spread": spread}
