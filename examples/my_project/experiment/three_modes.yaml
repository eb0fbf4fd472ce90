title: MLP encoders on a two-dimensional system with one environment mode
task:
  _target_: jaxsweep.studies.linear_gaussian.LinearGaussian  # LinearTheory and HighDimensional take it too.
  system:
    _target_: jaxsweep.studies.linear_theory.Matrices
    A: [[0.3, 0.2, -0.5], [-0.2, 0.3, 0.1], [0, 0, 0.95]]
    Q: [[0.02, 0, 0], [0, 0.02, 0], [0, 0, 0.1]]
    split: 2
seeds: 3
grid:
  objective: [paper, unit_variance]
  train: {trajectories: 128}
