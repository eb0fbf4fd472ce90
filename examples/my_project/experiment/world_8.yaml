title: A world with 8 latent dimensions, 4 actions and 32 sensors
task:
  _target_: jaxsweep.studies.world_models.Identifiability
  system: {_target_: systems.eight_dimensions}
study: jaxsweep.studies.world_models.coverage.STUDY
seeds: 5
grid:
  system: {sigma: [0, 0.3, 1]}
scales:
  laptop:
    reduced: 2 seeds, and 3 layers of width 64 on batches of 256.
    seeds: 2
    grid:
      model: {width: 64, depth: 3}
      train: {batch: 256, steps: 3000, lr: 3.0e-3}
