"""Computing runs, a chunk at a time, on one host or several. It reports in events, and touches no file."""
