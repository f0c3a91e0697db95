"""The trace transformations that probes apply."""
