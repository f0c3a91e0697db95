"""Queries for stored model responses and for batch submissions."""

from collections.abc import Iterable, Sequence

from reviewer.core.verdict import BatchSubmission
from reviewer.store.database import Database, get_timestamp


def read_response(db: Database, call_id: str) -> str | None:
    response: str | None = db.fetch_value("SELECT reply FROM finished_calls WHERE id = ?", (call_id,))
    return response


def add_responses(db: Database, responses: Iterable[tuple[str, str]]) -> None:
    """Store (call id, response) pairs. A response replaces an earlier one to the same call."""
    db.execute_many("INSERT OR REPLACE INTO finished_calls VALUES (?, ?)", responses)


def delete_responses(db: Database, call_ids: Iterable[str]) -> None:
    db.execute_many("DELETE FROM finished_calls WHERE id = ?", ((call_id,) for call_id in call_ids))


def add_submission(db: Database, judge_name: str, call_ids: Sequence[str]) -> BatchSubmission:
    """Record a batch of `call_ids` before it is sent. Their earlier responses are superseded."""
    started_at = get_timestamp()
    with db.open_transaction():
        delete_responses(db, call_ids)
        submission_id = db.fetch_value(
            "INSERT INTO submissions (judge, size, started_at) VALUES (?, ?, ?) RETURNING id",
            (judge_name, len(call_ids), started_at),
        )
        db.execute_many(
            "INSERT INTO submitted_calls VALUES (?, ?)", ((call_id, submission_id) for call_id in call_ids)
        )
    return BatchSubmission(submission_id, len(call_ids), started_at, None)


def set_remote_id(db: Database, submission_id: int, remote_id: str) -> None:
    db.execute_many("UPDATE submissions SET remote_id = ? WHERE id = ?", [(remote_id, submission_id)])


def close_submission(db: Database, submission_id: int) -> None:
    """Mark a submission as collected, and delete the list of its calls."""
    with db.open_transaction():
        db.execute("DELETE FROM submitted_calls WHERE submission = ?", (submission_id,))
        db.execute("UPDATE submissions SET collected_at = ? WHERE id = ?", (get_timestamp(), submission_id))


def list_pending_submissions(db: Database, judge_name: str) -> list[BatchSubmission]:
    rows = db.fetch_rows(
        "SELECT id, size, started_at, remote_id FROM submissions"
        " WHERE judge = ? AND collected_at IS NULL ORDER BY id",
        (judge_name,),
    )
    return [BatchSubmission(*row) for row in rows]


def read_remote_ids(db: Database) -> set[str]:
    return {
        remote_id
        for (remote_id,) in db.fetch_rows("SELECT remote_id FROM submissions WHERE remote_id NOT NULL")
    }


def is_call_submitted(db: Database, call_id: str) -> bool:
    return bool(db.fetch_value("SELECT 1 FROM submitted_calls WHERE call = ?", (call_id,)))


def read_submitted_call_ids(db: Database, submission_id: int) -> set[str]:
    return {
        call_id
        for (call_id,) in db.fetch_rows(
            "SELECT call FROM submitted_calls WHERE submission = ?", (submission_id,)
        )
    }


def discard_pending_submissions(db: Database, judge_name: str) -> int:
    """Close the pending submissions of `judge_name`, and return their total number of calls."""
    pending = list_pending_submissions(db, judge_name)
    for submission in pending:
        close_submission(db, submission.id)
    return sum(submission.size for submission in pending)
