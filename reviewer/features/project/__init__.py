"""Open a project and resolve its judge versions."""
