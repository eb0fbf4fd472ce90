task: benchmarks.small.trivial
