"""Run an agent on tasks, score it and compare systems."""
