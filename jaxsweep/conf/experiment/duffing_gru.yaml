title: "The Predictive-Causal Gap: a GRU on a Duffing oscillator"
task: jaxsweep.studies.duffing_gru.DuffingGRU
study: jaxsweep.studies.duffing_gru.findings.STUDY
seeds: 3
grid:
  system:
    alpha_e: [0.01, 0.03, 0.1, 0.3]
    gamma: [0.1, 0.5, 1, 2, 5]
blocks:
  paper: {grid: {condition: [unconstrained, grounded]}}
  boundary: {grid: {condition: boundary}, seeds: 1}  # The paper's remedy, which it does not run.
scales:
  smoke:
    reduced: 4 systems, 2 seeds, 8 hidden units and 2 epochs.
    seeds: 2
    grid:
      system: {alpha_e: [0.01, 0.3], gamma: [0.1, 2]}
      model: {width: 8}
      train: {epochs: 2, test_trajectories: 20}
