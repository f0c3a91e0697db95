"""Decode files into rows: streams, JSON, CSV and spreadsheets."""
