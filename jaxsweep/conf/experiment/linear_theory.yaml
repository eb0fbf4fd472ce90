title: "The Predictive-Causal Gap: linear theory"
task: jaxsweep.studies.linear_theory.LinearTheory
study: jaxsweep.studies.linear_theory.findings.STUDY
blocks:  # A field that a block leaves out is at the point of Lemma S1.
  diagonal:
    grid:
      system: {a_s: &a_s [0.05, 0.1, 0.5, 0.9], a_e: &a_e [0.3, 0.7, 0.8, 0.95, 0.98], c: 0, q_s: [0.02, 0.05]}
  coupled:
    grid:
      system: &coupled {a_s: *a_s, a_e: *a_e, c: [-0.95, -0.5, -0.1, 0.1, 0.5, 0.95]}
  noisy_system:
    grid:
      system: {a_s: *a_s, a_e: *a_e, c: 0, q_s: 0.2}
  lemma: {}
  lemma_bottleneck:
    grid: {beta: [1.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 0.1, 1]}
  bottleneck:  # The paper's seven values of β would step over the jumps.
    grid: {system: *coupled, beta: {logspace: [-4, 0, 41]}}
  path:
    grid:
      system: {c: {linspace: [-1, 1, 401]}}
  sample:
    samples: 2000
    grid:
      system:
        a_s: {uniform: [-0.99, 0.99]}
        a_e: {uniform: [-0.99, 0.99]}
        c: {uniform: [-1, 1]}
        q_s: {uniform: [0.005, 0.2]}
