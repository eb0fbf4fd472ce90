import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsweep
from jaxsweep.compile import jaxprs, passes


def assert_rewriting_keeps(function, *shapes, seed=0):
    generator = np.random.default_rng(seed)
    operands = [generator.normal(size=shape).astype(np.float32) for shape in shapes]
    with_gradients = jax.value_and_grad(lambda *given: jnp.sin(function(*given) / 8).sum(), (0, 1))
    closed = passes.applied(passes.ON_A_CPU_BATCH, jax.make_jaxpr(with_gradients)(*operands))
    ours, theirs = (
        jax.jit(lambda *given: jaxprs.evaluate(closed, given))(*operands),
        jax.tree.leaves(jax.jit(with_gradients)(*operands)),
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-3, strict=True), ours, theirs)
    return str(closed)


@pytest.mark.parametrize("seed", range(9))
def test_random_convolutions_and_their_gradients_are_those_of_jax(seed):
    draw, axes = np.random.default_rng(seed).integers, seed % 3 + 1
    strides, spacing, padding = draw(1, 3, axes).tolist(), draw(1, 3, axes).tolist(), draw(-1, 3, (axes, 2)).tolist()
    window = draw(2, 4, axes)
    channels, filters = draw(1, 32 // window.prod() + 1), draw(1, 17)

    def convolve(images, kernel):
        return jax.lax.conv_general_dilated(images, kernel, strides, padding, None, spacing)

    shapes = (2, channels, *draw(7, 10, axes)), (filters, channels, *window)
    assert "dot_general" in assert_rewriting_keeps(convolve, *shapes, seed=seed)


@pytest.mark.parametrize(
    ("product", "x", "weights"),
    [
        ("ni,io->no", (20, 32), (32, 40)),
        ("ni,oi->no", (20, 32), (32, 32)),
        ("ni,io->no", (20, 2), (2, 32)),
        ("ni,io->no", (20, 32), (32, 1)),
        ("tni,io->tno", (3, 5, 32), (32, 32)),
        ("ni,no->io", (20, 32), (20, 32)),
    ],
)
def test_products_and_their_gradients_are_those_of_jax(product, x, weights):
    assert "optimization_barrier" in assert_rewriting_keeps(lambda x, w: jnp.einsum(product, x, w), x, weights)


@pytest.mark.parametrize("chunk_size", [1, 2])
def test_a_sweep_of_a_dense_layer_matches_numpy(chunk_size):
    def run(key, lr: float = 0.1):
        x, weights = jax.random.normal(key, (48, 32)), jnp.ones((32, 40))
        gradient = jax.grad(lambda weights: jnp.mean((x @ weights - 1) ** 2))
        return {"x": x, "weights": jax.lax.fori_loop(0, 3, lambda _, w: w - lr * gradient(w), weights)}

    found = jaxsweep.sweep(run, {"lr": 2.0}, seeds=2, devices=1, chunk_size=chunk_size).arrays(1)
    x, weights = found["x"].astype(float), np.ones((32, 40))
    for _ in range(3):
        weights -= 2.0 * 2 * x.T @ (x @ weights - 1) / (48 * 40)
    np.testing.assert_allclose(found["weights"], weights, atol=1e-5)


@pytest.mark.parametrize("chunk_size", [1, 2])
def test_convolutions_in_a_loop_keep_their_values(chunk_size):
    def run(key):
        x, kernel = jax.random.normal(key, (2, 4, 9, 8)), jax.random.normal(key, (6, 2, 3, 2))

        def loss(x, kernel):
            y = jax.lax.conv_general_dilated(x, kernel, (2, 1), [(1, 2), (0, 1)], None, (1, 2), feature_group_count=2)
            return jnp.sin(jax.nn.relu(y)).sum()

        def step(_, pair):
            return jax.tree.map(lambda value, slope: value - 0.01 * slope, pair, jax.grad(loss, (0, 1))(*pair))

        return {
            "pair": jax.lax.cond(
                x[0, 0, 0, 0] < 9, lambda p: jax.lax.fori_loop(0, 2, step, p), lambda p: p, (x, kernel)
            )
        }

    results = jaxsweep.sweep(run, seeds=2, devices=1, chunk_size=chunk_size)
    for ours, theirs in zip(results.arrays(1)["pair"], jax.jit(run)(jax.random.key(1))["pair"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
