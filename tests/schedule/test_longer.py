"""A stored run goes on from its last state."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import pandas as pd
from helpers import Descent

import jaxsweep


@dataclasses.dataclass(frozen=True)
class Watched(Descent):
    noise: float = 0.3
    keep_best, optional = "loss", ("rare",)

    def step(self, key, w, data):
        w, metrics = super().step(key, w, data)
        return w, metrics | {"rare": jnp.where(w[0] > 0.9, w[0], jnp.nan)}


def sweep(task, steps, **options):
    return jaxsweep.sweep(task, {"steps": steps}, 2, devices=1, chunk_size=2, **options)


def states():
    return list(Path("store").glob("states/*/*.parquet"))


def test_a_longer_run_goes_on_and_equals_a_fresh_one(segments):
    sweep(Watched, 150, store="store")
    longer = sweep(Watched, 450, store="store")
    assert segments.steps() == 2 * 450 and len(states()) == 1
    fresh = sweep(Watched, 450)
    pd.testing.assert_frame_equal(longer.table, fresh.table, rtol=1e-4)
    pd.testing.assert_frame_equal(longer.curves(), fresh.curves(), rtol=1e-3)
    assert jaxsweep.load("store").table["steps"].tolist() == [150, 150, 450, 450]
    jaxsweep.remove("store", "Watched")
    assert not states()


def test_lengths_in_one_grid_share_a_trajectory(segments):
    assert sweep(Descent, [40, 10, 20]).counts() == {"ok": 6} and segments.steps() == 2 * 40


def test_a_shorter_run_starts_anew_and_leaves_the_longer_ones_state(segments):
    for steps in (20, 10, 25):
        sweep(Descent, steps, store="store")
    assert segments.steps() == 2 * (20 + 10 + 5)


def test_a_run_that_reads_its_length_is_another_run(segments):
    class Scheduled(Descent):
        def step(self, key, w, data):
            return w + 1 / self.steps, {}

    for steps in (4, 8):
        assert sweep(Scheduled, steps, store="store").arrays()["params"]["w"][0] == 1
    assert segments.steps() == 2 * (4 + 8)


def test_a_state_that_is_large_for_its_work_is_not_kept():
    class Large(Descent):
        def data(self, key, shared):
            return None

        def step(self, key, w, data):
            return w + 1, {}

        def evaluate(self, key, w, data):
            return {"y": w[0]}

    sweep(Large(size=2_000_000), 2, store="store")
    assert not states()
