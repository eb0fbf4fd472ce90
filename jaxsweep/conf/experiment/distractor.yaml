title: "Both papers joined: when does exploration close the predictive-causal gap?"
task:
  _target_: jaxsweep.studies.world_models.Identifiability
  system: {_target_: jaxsweep.studies.distractor.Distractor}
  latent: 1
study: jaxsweep.studies.distractor.findings.STUDY
grid:
  latent: [1, 2]
  system:
    a_e: [0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98]
    sigma: [0, 0.7, 0.9, 1]
blocks:
  whitened: {grid: {loss: {inverse: 0}}, seeds: 5}
  remedy: {grid: {loss: {inverse: 1}}, seeds: 5}
scales:
  laptop:
    reduced: 2 seeds, not 5; 4 layers of width 32, not 8 of 512; 1500 steps on batches of 256, not 5000 on 1024.
    grid:
      model: {width: 32, depth: 4}
      train: {lr: 3.0e-3, steps: 1500, batch: 256}
      transitions: {train: 20000, test: 4000, alignment: 2000}
    blocks:
      whitened: {seeds: 2}
      remedy: {seeds: 2}
  smoke:
    reduced: 4 worlds, a code of one dimension, 2 seeds, tiny networks and 30 steps.
    grid:
      latent: 1
      system: {a_e: [0.6, 0.98], sigma: [0, 1]}
      model: {width: 8, depth: 2}
      train: {steps: 30, batch: 32}
      transitions: {train: 500, test: 200, alignment: 100}
    blocks:
      whitened: {seeds: 2}
      remedy: {seeds: 2}
