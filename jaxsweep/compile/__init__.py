"""From a group of runs to its program, its identity and its executables. It knows nothing of the store."""
