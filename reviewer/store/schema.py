"""Create, identify, migrate and check a project's database.

`migrations/N/` holds the SQL that upgrades format N-1 to format N. A released directory never changes.
"""

import re
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

lazy import sqlite_utils

from reviewer.core.errors import ReviewerError
from reviewer.core.next_action import NextAction
from reviewer.store.database import Database

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"RVWR")
MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"

_CREATE_STATEMENT_PATTERN = re.compile(r"^CREATE (?:TABLE|VIEW) (\w+)", re.MULTILINE)
_JSON_COLUMN_PATTERN = re.compile(r"^ +(\w+) TEXT.* -- JSON", re.MULTILINE)


def open_database(path: Path, *, create: bool = False) -> Database:
    """Open the project database at `path`, and apply any pending migrations.

    Raise `ReviewerError` if the file belongs to another application, has a newer format, or is empty and
    `create` is false.
    """
    db = Database(path, create=create)
    try:
        if _read_format_version(db, allow_empty=create) < FORMAT_VERSION:
            _apply_migrations(db)
    except BaseException:
        db.close()
        raise
    return db


def _read_format_version(db: Database, *, allow_empty: bool) -> int:
    [(application_id, version, table_count)] = db.fetch_rows(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if not table_count and not allow_empty:
        raise ReviewerError(
            f"{db.path} is empty.", t"Restore it from a copy, or start again with {NextAction('init')}."
        )
    if table_count and application_id != APPLICATION_ID:
        raise ReviewerError(
            f"{db.path} is not a reviewer project.", "Move it away, or work in another directory."
        )
    if version > FORMAT_VERSION:
        raise ReviewerError(
            f"{db.path} has format {version}, from a newer reviewer; this one reads up to {FORMAT_VERSION}.",
            "Upgrade reviewer. The file was not changed.",
        )
    return int(version)


def _apply_migrations(db: Database) -> None:
    migrations = sqlite_utils.Migrations("reviewer")
    for version in range(1, FORMAT_VERSION + 1):
        for script in sorted((MIGRATIONS_DIRECTORY / str(version)).glob("*.sql")):
            migrations(name=f"{version}/{script.stem}")(_build_migration(script))
    db.execute("PRAGMA page_size = 16384")  # a 2 KB trace would fill a default page alone
    # Under one write lock, so that two first opens cannot both apply a migration.
    with db.open_transaction():
        migrations.apply(sqlite_utils.Database(db.connection, execute_plugins=False))
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _build_migration(script_path: Path) -> Callable[[Any], None]:
    def apply_migration(db: Any) -> None:
        for statement in iter_sql_statements(script_path):
            db.execute(statement)

    return apply_migration


def iter_sql_statements(script_path: Path) -> Iterator[str]:
    """Yield the statements of an SQL file individually, because `executescript` would commit midway."""
    statement = ""
    for line in script_path.read_text(encoding="utf-8").splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def check_integrity(db: Database) -> list[str]:
    """Return a message for each integrity error, or an empty list if there is none."""
    errors = [message for (message,) in db.fetch_rows("PRAGMA quick_check(3)") if message != "ok"]
    return (
        errors or [*_find_missing_tables(db)] or [*_find_foreign_key_violations(db), *_find_invalid_json(db)]
    )


def _find_missing_tables(db: Database) -> Iterator[str]:
    existing_names = {name for (name,) in db.fetch_rows("SELECT name FROM sqlite_master")}
    for script in sorted(MIGRATIONS_DIRECTORY.glob("*/*.sql")):
        expected_names = _CREATE_STATEMENT_PATTERN.findall(script.read_text(encoding="utf-8"))
        yield from (f"{name} is missing" for name in expected_names if name not in existing_names)


def _find_foreign_key_violations(db: Database) -> Iterator[str]:
    for table, parent in db.fetch_rows('SELECT DISTINCT "table", parent FROM pragma_foreign_key_check'):
        yield f"rows of {table} refer to rows of {parent} that do not exist"


def _find_invalid_json(db: Database) -> Iterator[str]:
    """Yield a message for each JSON column with invalid values.

    SQLite preserves schema comments, and the migrations mark each JSON column with `-- JSON`.
    """
    for table, sql in db.fetch_rows("SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
        for column in _JSON_COLUMN_PATTERN.findall(sql):
            if count := db.fetch_value(f'SELECT count(*) FROM "{table}" WHERE NOT json_valid({column})'):
                yield f"{table}.{column} is not JSON in {count:,} of its rows"
