"""Queries for the definitions from which judge versions are restored."""

from typing import Any

from msgspec import Struct

from reviewer.store.database import Database, from_json, to_json


class JudgeDefinition(Struct, frozen=True):
    """A `[judges.NAME]` table, and the text of its source files by path within the project."""

    table: dict[str, Any]
    files: dict[str, str]
    has_endpoint: bool = False  # `table` omits `base_url` and `api_key_env`, which the database never holds


def add_judge_definition(
    db: Database, version_id: int, definition: JudgeDefinition, *, is_backfilled: bool = False
) -> None:
    """Store `definition` for `version_id`, unless that version has one."""
    db.execute_many(
        "INSERT OR IGNORE INTO judge_definitions VALUES (?, ?, ?)",
        [(version_id, to_json(definition), is_backfilled)],
    )


def read_judge_definitions(db: Database, *, include_backfilled: bool = True) -> dict[int, JudgeDefinition]:
    """Return the definitions by version id."""
    rows = db.fetch_rows(
        "SELECT version, definition FROM judge_definitions WHERE ? OR NOT is_backfilled",
        (include_backfilled,),
    )
    return {version_id: from_json(definition, JudgeDefinition) for version_id, definition in rows}
