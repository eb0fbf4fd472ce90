"""The tuner against made-up hardware. No device is used."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsweep.compile.jaxprs import Cost
from jaxsweep.compile.sharing import Divergence
from jaxsweep.platforms import CPU, GPU
from jaxsweep.schedule import tuner
from jaxsweep.schedule.tuner import OutOfMemory, Problem, Timed

COST = Cost(operations=100, largest=2**15, total=2**21, multiplications=0)
TASK = Problem(runs=10_000, steps=1000, cost=COST, platform=CPU, devices=2, budget=10**9, whole_work=10**7)


def settled(problem, seconds, fits=tuner.MAX_LANES, compile_seconds=1.0):
    """Plays the scheduler's part. Returns the last tuner, and the lanes that were used on the way."""
    state, used = tuner.init(problem), []
    while state.lanes and (state.measuring or state.lanes > fits):
        used.append(state.lanes)
        timed = Timed(seconds(state.lanes), 1000 * state.lanes, compile_seconds, problem.runs)
        state = tuner.update(state, timed if state.lanes <= fits else OutOfMemory())
        assert len(used) < 50
    return state, used


@pytest.mark.parametrize("best", [1, 4, 64, 250])
def test_it_climbs_to_the_fastest_lanes(best):
    state, _ = settled(TASK, lambda lanes: max(lanes / best, best / lanes))
    assert state.lanes == best and state.found_fastest


def test_it_tries_nothing_that_cannot_repay_its_compilation():
    assert settled(dataclasses.replace(TASK, steps=1), lambda lanes: 1 / lanes)[1] == []
    assert settled(TASK, lambda lanes: 1 / lanes, compile_seconds=100)[1] == [16]


def test_a_wider_trial_that_runs_out_of_memory_goes_back_to_what_worked():
    state, used = settled(TASK, lambda lanes: 100 / lanes, fits=20)
    assert used == [16, 64] and state.lanes == 16 and not state.measuring


@pytest.mark.parametrize("platform, devices", [(CPU, 1), (GPU, 2)])
def test_only_devices_that_share_their_memory_are_given_up(platform, devices):
    state, _ = settled(dataclasses.replace(TASK, platform=platform), lambda lanes: 1, fits=0)
    assert (state.lanes, state.devices) == (0, devices)


def test_a_functions_chunk_is_sized_by_time():
    slow = dataclasses.replace(TASK, steps=0, cost=Cost(10**6, 2**10, 2**30, 0))
    assert 1 < tuner.init(slow).lanes < 16
    slower_than_guessed, _ = settled(slow, lambda lanes: 1.0)
    assert slower_than_guessed.lanes * slower_than_guessed.devices <= 3


def test_a_loop_of_unknown_length_starts_narrow_and_widens_if_it_is_short():
    problem = dataclasses.replace(TASK, runs=10**6, steps=0, cost=Cost(10, 64, 640, 0, open_ended=True))
    state, used = settled(problem, lambda lanes: 1e-4 / lanes + 1e-7)
    assert used[0] == 8 and state.lanes >= 500


def test_executables_at_hand_are_kept_unless_their_idle_lanes_cost_more_than_compiling():
    before = tuner.update(tuner.init(dataclasses.replace(TASK, resumed=16)), Timed(0.1, 0, 1.0, 0))
    assert [tuner.init(dataclasses.replace(TASK, runs=runs), before).lanes for runs in (28, 4)] == [16, 2]


@given(st.integers(1, 10**5), st.integers(1, 8), st.integers(1, 5000), st.sampled_from([CPU, GPU]), st.randoms())
def test_it_always_settles_on_lanes_that_fit(runs, devices, fits, platform, draw):
    problem = dataclasses.replace(TASK, runs=runs, devices=devices, platform=platform, steps=draw.choice([0, 1000]))
    state, _ = settled(problem, lambda lanes: 10 ** draw.uniform(-6, 1), fits)
    assert 1 <= state.lanes <= fits and (state.lanes - 1) * state.devices < runs


def test_a_chunk_that_turns_out_too_long_is_narrowed_at_any_time():
    problem = dataclasses.replace(TASK, steps=0, resumed=4096)
    assert tuner.update(tuner.init(problem), Timed(0.25, 0, 1.0, 5000)).lanes == 4


def test_a_function_that_calls_out_of_jax_starts_with_one_lane():
    assert tuner.init(dataclasses.replace(TASK, steps=0, cost=Cost(10, 4, 40, 0, calls_out=True))).lanes == 1


@pytest.mark.parametrize("work, effort", [(100, "least"), (1000, "low"), (10**5, "medium"), (10**7, "full")])
def test_the_compilers_effort_follows_the_work_ahead(work, effort):
    assert tuner.init(dataclasses.replace(TASK, whole_work=work)).settings.name == effort


def test_work_that_was_underestimated_is_compiled_again():
    state = tuner.init(dataclasses.replace(TASK, steps=0, whole_work=100))
    assert tuner.update(state, Timed(0.01, 0, 0.2, left=10_000)).settings.name == "full"


@pytest.mark.parametrize("divergence", [Divergence(steered=1.0), Divergence(guarded=0.95)])
def test_lanes_that_part_ways_run_in_turn(divergence):
    problem = dataclasses.replace(TASK, divergence=divergence)
    assert TASK.lanes_in_turn < tuner.init(problem).lanes <= problem.lanes_in_turn
