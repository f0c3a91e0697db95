"""Compute the agreement report and each judge's trust status."""
