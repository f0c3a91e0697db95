"""Gold labels, label provenance and the dev/test split."""
