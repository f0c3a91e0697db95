"""The CI check of a judge's trust status, probes and drift."""
