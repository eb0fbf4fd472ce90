title: Identifiability of your logged transitions
task: jaxsweep.studies.logged_data.LoggedData
study: jaxsweep.studies.logged_data.findings.STUDY
data: jaxsweep.studies.logged_data.load
seeds: 5
scales:
  laptop:
    reduced: 4 seeds, not 5; width 64, not 512; 4000 steps on batches of 256, not 5000 on 1024.
    seeds: 4
    grid:
      model: {width: 64}
      train: {steps: 4000, batch: 256}
  smoke:
    reduced: 2 seeds, tiny networks and 30 steps.
    seeds: 2
    grid:
      model: {width: 8, depth: 3}
      train: {steps: 30, batch: 32}
