title: "The Predictive-Causal Gap: many environment modes"
task: jaxsweep.studies.high_dimensional.HighDimensional
study: jaxsweep.studies.high_dimensional.findings.STUDY
grid:
  system:
    modes: [10, 50, 100]
    c: [-0.95, -0.5, -0.1, 0.1, 0.5, 0.95]
blocks:
  paper: {grid: {system: {q_s: [0.01, 0.05]}}}
  noisy_system: {grid: {system: {q_s: 0.2}}}
