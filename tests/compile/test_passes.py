"""The differential test: with each pass on and off, and in each layout, a sweep gives what a plain loop gives."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsweep
from jaxsweep.compile import executables, passes

GRID, SEEDS = {"rate": [0.1, 0.2, 0.3], "shift": [1, 2]}, 2


def with_a_reference(key, rate: float, shift: int):
    total = jax.new_ref(jax.random.normal(key, (3,)))
    total[...] += rate * shift
    return {"y": total[...]}


def python_loop(key, rate: float, shift: int):
    w = jax.random.normal(key, (3,))
    for turn in range(200):
        w = w + rate * jnp.cos(w + turn) - 0.1 * w
    return {"y": w + shift}


def scanned(key, rate: float, shift: int):
    def step(w, key):
        return w - rate * (w - shift) + 0.1 * jax.random.normal(key, (3,)), w.sum()

    w, sums = jax.lax.scan(step, jnp.zeros(3), jax.random.split(key, 12))
    return {"y": w * sums.mean(), "loss": rate, "curves": {"loss": sums}}


def guarded_loop(key, rate: float, shift: int):
    x = jax.random.normal(key) + rate * shift

    def halved():
        return jax.lax.while_loop(lambda y: y > 0.01, lambda y: y / 2, x)

    return {"y": jax.lax.cond(x > 0.5, halved, lambda: x)}


def convolved(key, rate: float, shift: int):
    images = jax.random.normal(key, (2, 2, 8, 8))
    slope = jax.grad(lambda kernel: jnp.sin(jax.lax.conv(images, kernel, (1, 1), "SAME")).mean())
    return {"y": slope(jnp.full((4, 2, 3, 3), rate * shift))}


def multiplied(key, rate: float, shift: int):
    x = jax.random.normal(key, (48, 32))
    return {"y": jax.grad(lambda w: jnp.tanh(x @ w / 32).mean())(jnp.full((32, 40), rate * shift))}


# For each pass, a run that it changes, and in which layout.
ROWS = {
    "refs": (with_a_reference, "2x1"),
    "rolling": (python_loop, "2x1"),
    "merging": (scanned, "2x1"),
    "cutting": (scanned, "2x1"),
    "lanes": (guarded_loop, "2x1"),
    "convolutions": (convolved, "2x1"),
    "products": (multiplied, "1x1"),
}


@functools.cache
def plain_loop(run):
    points = itertools.product(*GRID.values(), range(SEEDS))
    return np.array([run(jax.random.key(seed), rate, shift)["y"] for rate, shift, seed in points])


def assert_as_a_plain_loop(run, **options):
    results = jaxsweep.sweep(run, GRID, SEEDS, **options)
    found = results.table["y"] if "y" in results.table else list(results.each("y"))
    np.testing.assert_allclose(found, plain_loop(run), rtol=2e-4, atol=2e-6)
    return results


@pytest.fixture(autouse=True)
def any_loop_is_long(monkeypatch):
    monkeypatch.setattr("jaxsweep.api.planning.PAUSED_SECONDS", 0)


@pytest.mark.parametrize("name", passes.NAMES)
def test_a_pass_changes_the_program_and_no_result(name, monkeypatch):
    run, layout = ROWS[name]
    programs, traced = {}, executables.traced

    def noted(*arguments):
        found = traced(*arguments)
        programs.setdefault(without, []).append(str(found.jaxpr))
        return found

    monkeypatch.setattr(executables, "traced", noted)
    monkeypatch.setenv("JAXSWEEP_LAYOUT", layout)
    for without in ("", name):
        monkeypatch.setenv("JAXSWEEP_WITHOUT", without)
        assert_as_a_plain_loop(run, devices=1)
    assert programs[""] != programs.get(name)


@pytest.mark.parametrize("layout", ["1x1", "3x1", "1x4", "2x3", "3x1 in turn"])
@pytest.mark.parametrize("run", [scanned, guarded_loop, convolved])
def test_a_layout_changes_no_result(run, layout, monkeypatch):
    monkeypatch.setenv("JAXSWEEP_LAYOUT", layout)
    results = assert_as_a_plain_loop(run, devices=1 + (run is scanned), chunk_size=12)
    assert set(results.provenance["layout"]) == {layout}


def test_a_switch_that_is_misspelled_is_named(monkeypatch):
    monkeypatch.setenv("JAXSWEEP_WITHOUT", "roling")
    with pytest.raises(jaxsweep.ConfigError, match="rolling"):
        jaxsweep.sweep(scanned, GRID)
