title: Seven objectives for a world model, on pictures of a pendulum's state
task:
  _target_: jaxsweep.studies.world_models.Identifiability
  system: {_target_: jaxsweep.studies.world_models.Nonlinear}
seeds: 4
goal: {r2: max, rollout_error: min}
grid:
  system: {map: jaxsweep.studies.world_models.pixels}
  model: {encoder: jaxsweep.studies.world_models.ConvNet, width: 32, depth: 3}
  train: {lr: 3.0e-3, steps: 600, batch: 128}
  transitions: {train: 10000, test: 2000, alignment: 2000}
  latent: 4
blocks:
  whitening: {}
  gaussian: {grid: {loss: {white: 0, gauss: 0.05, slices: 16}}}
  vicreg: {grid: {loss: {objective: jaxsweep.studies.world_models.vicreg}}}
  infonce: {grid: {loss: {objective: jaxsweep.studies.world_models.infonce}}}
  moving_average: {grid: {loss: {objective: jaxsweep.studies.world_models.unregularised, ema: 0.99}}}
  three_steps: {grid: {loss: {horizon: 3}}}
  action: {grid: {loss: {inverse: 1}}}
