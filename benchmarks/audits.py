"""An audit's verdict against what a model trained on the log gets wrong in the simulator."""

import numpy as np

from benchmarks.process import call

STEPS, SEED = 10_000, 1  # The audit's limits were chosen on logs of seed 0.


def _errors(log):
    """Of a scikit-learn network on held-out states, for the logged actions and for uniformly random ones.

    Both are shares of the variance of the states' changes under the random actions.
    """
    from sklearn.neural_network import MLPRegressor
    from sklearn.preprocessing import StandardScaler

    x, is_held_out = log["observations"], np.arange(STEPS) // 200 % 5 == 4
    inputs = [np.c_[x, log[name]] for name in ("actions", "other_actions")]
    changes = [log[name] - x for name in ("next_observations", "other_outcomes")]
    inputs, changes = (list(map(StandardScaler().fit(pair[1]).transform, pair)) for pair in (inputs, changes))
    model = MLPRegressor(hidden_layer_sizes=(64, 64), learning_rate_init=3e-3, tol=1e-6, max_iter=150, random_state=0)
    model.fit(inputs[0][~is_held_out], changes[0][~is_held_out])
    logged, counterfactual = (
        np.mean((model.predict(seen) - wanted)[is_held_out] ** 2) for seen, wanted in zip(inputs, changes, strict=True)
    )
    return {"logged": float(logged), "counterfactual": float(counterfactual)}


def verdicts():
    from benchmarks.gymnasium_logs import CONTROLLERS, POLICIES, collect
    from jaxsweep.studies.logged_data import audit

    rows = []
    for task in CONTROLLERS:
        for policy in POLICIES:
            log = collect(task, policy, STEPS, SEED)
            found = audit(log)
            answers = {name: getattr(found, name) for name in ("coverage", "free_share", "hidden_state")}
            rows.append({"task": task, "policy": policy} | answers | _errors(log))
    return {"logs": rows}


def measure():
    return call("audits.verdicts")["logs"]
