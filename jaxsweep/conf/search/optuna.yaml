_target_: jaxsweep.Optuna
