"""Read and write traces. The store identifies a trace by an integer key."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Self
lazy from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from reviewer.core.trace import Trace, TraceSummary
from reviewer.store.database import Database, SqlRow, from_json, to_json
from reviewer.store.import_batches import StoredTrace, find_stored_traces

ROWS_PER_STATEMENT = 4000  # within SQLite's limit of 32,766 parameters
_MAX_TRACES_PER_PAGE = 200
_MAX_CHARACTERS_PER_PAGE = 4_000_000
_encode_json = msgspec.json.Encoder().encode

_PAGE_CACHE_KILOBYTES = 20_000
_STORED_ROWS_PER_PENDING_ROW = 16  # pending rows are written at this ratio of stored to pending


class SerializedTrace(msgspec.Struct, frozen=True, gc=False):
    """A trace in storage form, serialized before the write lock is acquired."""

    id: str
    group_hash: str
    is_pair: bool
    length: int
    metadata: bytes
    body: bytes

    def to_row(self, key: int, batch_id: int) -> SqlRow:
        return key, self.id, self.group_hash, int(self.is_pair), self.length, self.metadata.decode(), batch_id


def serialize_trace(trace: Trace) -> SerializedTrace:
    return SerializedTrace(
        trace.id,
        trace.group_hash,
        trace.is_pair,
        _compute_answer_length(trace),
        _encode_json(trace.metadata),
        _encode_json(trace),
    )


def add_traces(db: Database, traces: Sequence[Trace], batch_id: int) -> list[int]:
    """Store traces whose ids are new, and return their keys."""
    serialized = [serialize_trace(trace) for trace in traces]
    with db.open_transaction():
        first_key = get_next_trace_key(db)
        insert_trace_bodies(db, first_key, [trace.body for trace in serialized])
        insert_trace_rows(
            db, [trace.to_row(key, batch_id) for key, trace in enumerate(serialized, first_key)]
        )
    return list(range(first_key, first_key + len(serialized)))


def get_next_trace_key(db: Database) -> int:
    return int(db.fetch_value("SELECT coalesce(max(key), 0) + 1 FROM trace_rows"))


def insert_trace_bodies(db: Database, first_key: int, bodies: Sequence[bytes]) -> None:
    _insert_in_chunks(
        db, "OR REPLACE INTO trace_bodies", "(?, CAST(? AS TEXT))", list(enumerate(bodies, first_key))
    )


def insert_trace_rows(db: Database, rows: Sequence[SqlRow]) -> None:
    _insert_in_chunks(db, "OR FAIL INTO trace_rows", "(?, ?, ?, ?, ?, ?, ?)", rows)


def _insert_in_chunks(db: Database, target: str, placeholders: str, rows: Sequence[SqlRow]) -> None:
    """Insert many rows per statement, so that SQLite processes them without holding the GIL."""
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        chunk = rows[start : start + ROWS_PER_STATEMENT]
        db.execute(
            f"INSERT {target} VALUES {', '.join([placeholders] * len(chunk))}",
            list(chain.from_iterable(chunk)),
        )


def _compute_answer_length(trace: Trace) -> int:
    return len(trace.output_a or "") - len(trace.output_b or "") if trace.is_pair else len(trace.output)


def count_traces(db: Database) -> int:
    # SQLite counts a whole table from its pages, which is much faster than counting a view.
    count_committed, count_all = "(SELECT count(*) FROM traces)", "(SELECT count(*) FROM trace_rows)"
    return int(db.fetch_value(f"SELECT iif(id IS NULL, {count_all}, {count_committed}) FROM open_batch"))


def read_trace_keys(db: Database) -> dict[str, int]:
    """Return the key of every trace by id, in import order."""
    return dict(db.fetch_rows("SELECT id, key FROM traces ORDER BY key"))


def read_trace_summaries(db: Database, keys: Iterable[int] | None = None) -> list[TraceSummary]:
    """Return the summaries of the traces with `keys` (all traces if None), in import order."""
    query = "SELECT key, id, group_hash, is_pair, length, metadata FROM traces"
    rows = (
        db.fetch_rows(f"{query} ORDER BY key")
        if keys is None
        else db.fetch_rows(
            f"{query} WHERE key IN (SELECT value FROM json_each(?)) ORDER BY key", (to_json(list(keys)),)
        )
    )
    return [
        TraceSummary(key, trace_id, group_hash, bool(is_pair), length, from_json(metadata, dict))
        for key, trace_id, group_hash, is_pair, length, metadata in rows
    ]


def read_trace(db: Database, key: int) -> Trace:
    return from_json(db.fetch_value("SELECT body FROM trace_bodies WHERE key = ?", (key,)), Trace)


def read_traces(db: Database, keys: Iterable[int] | None = None) -> Iterator[tuple[int, Trace]]:
    """Yield (key, trace) for `keys` (all traces if None) in import order, holding no lock between pages."""
    sorted_keys = (
        sorted(keys)
        if keys is not None
        else [key for (key,) in db.fetch_rows("SELECT key FROM traces ORDER BY key")]
    )
    start = 0
    while page_keys := sorted_keys[start : start + _MAX_TRACES_PER_PAGE]:
        page = _read_body_page(db, page_keys)
        yield from ((key, from_json(body, Trace)) for key, body in page)
        start = bisect_right(sorted_keys, page[-1][0] if page else page_keys[-1])


def _read_body_page(db: Database, keys: list[int]) -> list[SqlRow]:
    """Return (key, body) rows for a prefix of `keys`, stopping at `_MAX_CHARACTERS_PER_PAGE`."""
    query = "SELECT key, body FROM trace_bodies WHERE key IN (SELECT value FROM json_each(?)) ORDER BY key"
    page, character_count = [], 0
    with db.translate_errors(), closing(db.execute(query, (to_json(keys),))) as rows:
        for key, body in rows:
            page.append((key, body))
            if (character_count := character_count + len(body)) >= _MAX_CHARACTERS_PER_PAGE:
                break
    return page


def has_traces(db: Database, is_pair: bool) -> bool:
    return bool(db.fetch_value("SELECT EXISTS (SELECT 1 FROM traces WHERE is_pair = ?)", (is_pair,)))


def read_trace_ids(db: Database, is_pair: bool | None = None) -> dict[int, str]:
    """Return trace ids by key, filtered by `is_pair` unless it is None."""
    if is_pair is None:
        return dict(db.fetch_rows("SELECT key, id FROM traces"))
    return dict(db.fetch_rows("SELECT key, id FROM traces WHERE is_pair = ?", (is_pair,)))


def read_import_times(db: Database) -> list[tuple[int, str]]:
    """Return (last trace key, start time) for each import batch that has traces."""
    return db.fetch_rows(
        "SELECT max(key), started_at FROM traces JOIN batches ON batches.id = batch"
        " GROUP BY batch ORDER BY batch"
    )


def read_evaluated_models(db: Database) -> set[str]:
    """Return the names of the models that produced the traces, according to trace metadata."""
    rows = db.fetch_rows(
        "SELECT DISTINCT field.value FROM traces, json_each(traces.metadata) AS field"
        " WHERE field.key IN ('model', 'model_a', 'model_b', 'system') AND field.type = 'text'"
    )
    return {model for (model,) in rows}


def find_trace_keys(db: Database, trace_ids: Iterable[str]) -> dict[str, int]:
    query = "SELECT id, key FROM traces WHERE id IN (SELECT value FROM json_each(?))"
    return dict(db.fetch_rows(query, (to_json(list(trace_ids)),)))


class TraceWriter:
    """A bulk trace writer that uses a background thread, and transactions short enough for raters to save.

    Call `flush` before any other use of the database.

    Random ids touch every page of their index at each commit, which would make an import quadratic. Bodies
    are therefore written immediately, and the indexed rows in chunks that grow with the table.
    """

    def __init__(self, db: Database, batch_id: int) -> None:
        self.db = db
        self.batch_id = batch_id
        self.next_key = get_next_trace_key(db)
        self.pending_rows: dict[str, SqlRow] = {}
        self.executor = ThreadPoolExecutor(1)
        self.pending_write: Future[None] | None = None

    def __enter__(self) -> Self:
        self.db.execute(f"PRAGMA cache_size = -{_PAGE_CACHE_KILOBYTES}")
        if self.db.fetch_value("SELECT 1 FROM trace_bodies WHERE key >= ? LIMIT 1", (self.next_key,)):
            # Delete the orphaned bodies of an import that was killed.
            self.db.execute_many("DELETE FROM trace_bodies WHERE key >= ?", [(self.next_key,)])
        return self

    def __exit__(self, *_: object) -> None:
        with self.executor:
            self.flush()  # also after a failure, because discarding a batch finds its bodies by their rows

    def find(self, trace_ids: Iterable[str]) -> dict[str, StoredTrace]:
        """Return the stored or buffered traces among `trace_ids`, by id."""
        self._wait_for_write()
        trace_ids = set(trace_ids)
        rows = (self.pending_rows[trace_id] for trace_id in trace_ids & self.pending_rows.keys())
        return find_stored_traces(self.db, trace_ids) | {
            row[1]: StoredTrace(row[0], bool(row[3]), self.batch_id) for row in rows
        }

    def add(self, traces: Sequence[SerializedTrace]) -> None:
        """Assign keys to `traces` and start writing them in the background."""
        self._wait_for_write()
        first_key, batch_id = self.next_key, self.batch_id
        self.next_key += len(traces)
        self.pending_rows |= {
            trace.id: trace.to_row(key, batch_id) for key, trace in enumerate(traces, first_key)
        }
        rows = (
            self._pop_pending_rows()
            if len(self.pending_rows) * _STORED_ROWS_PER_PENDING_ROW >= self.next_key
            else []
        )
        self.pending_write = self.executor.submit(
            self._write, first_key, [trace.body for trace in traces], rows
        )

    def flush(self) -> None:
        """Wait for the background write, then write all buffered rows."""
        self._wait_for_write()
        if self.pending_rows:
            self._write(0, [], self._pop_pending_rows())

    def _pop_pending_rows(self) -> list[SqlRow]:
        rows, self.pending_rows = list(self.pending_rows.values()), {}
        return rows

    def _write(self, first_key: int, bodies: list[bytes], rows: list[SqlRow]) -> None:
        with self.db.open_transaction():
            insert_trace_bodies(self.db, first_key, bodies)
            insert_trace_rows(self.db, rows)

    def _wait_for_write(self) -> None:
        if self.pending_write:
            self.pending_write.result()
            self.pending_write = None
