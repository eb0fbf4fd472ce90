"""Each claim about trained models reaches both verdicts, on tables that are made up for one and for the other."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsweep
from jaxsweep import claims
from jaxsweep.claims import Verdict
from jaxsweep.describe.grid import expand
from jaxsweep.studies.distractor import claims as distractor
from jaxsweep.studies.duffing_gru import claims as gru
from jaxsweep.studies.linear_gaussian import claims as mlp
from jaxsweep.studies.world_models import claims as world
from jaxsweep.values.blocks import within


def grid(name):
    experiment = jaxsweep.Experiment.named(name)
    return pd.DataFrame(expand(experiment.schema, experiment.blocks_at("paper")).columns())


def noise(runs):
    return np.random.default_rng(0).uniform(0.99, 1.01, len(runs))


def mlp_runs(holds):
    runs = grid("linear_gaussian")
    highest, lowest = (
        pd.MultiIndex.from_frame(runs[mlp.SYSTEM]).isin(list(rows)) for rows in (mlp.HIGHEST, mlp.LOWEST)
    )
    a_s, a_e = runs["system.a_s"], runs["system.a_e"]
    if holds:
        fidelity = np.select(
            [highest, lowest, (a_s == 0.9) & (a_e == 0.3), a_s >= 0.7, (a_s == 0.5) & (a_e < 0.9)],
            [0.785, 0.385, 0.75, 0.56, 0.52],
            0.45,
        )
    else:
        fidelity = np.where(a_s >= 0.7, 0.75, 0.95)
    return runs.assign(
        fidelity=fidelity * noise(runs), risk=0.007 if holds else 1.0, linear_risk=1, collapsed=0, variance_ratio=0.5
    )


def gru_runs(holds):
    runs = grid("duffing_gru")
    place, condition = runs.groupby("condition").cumcount(), runs["condition"]
    if not holds:
        return runs.assign(dominance_ratio=1.5, ood_inflation=1.3 * noise(runs), ood_inflation_s=1.0, ood_floor=1.0)
    is_dominant = place < condition.map({"unconstrained": 33, "grounded": 14, "boundary": 0})
    inflation = condition.map({"unconstrained": 1.82, "grounded": 1, "boundary": 1}) * noise(runs)
    ratio = np.select([runs.index == 0, is_dominant], [1.1, 1.02], 0.9)
    return runs.assign(dominance_ratio=ratio, ood_inflation=inflation, ood_inflation_s=inflation, ood_floor=1.0)


def world_runs(name, holds):
    runs = grid(name)
    q, sigma = runs["system.q"], runs["system.sigma"]
    falling = (0.03 - 0.04 * q) * (2 - 1.5 * sigma) if holds else np.where(q == 0.3, 2, 0.5)
    columns = dict.fromkeys(["e_rep", "e_tr", "e_beh", "e_cf", "e_a", "e_b", "plan_error"], falling * noise(runs))
    columns |= {"gamma_rep": 0.118 + 0.022 * sigma if name == "coverage" else q - 0.36}
    columns |= {"risk": noise(runs), "eta": 0.03, "state_only_average": 0.001, "state_only_cf": 0.6}
    columns |= {"theorem3_beh": sigma**2, "theorem3_cf": noise(runs), "delta_enc": 0.005}
    if not holds:
        columns |= {
            "gamma_rep": 0.5,
            "risk": 1.5,
            "eta": 0.001,
            "state_only_average": 1,
            "theorem3_beh": 10,
            "delta_enc": 0.4,
        }
    return runs.assign(**columns, least_risk=1, whitened_distance=0.01, delta_pred=0.003, e_rep_floor=0.003)


def distractor_runs(holds):
    runs = grid("distractor")
    is_favoured, has_remedy = distractor.margin(runs) > 0, runs["loss.inverse"] > 0
    is_kept = is_favoured | has_remedy if holds else ~is_favoured & ~has_remedy & (runs["seed"] > 0)
    return runs.assign(r2_system=np.where(is_kept, 0.9, 0.1))


STUDIES = {
    "distractor": (distractor.CLAIMS, distractor_runs),
    "linear_gaussian": (mlp.CLAIMS, mlp_runs),
    "duffing_gru": (gru.CLAIMS, gru_runs),
    "representation": (world.REPRESENTATION, lambda holds: world_runs("representation", holds)),
    "coverage": (world.COVERAGE, lambda holds: world_runs("coverage", holds)),
}


def judged(stated, runs):
    return [claim.judge(runs[within(runs, claim.blocks)] if claim.blocks else runs) for claim in stated]


@pytest.mark.parametrize("name", STUDIES)
def test_every_claim_can_hold_and_can_fail(name):
    stated, runs = STUDIES[name]
    holding = (Verdict.REPRODUCED, Verdict.IDENTITY, Verdict.OTHER_NUMBER)
    assert not [j.row() for j in judged(stated, runs(True)) if j.verdict not in holding]
    assert not [j.row() for j in judged(stated, runs(False)) if j.verdict != Verdict.NOT_REPRODUCED]


def test_a_number_that_is_far_from_the_papers_is_not_called_reproduced():
    def risk(runs):
        return judged(mlp.CLAIMS, runs)[2].row()

    runs = mlp_runs(True)
    assert (risk(runs)["verdict"], risk(runs)["number"]) == ("reproduced", "agrees")
    assert risk(runs.assign(collapsed=1))["verdict"] == "reproduced, but explained by a control"
    shrunk = risk(runs.assign(collapsed=1, risk=1e-4))
    assert (shrunk["verdict"], shrunk["number"]) == ("holds, with another number", "differs")
    assert shrunk["reason"].startswith("100% of these encoders are nearly a constant")


@pytest.mark.parametrize(
    "columns, cause",
    [
        ({}, "Training did not reach the optimum: Δ_enc + Δ_pred is 0.403."),
        ({"delta_enc": -0.2}, "The code is more predictable than the state: Δ_enc is -0.200."),
        ({"delta_enc": 0, "e_rep_floor": 0.45}, "Soft whitening alone leaves an E_rep of 0.450."),
        ({"delta_enc": 0}, ""),
    ],
)
def test_a_diagnosis_follows_the_runs(columns, cause):
    assert world.REPRESENTATION[1].judge(world_runs("representation", False).assign(**columns)).reason == cause


def test_a_users_claims_rest_on_their_own_sweep():
    def run(key, scale: float = 1.0):
        return {"value": scale * (1 + 0.01 * jax.random.normal(key))}

    def claim(**options):
        return jaxsweep.Claim(
            "",
            **{"measure": claims.over("seed", lambda runs: runs["value"].mean()), "accepted": claims.above(1.5)}
            | options,
        )

    blocks = [jaxsweep.Block({"scale": 1}, name="small"), jaxsweep.Block({"scale": 2}, name="large")]
    results = jaxsweep.sweep(run, blocks, seeds=5)
    stated = [claim(blocks=(name,)) for name in ("large", "small", "absent")] + [claim(needs=("other",))]
    verdicts = [j.verdict for j in jaxsweep.Study(claims=stated).findings(results).judgements]
    assert verdicts == [Verdict.REPRODUCED, Verdict.NOT_REPRODUCED, Verdict.NOT_TESTED, Verdict.NOT_TESTED]
    with pytest.raises(jaxsweep.ConfigError, match="gave a float"):
        results.report("out", jaxsweep.Study(claims=[claim(measure=lambda runs: 2.0)]))
