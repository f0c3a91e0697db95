"""Tests for opening and migrating the database, import batches and locks."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.features.project.project import open_project
from reviewer.store import schema
from reviewer.store.database import acquire_lock
from reviewer.store.import_batches import open_import_batch
from reviewer.store.labels import read_current_labels
from reviewer.store.traces import add_traces, count_traces
from tests.support.builders import insert_labels, make_project, make_trace


def execute_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


def test_newer_format_is_rejected_without_modification(tmp_path):
    path = make_project(tmp_path).db.path
    execute_sql(path, f"PRAGMA user_version = {schema.FORMAT_VERSION + 1}")
    original_bytes = path.read_bytes()
    with pytest.raises(ReviewerError, match="newer reviewer"):
        open_project(tmp_path)
    assert path.read_bytes() == original_bytes


def test_older_format_is_migrated_with_its_labels(tmp_path, monkeypatch):
    insert_labels(make_project(tmp_path / "project"), "ana", ["pass"])
    migrations_directory = shutil.copytree(schema.MIGRATIONS_DIRECTORY, tmp_path / "migrations")
    (migrations_directory / str(schema.FORMAT_VERSION + 1)).mkdir()
    (migrations_directory / str(schema.FORMAT_VERSION + 1) / "01_more.sql").write_text(
        "CREATE TABLE more (x);\n"
    )
    monkeypatch.setattr(schema, "MIGRATIONS_DIRECTORY", migrations_directory)
    monkeypatch.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
    with open_project(tmp_path / "project") as project:
        assert project.db.fetch_value("SELECT count(*) FROM more") == 0
        assert [label.value for label in read_current_labels(project.db)] == ["pass"]


def test_foreign_and_corrupt_files_are_rejected(tmp_path):
    execute_sql(tmp_path / "other.db", "CREATE TABLE songs (title)")
    with pytest.raises(ReviewerError, match="not a reviewer project"):
        schema.open_database(tmp_path / "other.db", create=True)
    (tmp_path / "noise.db").write_bytes(b"noise" * 1000)
    with pytest.raises(ReviewerError, match="corrupt"):
        schema.open_database(tmp_path / "noise.db")


def test_opening_missing_path_creates_no_file(tmp_path):
    with pytest.raises(ReviewerError):
        schema.open_database(tmp_path / "typo.db")
    assert not list(tmp_path.iterdir())


def test_simultaneous_first_opens_do_not_race(tmp_path):
    with ThreadPoolExecutor(6) as executor:
        databases = list(
            executor.map(lambda _: schema.open_database(tmp_path / "new.db", create=True), range(6))
        )
    assert [count_traces(db) for db in databases] == [0] * 6


@pytest.mark.parametrize("sql", ["UPDATE label_events SET value = 'fail'", "DELETE FROM label_events"])
def test_labels_are_append_only(tmp_path, sql):
    project = make_project(tmp_path)
    insert_labels(project, "ana", ["pass"])
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute_sql(project.db.path, sql)


def test_batch_is_hidden_until_finished(tmp_path):
    project, other_project = make_project(tmp_path, traces=2), open_project(tmp_path)
    with open_import_batch(project.db, "more") as batch_id:
        add_traces(project.db, [make_trace(7)], batch_id)
        assert count_traces(other_project.db) == 2
    assert count_traces(other_project.db) == 3


@pytest.mark.parametrize("exception", [ReviewerError("a bad row"), KeyboardInterrupt()])
def test_unfinished_batch_is_discarded_and_can_be_retried(tmp_path, exception):
    project = make_project(tmp_path, traces=2)
    with pytest.raises(type(exception)), open_import_batch(project.db, "more") as batch_id:
        add_traces(project.db, [make_trace(7)], batch_id)
        insert_labels(project, "ana", ["pass"])
        raise exception
    assert count_traces(project.db) == 2
    with open_import_batch(project.db, "more") as batch_id:
        add_traces(project.db, [make_trace(7)], batch_id)
    assert (count_traces(project.db), len(read_current_labels(project.db))) == (3, 1)


def test_lock_is_exclusive_until_released(tmp_path):
    db = make_project(tmp_path).db
    with (
        acquire_lock(db, "run"),
        pytest.raises(ReviewerError, match="Another run is running"),
        acquire_lock(db, "run"),
    ):
        pass
    with acquire_lock(db, "run"):
        assert count_traces(db) == 10


def test_old_sqlite_version_is_rejected(cli, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    assert "requires SQLite 3.35 or later, but this Python uses SQLite 3.34.1" in cli("init", code=2).err
