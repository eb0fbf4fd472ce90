title: "Controlled World Models: the representation margin"
task: jaxsweep.studies.world_models.Identifiability
study: jaxsweep.studies.world_models.representation.STUDY
seeds: 5
grid:
  system:
    q: [0.1, 0.2, 0.3, 0.36, 0.4, 0.5, 0.6]
    map: [spiral, parabolic, sinusoidal, wave]
scales:
  laptop:
    reduced: 2 seeds, not 5; width 48, not 512; 4000 steps on batches of 256, not 5000 on 1024.
    seeds: 2
    grid:
      model: {width: 48}
      train: {steps: 4000, batch: 256}
  smoke:
    reduced: 2 values of q, 2 seeds, tiny networks and 30 steps.
    seeds: 2
    grid:
      system: {q: [0.1, 0.5]}
      model: {width: 8, depth: 3}
      train: {steps: 30, batch: 32}
      transitions: {train: 500, test: 200, alignment: 100}
