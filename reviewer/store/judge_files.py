"""Queries for the project files that Python judges opened."""

from collections.abc import Iterable

from msgspec.structs import astuple

from reviewer.core.verdict import JudgeFileRecord
from reviewer.store.database import Database, read_property, write_property

_UNTRACKED_VERSIONS_PROPERTY = "untracked_judge_versions"


def read_judge_files(db: Database) -> tuple[JudgeFileRecord, ...]:
    rows = db.fetch_rows("SELECT source, revision, path, hash FROM judge_files ORDER BY 1, 2, 3")
    return tuple(JudgeFileRecord(*row) for row in rows)


def add_judge_files(db: Database, records: Iterable[JudgeFileRecord]) -> None:
    """Store `records`. A stored hash is kept, unless the file turns out to be written by the judge."""
    db.execute_many(
        "INSERT INTO judge_files VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET hash = NULL WHERE excluded.hash IS NULL",
        [astuple(record) for record in records],
    )


def read_untracked_version_ids(db: Database) -> set[int]:
    """Return the ids of the Python judge versions from format 1 whose files are not recorded yet."""
    return set(read_property(db, _UNTRACKED_VERSIONS_PROPERTY) or ())


def backfill_judge_files(db: Database, version_ids: set[int], records: Iterable[JudgeFileRecord]) -> None:
    """Store `records`, and remove `version_ids` from the untracked versions."""
    with db.open_transaction():
        add_judge_files(db, records)
        write_property(db, _UNTRACKED_VERSIONS_PROPERTY, sorted(read_untracked_version_ids(db) - version_ids))
