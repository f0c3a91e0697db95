"""Restore the state of a cascade that a verdicts file does not hold."""

from collections.abc import Iterable

from reviewer.config.judge_settings import ESCALATE_TO_RATERS
from reviewer.store.database import Database


def restore_cascade(db: Database, version_id: int, escalated_trace_keys: Iterable[int]) -> None:
    """Mark `version_id` as a cascade to raters, and its failed verdicts on those traces as escalated."""
    with db.open_transaction():
        db.execute_many(
            "UPDATE judge_versions SET settings = json_set(settings, '$.escalate_to', ?) WHERE id = ?",
            [(ESCALATE_TO_RATERS, version_id)],
        )
        db.execute_many(
            "UPDATE verdict_events SET escalated = 1"
            " WHERE version = ? AND probe = '' AND run = '' AND trace = ? AND value IS NULL",
            [(version_id, trace_key) for trace_key in escalated_trace_keys],
        )
