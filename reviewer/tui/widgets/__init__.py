"""Widgets and text layout that several screens share."""
