"""Labelling sessions, queues, assignments and packs."""
