"""SQLite connections, error translation, inter-process locks and project properties.

sqlite-utils creates and migrates the file. All other queries use `sqlite3` directly, because importing
sqlite-utils would exceed the start-up budget of `status` and of the labelling screen.
"""

import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.next_action import NextAction

type SqlRow = tuple[Any, ...]

MIN_SQLITE_VERSION = (3, 35)  # for RETURNING and MATERIALIZED
BUSY_TIMEOUT_SECONDS = 30.0
_BUSY_POLL_INTERVAL_SECONDS = 0.002
_REMEDY_BY_ERROR_CODE = {
    "SQLITE_BUSY": "Another program has it locked. Close that program, or wait, and try again.",
    "SQLITE_FULL": "The disk is full. Free some space and try again.",
    "SQLITE_IOERR": "Check that the disk is connected and has space, and try again.",
    "SQLITE_READONLY": "Make the file and its directory writable, or copy it to a writable directory.",
    "SQLITE_CANTOPEN": "Check that it exists, and that you may write to it and to its directory.",
    "SQLITE_CORRUPT": "It is corrupt. Restore it from a copy, or try `sqlite3 FILE .recover`.",
    "SQLITE_NOTADB": "It is corrupt, or not a reviewer file. Restore it from a copy.",
}
_CORRUPTION_PATTERN = re.compile(r"no such (table|column): \S+|malformed JSON|Could not decode to UTF-8")


class Database:
    """An SQLite connection that retries while the file is locked and raises `ReviewerError` with a remedy.

    It uses the rollback journal, because WAL fails on network drives, and a copy of the main file would lack
    the labels that are still in the log.
    """

    def __init__(
        self, path: Path, *, create: bool = False, busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
    ) -> None:
        _check_sqlite_version()
        self.path = path
        self.busy_timeout_seconds = busy_timeout_seconds
        uri = f"{strip_uri_host(path.resolve().as_uri())}?mode={'rwc' if create else 'rw'}"
        with self.translate_errors():
            self.connection = sqlite3.connect(
                uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False
            )
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("PRAGMA trusted_schema = OFF")

    def close(self) -> None:
        self.connection.close()

    def fetch_rows(self, sql: str, parameters: Sequence[object] = ()) -> list[SqlRow]:
        """Fetch all rows at once, so that the read lock is released before the caller processes them."""
        with self.translate_errors():
            return self.execute(sql, parameters).fetchall()

    def fetch_value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        rows = self.fetch_rows(sql, parameters)
        return rows[0][0] if rows else None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        """Execute `sql`, retrying for up to `busy_timeout_seconds` while the database is locked."""
        # SQLite's busy handler backs off to 100 ms, which lets a busy import starve a rater.
        deadline = time.monotonic() + self.busy_timeout_seconds
        with self.translate_errors():
            while True:
                try:
                    return self.connection.execute(sql, parameters)
                except sqlite3.OperationalError as error:
                    if _get_primary_error_code(error) != "SQLITE_BUSY" or time.monotonic() >= deadline:
                        raise
                    time.sleep(_BUSY_POLL_INTERVAL_SECONDS)

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        """Execute `sql` for each of `rows` in one transaction, and return the number of changed rows."""
        with self.open_transaction():
            return self.connection.executemany(sql, rows).rowcount

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Open a transaction that takes the write lock immediately. A nested call joins the outer one."""
        if self.connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        with self.translate_errors():
            try:
                yield
                self.execute("COMMIT")
            finally:
                self.connection.rollback()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert SQLite errors that the user can correct to `ReviewerError`."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            if remedy := _REMEDY_BY_ERROR_CODE.get(_get_primary_error_code(error)):
                raise ReviewerError(f"Cannot use {self.path}: {error}.", remedy) from error
            # Report only the match: the rest of the message may quote another rater's label.
            if match := _CORRUPTION_PATTERN.match(str(error)):
                raise _make_corruption_error(str(self.path), match[0]) from error
            raise


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        required, actual = (
            ".".join(map(str, version)) for version in (MIN_SQLITE_VERSION, sqlite3.sqlite_version_info)
        )
        raise ReviewerError(
            f"reviewer requires SQLite {required} or later, but this Python uses SQLite {actual}.",
            "Upgrade the system's SQLite library, or install a Python build that bundles a newer one.",
        )


def strip_uri_host(uri: str) -> str:
    """Move the host of a Windows share into the path, because SQLite rejects a URI with a host."""
    return re.sub("^file://(?!/)", "file:////", uri)


def _make_corruption_error(subject: str, cause: str) -> ReviewerError:
    return ReviewerError(
        f"{subject} is corrupt: {cause}.", t"Restore it from a copy. Run {NextAction('doctor')} for details."
    )


def _get_primary_error_code(error: sqlite3.Error) -> str:
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def from_json[ValueT](text: str, value_type: type[ValueT]) -> ValueT:
    """Decode stored JSON as `value_type`. Raise `ReviewerError` if it is corrupt."""
    try:
        return msgspec.json.decode(text, type=value_type)
    except (msgspec.DecodeError, TypeError) as error:
        raise _make_corruption_error("A row of the database", str(error)) from error


@contextmanager
def acquire_lock(db: Database, lock_name: str, *, timeout_seconds: float = 0) -> Iterator[None]:
    """Hold the project's inter-process lock `lock_name`. Raise `ReviewerError` after `timeout_seconds`.

    The lock is an empty SQLite file, so it behaves the same on every platform and is released if the process
    is killed.
    """
    path = db.path.with_name(f".{db.path.name}-{hash_values(lock_name)}.lock")
    with closing(Database(path, create=True, busy_timeout_seconds=timeout_seconds)) as lock:
        try:
            lock.execute("BEGIN IMMEDIATE")
        except ReviewerError as error:
            if getattr(error.__cause__, "sqlite_errorname", "") != "SQLITE_BUSY":
                raise
            raise ReviewerError(
                f"Another {lock_name} is running in this project.", "Try again when it ends."
            ) from None
        yield


def read_property(db: Database, name: str) -> Any:
    """Return the project property `name`, such as the project id, or None if it is not set."""
    value_json = db.fetch_value("SELECT value FROM project WHERE name = ?", (name,))
    return None if value_json is None else from_json(value_json, object)


def write_property(db: Database, name: str, value: object) -> None:
    db.execute_many("INSERT OR REPLACE INTO project VALUES (?, ?)", [(name, to_json(value))])
