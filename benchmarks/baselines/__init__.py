"""Standalone scripts that the speed benchmarks run as baselines."""
