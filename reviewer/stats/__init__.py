"""Statistical estimators over arrays."""
