"""A GRU with PyTorch's equations and initialisation, and one matrix product for each time step."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsweep import platforms
from jaxsweep.nn.mlp import symmetric_uniform


class GRU(nn.Module):
    """Reads a sequence from a zero state, and returns the last hidden state and a linear readout of it.

    The batch is the last axis, so that each gate is one contiguous block. The inputs get no gradient.
    """

    width: int
    outputs: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "time inputs batch"]
    ) -> tuple[Float[Array, "outputs batch"], Float[Array, "width batch"]]:
        width, uniform = self.width, symmetric_uniform(self.width**-0.5)
        # Each has its bias as the last column. The rows of the first two are the gates r, z and n.
        from_input = self.param("input", uniform, (3 * width, x.shape[1] + 1))
        from_hidden = self.param("hidden", uniform, (3 * width, width + 1))
        readout = self.param("readout", uniform, (self.outputs, width + 1))

        # The reset gate multiplies only the hidden part of n, so the part from the input is kept apart.
        by_input = jnp.pad(from_input[: 2 * width], ((0, width), (0, 0))).at[:, -1].add(from_hidden[:, -1])
        weights = jnp.concatenate([from_hidden[:, :-1], by_input], axis=1)
        with_ones = jnp.pad(jax.lax.stop_gradient(x), ((0, 0), (0, 1), (0, 0)), constant_values=1)
        hidden = _last_state(weights, with_ones, from_input[2 * width :] @ with_ones)
        return readout[:, :-1] @ hidden + readout[:, -1:], hidden


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # XLA's tanh is vectorised and needs no exponential.


def _forward(
    weights: Float[Array, "3*width width+inputs"], x: Array, n_input: Float[Array, "time width batch"]
) -> tuple[Array, tuple[Array, ...]]:
    def step(hidden: Array, at_step: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        read = jnp.concatenate([hidden, at_step[0]])
        r, z, n_hidden = jnp.split(weights @ read, 3)
        r, z = _sigmoid(r), _sigmoid(z)
        n = jnp.tanh(at_step[1] + r * n_hidden)
        return n + z * (hidden - n), (read, r, z, n, n_hidden)

    first = jnp.zeros(n_input.shape[1:], n_input.dtype)
    last, saved = jax.lax.scan(step, first, (x, n_input), unroll=platforms.current().unroll)
    return last, (weights, *saved)


@jax.custom_vjp
def _last_state(weights: Array, x: Array, n_input: Array) -> Array:
    return _forward(weights, x, n_input)[0]


def _backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, None, Array]:
    weights, width = saved[0], len(cotangent)
    to_hidden = weights[:, :width].T

    def step(carry: tuple[Array, Array], at_step: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (d_hidden, d_weights), (read, r, z, n, n_hidden) = carry, at_step
        d_n = d_hidden * (1 - z) * (1 - n * n)
        d_r = d_n * n_hidden * r * (1 - r)
        d_z = d_hidden * (read[:width] - n) * z * (1 - z)
        d_gates = jnp.concatenate([d_r, d_z, d_n * r])
        return (d_hidden * z + to_hidden @ d_gates, d_weights + d_gates @ read.T), d_n

    first = (cotangent, jnp.zeros_like(weights))
    (_, d_weights), d_n_input = jax.lax.scan(step, first, saved[1:], reverse=True, unroll=platforms.current().unroll)
    return d_weights, None, d_n_input


_last_state.defvjp(_forward, _backward)
