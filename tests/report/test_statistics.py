import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxsweep.report import intervals
from jaxsweep.report.claims import Claim, Verdict
from jaxsweep.report.intervals import Estimate, estimate, proportion
from jaxsweep.report.statistics import STATISTICS, rank


def coverage(ends, truth):
    _, low, high = ends
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 6, 8, 10, 12, 40])
@pytest.mark.parametrize("name", STATISTICS)
def test_an_interval_covers_the_truth_or_is_withheld(name, seeds):
    ends = STATISTICS[name](np.random.default_rng(seeds).normal(size=(20_000, seeds)))
    if name == "median" and seeds < 6:
        assert np.isnan(ends[1:]).all()
    else:
        assert 0.935 <= coverage(ends, 0) <= 0.995


@pytest.mark.parametrize("trials", [4, 51, 60])
def test_a_proportions_interval_covers_every_true_share(trials):
    ends = np.array([proportion(np.arange(trials) < count)[1:] for count in range(trials + 1)])
    for share in np.linspace(0.001, 0.999, 500):
        inside = (ends[:, 0] <= share) & (share <= ends[:, 1])
        assert stats.binom.pmf(np.flatnonzero(inside), trials, share).sum() >= 0.95


@pytest.mark.parametrize("units", [3, 8])
def test_a_ratios_interval_covers_the_truth(units):
    shared, own = np.random.default_rng(0).normal(size=(2, 2000, units))
    found = [intervals.ratio(30 + 4 * a + 3 * b, 10 + a) for a, b in zip(shared, own, strict=True)]
    assert 0.935 <= coverage(np.array(found).T, 3) <= 0.97


@pytest.mark.parametrize("statistic", [intervals.mean, intervals.median])
def test_the_largest_of_equal_estimates_is_covered(statistic):
    studies = np.random.default_rng(0).normal(size=(500, 6, 1, 8))
    assert coverage(np.array([intervals.largest(each, statistic) for each in studies]).T, 0) >= 0.935


def test_a_claim_whose_run_diverged_is_inconclusive():
    claim = Claim("", measure=lambda runs: Estimate.exact(0.5), accepted=(0, 1))
    assert claim.judge(pd.DataFrame({"status": ["ok", "diverged"]})).verdict == Verdict.INCONCLUSIVE


def test_one_seed_has_no_interval():
    assert estimate([2.0]).text() == "2"


@given(st.floats(0, 1e6), st.integers(2, 10))
def test_one_lucky_seed_never_improves_a_score(luck, seeds):
    table = pd.DataFrame({"seed": range(seeds), "status": "ok", "loss": [1 - luck] + [1.0] * (seeds - 1)})
    assert rank(table, [], "loss")["score"].iloc[0] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    "ours, options, verdict",
    [
        (Estimate(0.5, 0.2, 0.8), {}, Verdict.REPRODUCED),
        (Estimate(0.5, 0.2, 0.8), {"control": lambda runs: "Another cause."}, Verdict.EXPLAINED),
        (Estimate(1.5, 1.2, 1.8), {"control": lambda runs: "Another cause."}, Verdict.NOT_REPRODUCED),
        (Estimate(0.9, 0.7, 1.1), {}, Verdict.INCONCLUSIVE),
        (Estimate(0.9, 0.7, 1.1), {"paper_interval": True}, Verdict.REPRODUCED),
        (Estimate(0.5), {}, Verdict.INCONCLUSIVE),
    ],
)
def test_the_rule_for_verdicts(ours, options, verdict):
    claim = Claim("", measure=lambda runs: ours, accepted=(0, 1), **options)
    assert claim.judge(pd.DataFrame({"seed": [0]})).verdict == verdict
    assert claim.judge(None).verdict == Verdict.NOT_TESTED
