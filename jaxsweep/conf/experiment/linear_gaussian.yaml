title: "The Predictive-Causal Gap: MLP encoders"
task: jaxsweep.studies.linear_gaussian.LinearGaussian
study: jaxsweep.studies.linear_gaussian.findings.STUDY
grid:  # Inferred: the paper's own filter does not give its 539 configurations.
  system:
    a_s: [0.01, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9]
    a_e: [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98]
    c: [-0.95, -0.8, -0.5, -0.3, -0.1, 0.1, 0.3, 0.5, 0.8, 0.95, 0.98]
    q_s: 0.005
blocks:
  paper: {grid: {objective: paper}, seeds: 5}
  stop_gradient: {grid: {objective: stop_gradient}, seeds: 1}
  control: {grid: {objective: unit_variance}, seeds: 1}
scales:
  laptop:
    reduced: each run trains on 64 trajectories (128 in the control), not 5000.
    blocks:
      paper: {grid: {train: {trajectories: 64}}}
      stop_gradient: {grid: {train: {trajectories: 64}}}
      control: {grid: {train: {trajectories: 128}}}
  smoke:
    reduced: 8 systems, 2 seeds, 16 trajectories and 50 epochs.
    grid:
      system: {a_s: [0.05, 0.9], a_e: [0.3, 0.98], c: [-0.5, 0.5]}
      train: {trajectories: 16, epochs: 50}
    blocks:
      paper: {seeds: 2}
