# @package _global_
# For linear_gaussian: all 2450 configurations that the paper's axes span.
system:
  c: [-0.95, -0.8, -0.5, -0.3, -0.1, 0.1, 0.3, 0.5, 0.8, 0.95]
  q_s: [0.005, 0.02, 0.05, 0.1, 0.2]
