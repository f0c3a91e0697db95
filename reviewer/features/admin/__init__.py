"""Project initialization, status, diagnostics and the demo."""
