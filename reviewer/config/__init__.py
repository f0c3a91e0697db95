"""The schema, parser and editor of rubric.toml."""
