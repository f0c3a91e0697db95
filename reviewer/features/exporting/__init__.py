"""Export data files, gold sets and judges."""
