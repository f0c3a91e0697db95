"""Parsers for the export formats of third-party tools."""
