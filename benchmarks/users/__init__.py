"""Sweeps as users bring them. Each module is one; `benchmarks.user_sweeps` says what it must have."""
