"""A value has one label and one identity, and a selection finds it."""

import enum
import functools

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsweep
from jaxsweep import Block, ConfigError
from jaxsweep.describe.grid import expand
from jaxsweep.describe.groups import group
from jaxsweep.describe.schema import Schema
from jaxsweep.values.rounding import meant

pytestmark = pytest.mark.filterwarnings("ignore:.*never reads")


class Mode(enum.Enum):
    FAST = 1


def anything(key, x=None, lr: float = 0.1):
    return {"y": lr}


def identities(grid):
    runs = expand(Schema(anything), grid)
    labels = runs.columns()["x"]
    return {
        labels[row]: identity
        for part in group(runs)
        for row, identity in zip(part.rows, part.named_identities(), strict=True)
    }


VALUES = [
    *(optax.sgd(0.5), optax.sgd(0.125), optax.linear_schedule(0, 1, 5), optax.linear_schedule(0, 2, 5)),
    *(lambda x: x, lambda x: -x, functools.partial(max, 1), jnp.tanh, np.tanh, np.float32, jnp.int8),
    *({"a": 1, "b": [2]}, {"a": 2}, (1, 2), (1.0, 2.0), Mode.FAST, "auto", 0.5, 3, 2**64, True),
]


@given(st.permutations(VALUES))
def test_the_order_of_a_grid_changes_no_label_and_no_identity(values):
    def rows(values):
        return [{"x": [value]} for value in values]

    def named(values):
        return dict(zip(map(id, values), expand(Schema(anything), rows(values)).columns()["x"], strict=True))

    assert named(values) == named(VALUES) and identities(rows(values)) == identities(rows(VALUES))
    assert len(set(named(values).values())) == len(VALUES)


@pytest.mark.parametrize(
    "first, second",
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (optax.sgd(0.5), optax.sgd(0.5)),
        (0.1 + 0.2, 0.3),
        (np.float32(0.1), 0.1),
        (np.linspace(0, 1, 4)[2], 1 - 1 / 3),
        (np.geomspace(1e-4, 1e-1, 7)[1], np.nextafter(10**-3.5, 1)),
    ],
)
def test_two_spellings_of_a_value_are_one_run(first, second):
    assert len(identities([{"x": [first]}, {"x": [second]}])) == 1
    assert [*identities({"x": [first]}).values()] == [*identities({"x": [second]}).values()]


@given(st.integers(-50, 50), st.integers(1, 25), st.integers(4, 300), st.integers(0, 6))
def test_a_range_gives_the_numbers_that_were_meant(first, step, count, decimals):
    typed = [float(f"{first + step * index}e-{decimals}") for index in range(count)]
    spacing = float(f"{step}e-{decimals}")
    assert meant(np.arange(typed[0], typed[-1] + spacing / 2, spacing)).tolist() == typed
    assert meant(np.linspace(typed[0], typed[-1], count)).tolist() == typed


def test_numbers_that_differ_on_purpose_stay_as_they_are():
    values = [1e-16, 1 / 6, 1 - 1e-15, 1.0, 1 + 1e-13, np.pi]
    assert sorted(identities({"x": values})) == values


def test_calls_with_other_spellings_load_as_one_value():
    jaxsweep.sweep(anything, {"x": 0, "lr": 2 / 3}, store="store")
    jaxsweep.sweep(anything, {"x": [0.0, 0.5], "lr": 1 - 1 / 3}, store="store")
    table = jaxsweep.load("store").table
    assert table["x"].tolist() == [0, 0.5] and table["lr"].nunique() == 1


def test_where_finds_each_value_that_was_in_the_grid():
    values = [VALUES[0], VALUES[1], VALUES[5], jnp.tanh, np.tanh, {"a": 2}, (1, 2), Mode.FAST, "auto", 0.5, 3, None]
    results = jaxsweep.sweep(anything, [{"x": [value], "lr": row} for row, value in enumerate(values)])
    assert [results.where(x=value).table["lr"].tolist() for value in values] == [[row] for row in range(len(values))]
    assert results.where(x=[(1, 2), None, 3.0]).table["lr"].tolist() == [6, 10, 11]


@pytest.mark.parametrize("axis", [np.arange(-1, 1, 0.1), jnp.linspace(0, 1, 11), np.geomspace(1e-9, 1, 19)])
def test_where_finds_the_values_of_a_range(axis):
    results = jaxsweep.sweep(anything, {"lr": axis})
    for values in (axis, np.asarray(axis).tolist()):
        assert [len(results.where(lr=value)) for value in values] == [1] * len(axis)
    assert len(results.where(lr=axis)) == len(axis) and len(results.where(lr=0.1)) == 1
    assert len(results.where(lr=0.1000001)) == 0


def test_a_mask_follows_its_rows_however_the_table_is_sorted():
    results = jaxsweep.sweep(lambda key, x=0.0: {"y": x, "w": jnp.full(2, x)}, {"x": [3, 1, 2]})
    assert results.where(results.table.sort_values("y")["y"] < 2).table["x"].tolist() == [1]
    with pytest.raises(ConfigError, match="for another table"):
        results.where(x=[1, 2]).where(results.table["y"] < 2)
    with pytest.raises(ConfigError, match="must hold true or false"):
        results.where([0, 1, 2])

    results.table.sort_values("y", inplace=True)
    results.table["large"] = results.table["y"] > 1
    assert (
        results.best("y", maximize=False).table["x"].tolist() == [1] == results.where(large=False).table["x"].tolist()
    )
    assert results.where(results.table["y"].to_numpy() < 2).table["x"].tolist() == [1]
    assert [w[0] for w in results.each("w")] == [1, 2, 3]
    results.table.reset_index(drop=True, inplace=True)
    with pytest.raises(ConfigError, match="changed in place"):
        results.where(results.table["y"] < 2)


def test_a_run_is_in_each_block_that_asked_for_it_and_in_no_other():
    jaxsweep.sweep(anything, [Block({"lr": [1, 2]}, "a"), Block({"lr": 3}, "a+b")], store="store")
    jaxsweep.sweep(anything, Block({"lr": 2}, "b"), store="store")
    results = jaxsweep.load("store")
    assert [results.block(name).table["lr"].tolist() for name in ("a", "b", "a+b")] == [[1, 2], [2], [3]]
    assert len(results.where(block="a")) == 2 and len(results.where(lr=1).block("b")) == 0
    with pytest.raises(ConfigError, match="Unknown block 'c'"):
        results.block("c")


def test_a_librarys_objects_are_told_apart_by_what_they_hold():
    first, second = (optax.MultiSteps(optax.sgd(rate), 1) for rate in (0.1, 0.2))
    results = jaxsweep.sweep(anything, [{"x": [first], "lr": 1}, {"x": [second], "lr": 2}])
    assert results.where(x=second).table["lr"].tolist() == [2]
    twins = [object(), object()]
    with pytest.raises(ConfigError, match="look the same from outside"):
        jaxsweep.sweep(anything, {"x": twins}).where(x=twins[1])
