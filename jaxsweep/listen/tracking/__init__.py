"""Streaming a sweep to experiment trackers, with one tracker run for each configuration and seed."""
