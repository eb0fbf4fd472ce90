title: Ridge regression
task: ridge.ridge
seeds: 20
grid:
  penalty: [0.01, 0.1, 1, 10, 100]
  noise: [0.1, 0.5, 1]
