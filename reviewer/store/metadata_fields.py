"""Search the metadata of all traces by field name."""

from collections.abc import Iterator, Sequence

from reviewer.store.database import Database

_TRACES_PER_PAGE = 5000


def iter_text_fields(db: Database, name_parts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield (name, value) of the text fields, at any depth, whose name contains one of `name_parts`."""
    name_condition = " OR ".join(["field.key LIKE ?"] * len(name_parts))
    query = (
        "SELECT DISTINCT field.key, field.atom FROM trace_rows, json_tree(trace_rows.metadata) AS field"
        f" WHERE trace_rows.key BETWEEN ? AND ? AND field.type = 'text' AND ({name_condition})"
    )
    patterns = [f"%{part}%" for part in name_parts]
    last_key = db.fetch_value("SELECT coalesce(max(key), 0) FROM trace_rows")
    for first_key in range(1, last_key + 1, _TRACES_PER_PAGE):
        yield from db.fetch_rows(query, (first_key, first_key + _TRACES_PER_PAGE - 1, *patterns))
