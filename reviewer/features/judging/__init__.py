"""Run a judge over a project's traces and store its verdicts."""
