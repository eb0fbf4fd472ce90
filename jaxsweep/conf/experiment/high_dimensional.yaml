title: "The Predictive-Causal Gap: many environment modes"
task: jaxsweep.studies.high_dimensional.HighDimensional
study: jaxsweep.studies.high_dimensional.findings.STUDY
blocks:
  paper:
    grid:
      system: {modes: &modes [10, 50, 100], c: &c [-0.95, -0.5, -0.1, 0.1, 0.5, 0.95], q_s: [0.01, 0.05]}
  noisy_system:
    grid:
      system: {modes: *modes, c: *c, q_s: 0.2}
  fitted:  # A diagnosis, fitted to Table 3: q_s, and a coupling of 0.212 for each mode, so that c = 0.212 √N.
    grid:
      zip: {system.modes: *modes, system.c: [0.6704, 1.4991, 2.12]}
      system: {q_s: 0.533}
