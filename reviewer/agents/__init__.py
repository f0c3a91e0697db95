"""Run the user's agent in child processes."""
