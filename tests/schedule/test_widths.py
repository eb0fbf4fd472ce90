import jax
import jax.numpy as jnp
import pytest

import jaxsweep


def first_lanes(run):
    return jaxsweep.preview(run, seeds=1024, devices=1)["chunk_width"].item()


@pytest.mark.parametrize(
    ("side", "columns", "repeats", "batched"),
    [(96, 96, 2000, False), (96, 96, 1, True), (96, 2, 200_000, True), (4, 16, 200_000, True)],
)
def test_only_a_long_run_of_thick_products_starts_unbatched(side, columns, repeats, batched):
    def run(key):
        matrix, first = jax.random.normal(key, (side, side)), jnp.ones((side, columns))
        return {"y": jax.lax.scan(lambda x, _: (jnp.tanh(matrix @ x), None), first, length=repeats)[0].sum()}

    assert (first_lanes(run) > 1) == batched


def test_many_small_operations_get_more_lanes_than_their_largest_array_alone():
    def run(key, repeats):
        total = jnp.sin(jax.random.normal(key) * jnp.arange(2.0**16)).sum()
        return {"y": jax.lax.scan(lambda y, _: (jnp.cos(y), None), total, length=repeats)[0]}

    assert first_lanes(lambda key: run(key, 1)) < first_lanes(lambda key: run(key, 1000))
