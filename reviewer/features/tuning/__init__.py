"""Tune a judge on the dev split and evaluate it on the test split."""
