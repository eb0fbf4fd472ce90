task: benchmarks.small.regression
