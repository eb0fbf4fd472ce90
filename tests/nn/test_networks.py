"""Each fast form against a slow, obvious one."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxsweep import nn


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11), ours, theirs)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def ratio(y):
    return jnp.mean((y[1:] - 0.5 * y[:-1]) ** 2) / jnp.var(y)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("inputs, width, points", [(2, 64, 1500), (3, 21, 7), (1, 1, 512)])
def test_the_fused_gradient_equals_autodiff(backend, inputs, width, points, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    network, x = nn.MLP(width, 2, 1), jax.random.normal(jax.random.key(0), (points, inputs))
    params = network.init(jax.random.key(1), x)
    fused = jax.jit(jax.value_and_grad(lambda p: ratio(nn.shallow_relu(p, x.T))))(params)
    assert_close(fused, jax.jit(jax.value_and_grad(lambda p: ratio(network.apply(p, x)[:, 0])))(params))


def test_the_tiled_gradient_equals_autodiff():
    network, x = nn.MLP(8, 4, 1), jax.random.normal(jax.random.key(0), (301, 2))
    params = network.init(jax.random.key(1), x)
    tiled = jax.jit(jax.value_and_grad(lambda p: ratio(nn.tiled_map(lambda rows: network.apply(p, rows), x, 64))))
    assert_close(tiled(params), jax.jit(jax.value_and_grad(lambda p: ratio(network.apply(p, x))))(params))


def textbook_gru(params, x):
    """The equations of `torch.nn.GRU`'s documentation, a gate at a time."""
    (W_ir, W_iz, W_in), (W_hr, W_hz, W_hn) = (jnp.split(params["params"][name], 3) for name in ("input", "hidden"))

    def affine(weights, v):
        return weights[:, :-1] @ v + weights[:, -1:]

    h = jnp.zeros((len(W_hr), x.shape[2]))
    for x_t in x:
        r = jax.nn.sigmoid(affine(W_ir, x_t) + affine(W_hr, h))
        z = jax.nn.sigmoid(affine(W_iz, x_t) + affine(W_hz, h))
        n = jnp.tanh(affine(W_in, x_t) + r * affine(W_hn, h))
        h = (1 - z) * n + z * h
    return affine(params["params"]["readout"], h), h


def test_the_gru_and_its_gradient_equal_the_textbook_form():
    network, x = nn.GRU(5, 2), jax.random.normal(jax.random.key(0), (6, 3, 4))
    params = network.init(jax.random.key(1), x)
    assert max(float(abs(leaf).max()) for leaf in jax.tree.leaves(params)) == pytest.approx(5**-0.5, rel=0.05)

    def both(apply):
        def loss(p):
            y, h = apply(p, x)
            return jnp.sin(y).sum() + (h**3).sum(), (y, h)

        return jax.jit(jax.grad(loss, has_aux=True))(params)

    assert_close(both(network.apply), both(textbook_gru))


def test_the_schedule_takes_a_traced_peak():
    steps = jnp.arange(100)
    ours = jax.jit(lambda peak: nn.warmup_cosine(peak, 10, 100)(steps))(3e-3)
    assert_close(ours, optax.warmup_cosine_decay_schedule(0, 3e-3, 10, 100)(steps))
