"""Queries that compare exported files with the project's history, and restore what redaction changed."""

from collections.abc import Iterable

from reviewer.store.database import Database, SqlRow


def read_label_event_values(db: Database) -> list[SqlRow]:
    """Return the distinct (trace id, rater, criterion, value, skipped, comment, tags) of all label events."""
    return db.fetch_rows(
        "SELECT DISTINCT traces.id, rater, criterion, value, skipped, comment, tags"
        " FROM label_events JOIN traces ON key = trace"
    )


def read_verdict_event_values(db: Database) -> list[SqlRow]:
    """Return the distinct (trace id, judge, criterion, value) of the verdicts of all judge versions."""
    return db.fetch_rows(
        "SELECT DISTINCT traces.id, judge, criterion, value FROM verdict_events"
        " JOIN judge_versions ON judge_versions.id = version JOIN traces ON key = trace WHERE value NOT NULL"
    )


def read_trace_statistics(db: Database) -> dict[int, tuple[str, int]]:
    """Return the stored (group hash, answer length) by trace key."""
    rows = db.fetch_rows("SELECT key, group_hash, length FROM traces")
    return {key: (group_hash, length) for key, group_hash, length in rows}


def set_trace_statistics(db: Database, rows: Iterable[tuple[str, int, str]]) -> None:
    """Store (group hash, answer length, trace id) rows, which differ from those of the redacted text."""
    db.execute_many("UPDATE trace_rows SET group_hash = ?, length = ? WHERE id = ?", rows)


def set_total_cost(db: Database, version_id: int, cost: float) -> None:
    """Store `cost` as the total of the version's verdicts. A gold set has no cost per verdict."""
    condition = "version = ?1 AND probe = '' AND run = ''"
    db.execute_many(
        "UPDATE verdict_events SET cost ="
        f" iif(id = (SELECT max(id) FROM verdict_events WHERE {condition}), ?2, 0)"
        f" WHERE {condition}",
        [(version_id, cost)],
    )
