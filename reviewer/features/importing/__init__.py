"""Import traces, labels and verdicts into a project."""
