"""SQLite persistence. All SQL is in this package."""
