"""Benchmark suites, tuning, comparison of runs, gates and conformance checks."""
