"""Parsers for input files."""
