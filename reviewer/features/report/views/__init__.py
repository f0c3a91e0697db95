"""Convert a report to document blocks."""
