"""`compare` and the aggregates across strata, in simulation and against SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxsweep.report import comparison, importance, repeats, statistics
from jaxsweep.report.intervals import TAIL
from jaxsweep.values.objective import Objective

STUDIES = 1500


def compare(table, axis, choices, maximize, tuned_on="y"):
    scored, tuning = (Objective.raw({}, metric, maximize) for metric in ("y", tuned_on))
    return comparison.compare(table, axis, choices, [], scored, tuning)


def difference(*errors):
    return comparison.difference(*(comparison.Method(each, each) for each in errors), TAIL)


def bowl(count, depth):
    heights = depth * np.linspace(-1, 1, count) ** 2
    return heights - heights.min()


# The true errors of each method's settings, in standard deviations of a run. Each method's best is zero.
METHODS = {
    "one each": (np.zeros(1), np.zeros(1)),
    "forty alike": (np.zeros(40), np.zeros(1)),
    "forty times as many": (np.zeros(80), np.zeros(2)),
    "a bowl of forty": (bowl(40, 10), np.zeros(1)),
    "two bowls": (bowl(120, 5), bowl(3, 5)),
}


@pytest.mark.parametrize("seeds", [3, 5, 10, 20])
@pytest.mark.parametrize("methods", METHODS.values(), ids=METHODS)
def test_equal_methods_seldom_have_a_winner_and_a_true_gap_is_found(methods, seeds):
    random, ends = np.random.default_rng(seeds), []
    for _ in range(STUDIES):
        shared = 3 * random.normal(size=seeds)  # What a seed does to every configuration.
        scores = (errors[:, None] + shared + random.normal(size=(len(errors), seeds)) for errors in methods)
        ends.append(difference(*scores)[1:])
    low, high = np.transpose(ends)
    assert np.mean((low > 0) | (high < 0)) <= 0.07
    gap = 3 * np.sqrt(2 / seeds)  # Adding it to one method's errors moves the interval by as much.
    found = np.mean(low + gap > 0), np.mean(high - gap < 0)
    # With three seeds, even a t-test of two fixed settings finds such a gap in under half of the studies.
    assert seeds == 3 or (np.mean(found) > 0.55 and min(found) > (0.5 if seeds > 5 else 0.45))


NOISES = {
    "a coin": lambda random, shape: 1.0 * (random.random(shape) < 0.5),
    "a rare success": lambda random, shape: 1.0 * (random.random(shape) < 0.1),
    "a rare failure": lambda random, shape: 1.0 * (random.random(shape) < 0.9),
    "Cauchy": lambda random, shape: random.standard_cauchy(shape),
    "log-normal": lambda random, shape: random.lognormal(0, 1.5, shape),
    "log-normal gains": lambda random, shape: -random.lognormal(0, 1.5, shape),
}


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_equal_methods_seldom_have_a_winner_with_outcomes_of_0_and_1_or_heavy_tails(noise, seeds):
    random = np.random.default_rng(seeds)
    for counts in [(1, 1), (5, 5), (40, 1)]:
        _, low, high = np.transpose([difference(*(noise(random, (n, seeds)) for n in counts)) for _ in range(1000)])
        assert np.mean(low * high > 0) <= 0.07


def test_differences_that_never_vary_name_a_winner_only_if_they_are_many_successes():
    def better(values, seeds):
        return compare(runs(np.tile(np.c_[values], seeds), m=["a", "b"]), "m", ["m"], maximize=True)["better"][0]

    assert [better([0.3, 0.2], 20), better([1, 0], 5), better([1, 0], 6)] == [None, None, "a"]


def test_settings_are_chosen_by_one_metric_and_scored_by_another():
    noise = np.random.default_rng(0).normal(0, 0.001, (2, 2, 2, 6))
    table = runs(np.array([[0.5, 0.2], [0.35, 0.6]])[..., None] + noise[0], m=["a", "b"], lr=[1, 2])
    table["val"] = table["lr"] + noise[1].ravel()
    (on_test,), (on_val,) = (compare(table, "m", ["m", "lr"], False, each).itertuples() for each in ("y", "val"))
    assert (on_test.better, on_val.better, on_val.tuned_on) == ("a", "b", "val") and on_val.low < 0.15 < on_val.high


@pytest.mark.parametrize("seeds, better, left_out", [([5, 6, 7, 8], "b", 0), ([0, 1], "b", 0), ([5], None, 1)])
def test_a_best_setting_that_ran_on_other_seeds_is_compared_or_counted(seeds, better, left_out):
    values = np.array([[3.0, 4], [9, 1]])[..., None] + np.random.default_rng(0).normal(0, 0.01, (2, 2, 9))
    table = runs(values, m=["a", "b"], lr=[1, 2])
    table = table[np.where((table.m == "b") & (table.lr == 2), table.seed.isin(seeds), table.seed < 5)]
    (row,) = compare(table, "m", ["m", "lr"], maximize=False).itertuples()
    assert (row.better, row.left_out) == (better, left_out)


def runs(values, **axes):
    """A table from an array whose dimensions are the `axes`, and then the seeds."""
    index = pd.MultiIndex.from_product([*axes.values(), range(values.shape[-1])], names=[*axes, "seed"])
    return pd.DataFrame({"y": values.ravel(), "status": "ok"}, index).reset_index()


def test_without_settings_it_is_a_paired_t_test_that_holds_for_all_pairs():
    values = np.random.default_rng(0).normal(size=(3, 7)) + np.array([[0], [0.1], [4]])
    found = compare(runs(values, m=["a", "b", "c"]), "m", ["m"], maximize=True)
    for row, (first, second) in zip(found.itertuples(), [(0, 1), (0, 2), (1, 2)], strict=True):
        expected = stats.ttest_rel(values[first], values[second]).confidence_interval(1 - 0.05 / 3)
        assert (row.low, row.high) == pytest.approx(expected)
    assert found["better"].fillna("").tolist() == ["", "c", "c"]


def test_each_method_is_tuned_and_a_setting_that_lost_a_run_is_never_chosen():
    values = np.array([[5.0, 1, -9], [3, 7, 7]])[:, :, None] + np.random.default_rng(0).normal(0, 0.01, (2, 3, 40))
    table = runs(values, m=["a", "b"], lr=[1, 2, 3])
    table.loc[(table.m == "a") & (table.lr == 3) & (table.seed == 0), "status"] = "diverged"
    (row,) = compare(table, "m", ["m", "lr"], maximize=False).itertuples()
    assert row.low < -2 < row.high < -1.98 and (row.better, row.seeds) == ("a", 40)


def test_aggregates_across_environments_agree_with_scipy():
    scores = np.random.default_rng(1).lognormal(size=(5, 10)) * np.arange(1, 6)[:, None]
    (row,) = statistics.summarize(runs(scores, env=list("abcde")), [], "y", over=["env"]).itertuples()

    assert row.iqm == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))
    assert (row.median, row.mean) == pytest.approx((np.median(scores.mean(1)), scores.mean()))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("strata", [2, 3, 10])
def test_intervals_across_environments_cover(strata, seeds):
    random = np.random.default_rng(seeds)
    for spread, shared in itertools.product([0, 1, 10], [0, 1]):  # Of the environments, and of what a seed does to all.
        levels = spread * np.linspace(-1, 1, strata)
        scores = levels + random.normal(size=(4000, seeds, strata)) + shared * random.normal(size=(4000, seeds, 1))
        for aggregate in repeats.AGGREGATES.values():
            _, low, high = aggregate(scores)
            is_withheld = aggregate is repeats.interquartile_mean and seeds * strata < 10
            assert np.isnan([low, high]).all() if is_withheld else np.mean((low <= 0) & (high >= 0)) >= 0.93


def test_a_configuration_that_lacks_the_hard_fold_is_not_ranked():
    table = runs(np.array([[1.0, 9], [2, 8]])[:, :, None] + np.zeros(2), lr=[1, 2], fold=[0, 1])
    ranked = statistics.rank(table[(table.lr == 2) | (table.fold == 0)], ["lr"], "y", over=["fold"])
    assert ranked[["lr", "eligible"]].to_numpy().tolist() == [[2, True], [1, False]]


@pytest.mark.parametrize("seed", range(5))
def test_which_axes_matter(seed):
    """`lr` spans orders of magnitude, `small` gains a little, and `a` and `b` act only together."""
    lr, small, a, b, _, _ = np.meshgrid([1e9, 1, 0.1], [0, 0.03], [-1, 1], [-1, 1], range(3), range(5), indexing="ij")
    values = lr * (1 + small + 0.1 * a * b + 0.01 * np.random.default_rng(seed).normal(size=lr.shape))
    axes = {"lr": [1, 2, 3], "small": [0, 1], "a": [0, 1], "b": [0, 1], "idle": [0, 1, 2]}
    found = importance.effects(runs(values, **axes), list(axes), [], "y", maximize=False)
    assert next(iter(found)) == "lr" and [axis for axis in axes if found[axis].matters != "yes"] == ["idle"]
    assert found["idle"].matters == "no"


def test_an_axis_that_matters_only_at_the_best_setting_is_not_pooled():
    values = np.arange(1.0, 65).reshape(8, 8, 1, 1) + np.random.default_rng(0).normal(0, 0.002, (8, 8, 2, 5))
    values[0, 0, 1] -= 0.5
    axes = {"lr": range(8), "wd": range(8), "ema": [False, True]}
    assert importance.effects(runs(values, **axes), list(axes), [], "y", False)["ema"].matters == "yes"


def test_methods_with_seeds_or_settings_of_their_own_are_compared_and_matter():
    table = runs(
        np.array([2.0, 1])[:, None, None] + np.random.default_rng(0).normal(0, 0.01, (2, 3, 6)),
        m=["a", None],
        lr=[1, 2, 3],
    )
    for column in ("seed", "lr"):
        apart = table.assign(**{column: table[column] + 10 * table["m"].isna()})
        (row,) = compare(apart, "m", ["m", "lr"], maximize=False).itertuples()
        assert row.low < 1 < row.high and row.better == "None"
        assert importance.effects(apart, ["m", "lr"], [], "y", False)["m"].matters == "yes"


def test_a_random_axis_of_noise_does_not_matter_for_being_crossed_with_methods():
    found = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        table = runs(np.tile(random.normal(size=(1, 40, 1)), (5, 1, 2)), m=range(5), u=random.random(40))
        found.append(importance.effects(table.assign(v=np.sin(1e4 * table["u"])), ["m", "u", "v"], [], "y", False)["u"])
    assert sum(effect.matters == "yes" for effect in found) <= 1


def test_runs_that_blow_up_do_not_set_an_environments_range():
    table = runs(np.array([[1.0, 6, 1e6], [0.1, 0.3, 0.5]])[..., None], env=["a", "b"], lr=[1, 2, 3])
    np.testing.assert_allclose(repeats.normalized(table, ["env"], "y", "range", False), [1, 0, 0, 1, 0.5, 0])
