"""Queries for merging: the label events of a set of traces, and the detection of a project's database."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path

from reviewer.core.label import Label
from reviewer.store.database import Database, to_json
from reviewer.store.labels import select_labels
from reviewer.store.schema import APPLICATION_ID

_TRACES_PER_PAGE = 2000
_APPLICATION_ID_SLICE = slice(68, 72)  # of an SQLite file's header


def is_project_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return int.from_bytes(file.read(_APPLICATION_ID_SLICE.stop)[_APPLICATION_ID_SLICE]) == APPLICATION_ID


def read_label_events(db: Database, trace_keys: Iterable[int]) -> list[Label]:
    """Return the committed label events on `trace_keys`, superseded ones too."""
    from_clause = (
        "label_events WHERE trace IN (SELECT value FROM json_each(?))"
        " AND batch IS NOT (SELECT id FROM open_batch) ORDER BY id"
    )
    pages = batched(sorted(trace_keys), _TRACES_PER_PAGE, strict=False)
    return [event for page in pages for event in select_labels(db, from_clause, [to_json(page)])]
