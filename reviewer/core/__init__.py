"""Domain types and utilities that every layer may import."""
