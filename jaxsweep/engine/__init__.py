"""From a grid to finished runs: fields, runs, groups, chunks and segments."""
