import itertools

import numpy as np
import pytest
from helpers import line
from hypothesis import given
from hypothesis import strategies as st

import jaxsweep
from jaxsweep import Block, LogUniform, Uniform
from jaxsweep.describe.grid import expand
from jaxsweep.describe.schema import Schema

axis = st.lists(st.integers(1, 4), min_size=1, max_size=4)


@given(st.lists(st.tuples(axis, axis, axis), min_size=1, max_size=3))
def test_a_grid_is_the_union_of_its_products(blocks):
    grid = [Block({"slope": slopes, "points": points}, seeds=seeds) for slopes, points, seeds in blocks]
    columns = expand(Schema(line), grid).columns()
    expected = dict.fromkeys(run for block in blocks for run in itertools.product(*block))
    assert list(zip(*columns.values(), strict=True)) == list(expected)


def test_a_run_that_two_blocks_share_belongs_to_both():
    results = jaxsweep.sweep(line, [Block({"slope": [1, 2]}, "a"), Block({"slope": [2.0, 3]}, "b")])
    assert results.computed == 3
    assert results.block("b").table["slope"].tolist() == [2, 3]


def test_random_axes_are_seeded_and_more_samples_keep_the_first():
    def drawn(samples):
        return expand(Schema(line), {"slope": LogUniform(1e-4, 1), "points": Uniform(1, 9)}, 1, samples).columns()

    few, many = drawn(5), drawn(2000)
    np.testing.assert_array_equal(few["slope"], many["slope"][:5])
    assert np.log10(many["slope"]).mean() == pytest.approx(-2, abs=0.1)
    assert set(many["points"]) == set(range(1, 10))


@pytest.mark.parametrize(
    "grid, options, message",
    [
        ({"slop": 1}, {}, "Unknown field 'slop'. Did you mean 'slope'"),
        ({"slope": "steep"}, {}, "slope must be a number"),
        ({"slope": True}, {}, "slope must be a number"),
        ({"points": 2.5}, {}, "points must be a whole number"),
        ({"slope": float("nan")}, {}, "slope is NaN"),
        ({"slope": []}, {}, "slope has an empty axis"),
        ({"seed": [1, 2]}, {}, "use `seeds`"),
        ({}, {"seeds": 0}, "seeds must be a count of at least 1"),
        ({}, {"seeds": [2**32]}, "A seed must be a whole number from 0"),
        ({}, {"seeds": [-1]}, "A seed must be a whole number from 0"),
        ({}, {"seeds": 10**12}, "the limit is 5,000,000"),
        ({"slope": range(10**4), "points": range(10**4)}, {}, "100,000,000 runs, and the limit is 5,000,000"),
        ({"slope": Uniform(0, 1)}, {}, "needs a positive number of `samples`"),
        ({}, {"devices": 9}, "JAX has 4 cpu device"),
        ({}, {"memory": "lots"}, "memory must be"),
        ({}, {"data": np.ones(2)}, "needs a `data` parameter"),
    ],
)
def test_bad_input_is_refused_before_the_store_is_touched(grid, options, message, tmp_path):
    with pytest.raises(jaxsweep.ConfigError, match=message):
        jaxsweep.sweep(line, grid, store="store", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "axis, shares", [(Uniform(0.5, 4), [1] * 4), (LogUniform(1, 4), np.diff(np.log(np.arange(5) + 0.5)))]
)
def test_whole_numbers_get_their_share_of_a_random_axis(axis, shares):
    counts = np.bincount(expand(Schema(line), {"slope": Uniform(0, 1), "points": axis}, 1, 20_000).columns()["points"])
    np.testing.assert_allclose(counts[1:] / 20_000, np.divide(shares, np.sum(shares)), atol=0.012)
