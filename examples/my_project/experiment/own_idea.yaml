title: An encoder and an objective of your own, against the paper's objective
task: jaxsweep.studies.world_models.Identifiability
seeds: 3
goal: {r2: max}
grid:
  system: {map: wave}
  model: {encoder: ideas.Residual, width: 32, depth: 4}
  loss: {objective: [ideas.coding_rate, jaxsweep.studies.world_models.whitened]}
  train: {lr: 3.0e-3, steps: 1000, batch: 256}
  latent: 3
