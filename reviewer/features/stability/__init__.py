"""Bias probes and drift detection."""
