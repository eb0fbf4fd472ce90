import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsweep.report.claims import Claim, Verdict
from jaxsweep.report.statistics import Estimate, estimate, proportion, rank


def test_wilson_intervals_match_the_papers_counts():
    assert proportion([True] * 28 + [False] * 23)[1:] == pytest.approx([0.4138470855036881, 0.6773248145062598])


def test_an_interval_covers_the_true_mean_about_as_often_as_it_says():
    intervals = [estimate(sample) for sample in np.random.default_rng(0).normal(size=(200, 40))]
    assert 0.89 <= np.mean([low < 0 < high for _, low, high in intervals]) <= 0.99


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
        (Estimate(0.5, 0.2, 0.8), {"control": lambda runs: True}, Verdict.EXPLAINED),
        (Estimate(1.5, 1.2, 1.8), {"control": lambda runs: True}, Verdict.NOT_REPRODUCED),
        (Estimate(0.9, 0.7, 1.1), {}, Verdict.INCONCLUSIVE),
        (Estimate(0.9, 0.7, 1.1), {"paper_interval": True}, Verdict.REPRODUCED),
        (Estimate(0.5), {}, Verdict.INCONCLUSIVE),
    ],
)
def test_the_rule_for_verdicts(ours, options, verdict):
    claim = Claim("", "", (), lambda runs: ours, (0, 1), **options)
    assert claim.judge(pd.DataFrame({"seed": [0]})).verdict == verdict
    assert claim.judge(None).verdict == Verdict.NOT_TESTED
