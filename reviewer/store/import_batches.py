"""Import batches, the queries that an import runs, and pending scores.

A batch is an atomic write that may span several transactions. Unlike other queries, the lookups here include
the rows of the open batch. A pending score is an imported score that has no criterion yet; its body is JSON
that only the importer reads.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgspec

from reviewer.core.errors import ReviewerError
from reviewer.core.text import escape_control_characters
from reviewer.store.database import Database, SqlRow, acquire_lock, get_timestamp, to_json

_DELETED_ROWS_PER_TRANSACTION = 2000
_DELETE_PAUSE_SECONDS = 0.01  # lets a blocked rater acquire the write lock
_BATCHED_TABLES = (
    "label_selections",
    "label_events",
    "verdict_events",
    "judge_versions",
    "kept_scores",
    "trace_aliases",
    "trace_rows",
)

_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"

_CONTENT_KEYS_PER_PAGE = 20_000
_PENDING_SCORES_PER_PAGE = 1000
_COMMITTED_CONDITION = "batch IS NOT (SELECT id FROM open_batch)"


@contextmanager
def open_import_batch(db: Database, source: str, *, single_transaction: bool = False) -> Iterator[int]:
    """Yield a new batch id. Rows stored under it become visible together, and only if the block succeeds.

    Pass `single_transaction` for a small batch, because each commit waits for the disk.
    """
    with acquire_lock(db, "import", timeout_seconds=db.busy_timeout_seconds), ExitStack() as stack:
        _discard_open_batch(db)
        if single_transaction:
            stack.enter_context(db.open_transaction())
        with db.open_transaction():
            batch_id = db.fetch_value(
                "INSERT INTO batches (source, started_at) VALUES (?, ?) RETURNING id",
                (escape_control_characters(source), get_timestamp()),
            )
        try:
            yield batch_id
            with db.open_transaction():
                db.execute("UPDATE batches SET finished_at = ? WHERE id = ?", (get_timestamp(), batch_id))
        except Exception:
            # The rows are already hidden. If deletion fails now, the next batch deletes them.
            with suppress(ReviewerError):
                _discard_open_batch(db)
            raise


def _discard_open_batch(db: Database) -> None:
    batch_id = db.fetch_value("SELECT id FROM open_batch")
    if batch_id is None:
        return
    # Nothing outside the batch can refer to its rows, and checking would scan every table for each trace.
    db.execute("PRAGMA foreign_keys = OFF")
    try:
        for table in _BATCHED_TABLES:
            _delete_batch_rows(db, table, batch_id)
    finally:
        db.execute("PRAGMA foreign_keys = ON")
    db.execute_many("DELETE FROM batches WHERE id = ?", [(batch_id,)])


def _delete_batch_rows(db: Database, table: str, batch_id: int) -> None:
    [(first_rowid, last_rowid)] = db.fetch_rows(
        f"SELECT min(rowid), max(rowid) FROM {table} WHERE batch = ?", (batch_id,)
    )
    for start in range(first_rowid or 1, (last_rowid or 0) + 1, _DELETED_ROWS_PER_TRANSACTION):
        rowid_range = (start, start + _DELETED_ROWS_PER_TRANSACTION - 1)
        with db.open_transaction():
            if table == "trace_rows":
                db.execute("DELETE FROM trace_bodies WHERE key BETWEEN ? AND ?", rowid_range)
            db.execute(
                f"DELETE FROM {table} WHERE rowid BETWEEN ? AND ? AND batch = ?", (*rowid_range, batch_id)
            )
        time.sleep(_DELETE_PAUSE_SECONDS)


class StoredTrace(msgspec.Struct, frozen=True, gc=False):
    """The key, shape and import batch of a trace that is already stored."""

    key: int
    is_pair: bool
    batch_id: int


def find_stored_traces(db: Database, trace_ids: Iterable[str]) -> dict[str, StoredTrace]:
    rows = db.fetch_rows(
        f"SELECT id, key, is_pair, batch FROM trace_rows WHERE id {_IN_JSON_ARRAY}",
        (to_json(list(trace_ids)),),
    )
    return {trace_id: StoredTrace(key, bool(is_pair), batch_id) for trace_id, key, is_pair, batch_id in rows}


def find_suffixed_traces(db: Database, trace_ids: Iterable[str]) -> dict[str, StoredTrace]:
    """Return the traces whose id is one of `trace_ids` followed by `~`, by id."""
    rows = db.fetch_rows(
        "SELECT trace.id, trace.key, is_pair, batch FROM json_each(?) AS name CROSS JOIN trace_rows AS trace"
        " ON trace.id > name.value || '~' AND trace.id < name.value || '~~' ORDER BY trace.key",
        (to_json(list(trace_ids)),),
    )
    return {trace_id: StoredTrace(key, bool(is_pair), batch_id) for trace_id, key, is_pair, batch_id in rows}


def iter_content_keys(db: Database) -> Iterator[SqlRow]:
    """Yield (key, group hash, length) for each committed trace, holding no lock between pages."""
    query = "SELECT key, group_hash, length FROM traces WHERE key > ? ORDER BY key LIMIT ?"
    last_key = 0
    while page := db.fetch_rows(query, (last_key, _CONTENT_KEYS_PER_PAGE)):
        yield from page
        last_key = page[-1][0]


def read_batch_sources(db: Database) -> dict[int, str]:
    """Return the file name of each batch that stored traces, by batch id."""
    return dict(db.fetch_rows("SELECT id, source FROM batches WHERE id IN (SELECT batch FROM trace_rows)"))


def resolve_trace_aliases(db: Database, aliases: Iterable[str]) -> dict[str, str]:
    """Map each of `aliases` that is stored to its trace id."""
    return dict(
        db.fetch_rows(
            "SELECT alias, id FROM trace_aliases JOIN trace_rows ON key = trace"
            f" WHERE alias {_IN_JSON_ARRAY}",
            (to_json(list(aliases)),),
        )
    )


def add_trace_aliases(db: Database, aliases: Iterable[tuple[str, str]], batch_id: int) -> None:
    """Store (alias, trace id) pairs. An existing alias keeps its first trace."""
    db.execute_many(
        "INSERT INTO trace_aliases SELECT ?, key, ? FROM trace_rows WHERE id = ? ON CONFLICT DO NOTHING",
        [(alias, batch_id, trace_id) for alias, trace_id in aliases],
    )


def read_label_history(db: Database, trace_keys: Iterable[int]) -> list[SqlRow]:
    """Return (trace, criterion, rater, purpose, value, revision, batch, comment, tags), current last."""
    return db.fetch_rows(
        "SELECT trace, criterion, rater, purpose, value, revision, batch, comment, tags FROM label_events"
        f" WHERE trace {_IN_JSON_ARRAY} ORDER BY revision, at, uid, id",
        (to_json(list(trace_keys)),),
    )


def read_verdict_history(
    db: Database, version_id: int, probe: str, trace_keys: Iterable[int]
) -> list[SqlRow]:
    """Return (trace, value, batch) rows, with the current event last."""
    return db.fetch_rows(
        "SELECT trace, value, batch FROM verdict_events"
        f" WHERE version = ? AND probe = ? AND run = '' AND trace {_IN_JSON_ARRAY} ORDER BY id",
        (version_id, probe, to_json(list(trace_keys))),
    )


def get_last_batch_id(db: Database) -> int:
    return int(db.fetch_value("SELECT coalesce(max(id), 0) FROM batches"))


def read_undeclared_labels(db: Database, after_batch_id: int) -> list[SqlRow]:
    """Return (trace, criterion) for unsampled labels with no selection, stored after `after_batch_id`."""
    return db.fetch_rows(
        "SELECT DISTINCT trace, criterion FROM label_events WHERE batch > ? AND action = 'import'"
        " AND (criterion, trace) NOT IN (SELECT criterion, trace FROM label_selections)"
        " AND trace NOT IN (SELECT trace FROM sampled_traces)",
        (after_batch_id,),
    )


def count_labelled_traces(db: Database, criterion: str, is_pair: bool) -> tuple[int, int]:
    """Return the number of traces with a label on `criterion`, and the number that it applies to."""
    [(labelled_count, pool_size)] = db.fetch_rows(
        "SELECT (SELECT count(DISTINCT trace) FROM label_events WHERE criterion = ?),"
        " (SELECT count(*) FROM traces WHERE is_pair = ?)",
        (criterion, is_pair),
    )
    return labelled_count, pool_size


def copy_database(db: Database, path: Path) -> None:
    with db.translate_errors(), closing(sqlite3.connect(path)) as destination:
        db.connection.backup(destination, sleep=0.01)


def add_pending_scores(db: Database, scores: Iterable[tuple[int, str, str]], batch_id: int) -> None:
    """Store (trace key, name, body) rows."""
    db.execute_many(
        "INSERT INTO kept_scores (trace, name, body, batch) VALUES (?, ?, ?, ?)",
        [(*score, batch_id) for score in scores],
    )


def count_pending_scores_by_name(db: Database) -> dict[str, int]:
    """Return the number of committed pending scores by name."""
    return dict(
        db.fetch_rows(
            f"SELECT name, count(*) FROM kept_scores WHERE {_COMMITTED_CONDITION}"
            " GROUP BY name ORDER BY min(id)"
        )
    )


def iter_pending_score_pages(db: Database, name: str) -> Iterator[list[SqlRow]]:
    """Yield pages of (id, body) rows for the committed pending scores called `name`, oldest first."""
    query = (
        "SELECT id, body FROM kept_scores WHERE name = ? AND id > ?"
        f" AND {_COMMITTED_CONDITION} ORDER BY id LIMIT ?"
    )
    last_id = 0
    while page := db.fetch_rows(query, (name, last_id, _PENDING_SCORES_PER_PAGE)):
        yield page
        last_id = page[-1][0]


def read_pending_scores(db: Database, trace_keys: Iterable[int]) -> list[SqlRow]:
    """Return (body, batch) rows for `trace_keys`, oldest first, including those of the open batch."""
    return db.fetch_rows(
        "SELECT body, batch FROM kept_scores WHERE trace IN (SELECT value FROM json_each(?)) ORDER BY id",
        (to_json(list(trace_keys)),),
    )


def delete_pending_scores(db: Database, score_ids: list[int]) -> None:
    for start in range(0, len(score_ids), _PENDING_SCORES_PER_PAGE):
        db.execute_many(
            "DELETE FROM kept_scores WHERE id = ?",
            [(score_id,) for score_id in score_ids[start : start + _PENDING_SCORES_PER_PAGE]],
        )
