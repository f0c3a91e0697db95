"""The click commands, grouped by feature."""
