"""`compare` and the aggregates across strata, in simulation and against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxsweep.report import comparison, importance, repeats, statistics
from jaxsweep.report.intervals import TAIL

STUDIES = 1500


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
        ends.append(comparison.difference(*scores, maximize=False, tail=TAIL)[1:])
    low, high = np.transpose(ends)
    assert np.mean((low > 0) | (high < 0)) <= 0.07
    gap = 3 * np.sqrt(2 / seeds)  # Adding it to one method's errors moves the interval by as much.
    found = np.mean(low + gap > 0), np.mean(high - gap < 0)
    # With three seeds, even a t-test of two fixed settings finds such a gap in under half of the studies.
    assert seeds == 3 or (np.mean(found) > 0.55 and min(found) > (0.5 if seeds > 5 else 0.45))


def runs(values, **axes):
    """A table from an array whose dimensions are the `axes`, and then the seeds."""
    index = pd.MultiIndex.from_product([*axes.values(), range(values.shape[-1])], names=[*axes, "seed"])
    return pd.DataFrame({"y": values.ravel(), "status": "ok"}, index).reset_index()


def test_without_settings_it_is_a_paired_t_test_that_holds_for_all_pairs():
    values = np.random.default_rng(0).normal(size=(3, 7)) + np.array([[0], [0.1], [4]])
    found = comparison.compare(runs(values, m=["a", "b", "c"]), "m", ["m"], [], "y", maximize=True)
    for row, (first, second) in zip(found.itertuples(), [(0, 1), (0, 2), (1, 2)], strict=True):
        expected = stats.ttest_rel(values[first], values[second]).confidence_interval(1 - 0.05 / 3)
        assert (row.low, row.high) == pytest.approx(expected)
    assert found["better"].fillna("").tolist() == ["", "c", "c"]


def test_each_method_is_tuned_and_a_setting_that_lost_a_run_is_never_chosen():
    values = np.array([[5.0, 1, -9], [3, 7, 7]])[:, :, None] + np.random.default_rng(0).normal(0, 0.01, (2, 3, 40))
    table = runs(values, m=["a", "b"], lr=[1, 2, 3])
    table.loc[(table.m == "a") & (table.lr == 3) & (table.seed == 0), "status"] = "diverged"
    (row,) = comparison.compare(table, "m", ["m", "lr"], [], "y", maximize=False).itertuples()
    assert row.low < -2 < row.high < -1.98 and (row.better, row.seeds) == ("a", 40)


def test_aggregates_across_environments_agree_with_scipy():
    scores = np.random.default_rng(1).lognormal(size=(5, 10)) * np.arange(1, 6)[:, None]
    (row,) = statistics.summarize(runs(scores, env=list("abcde")), [], "y", over=["env"]).itertuples()

    def iqm(*strata, axis):
        return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)

    def median(*strata, axis):
        return np.median([stratum.mean(axis) for stratum in strata], 0)

    for name, aggregate in {"iqm": iqm, "median": median}.items():
        # SciPy resamples each of several samples by itself, which is the stratified bootstrap.
        low, high = stats.bootstrap(scores, aggregate, method="percentile", rng=0).confidence_interval
        assert getattr(row, name) == pytest.approx(aggregate(*scores, axis=-1))
        ends = getattr(row, f"{name}_low"), getattr(row, f"{name}_high")
        assert ends == pytest.approx((low, high), abs=0.05 * (high - low))
    assert row.mean == pytest.approx(scores.mean())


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
        (row,) = comparison.compare(apart, "m", ["m", "lr"], [], "y", maximize=False).itertuples()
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
