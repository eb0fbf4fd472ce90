title: "Controlled World Models: action coverage and planning"
task: jaxsweep.studies.world_models.Identifiability
study: jaxsweep.studies.world_models.coverage.STUDY
seeds: 5
grid:
  system:
    sigma: [0, 0.2, 0.4, 0.6, 0.8, 1]
    map: [spiral, parabolic, sinusoidal, wave]
scales:
  laptop:
    reduced: 2 seeds, not 5; width 48, not 512; 4000 steps on batches of 256, not 5000 on 1024.
    seeds: 2
    grid:
      model: {width: 48}
      train: {steps: 4000, batch: 256}
  smoke:
    reduced: 2 values of σ, 2 seeds, tiny networks and 30 steps.
    seeds: 2
    grid:
      system: {sigma: [0, 1]}
      model: {width: 8, depth: 3}
      train: {steps: 30, batch: 32}
      transitions: {train: 500, test: 200, alignment: 100}
