"""Render document blocks to the terminal, HTML and Markdown."""
