"""Tests that a command killed at a commit or rename, and rerun, ends as an uninterrupted run does."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

# Exits without cleanup immediately before the Nth commit or rename.
_CRASH_SCRIPT = """
import itertools, os, sys
from reviewer.store.database import Database
steps, execute = itertools.count(1), Database.execute
def count_step(): next(steps) == {} and os._exit(9)
Database.execute = lambda db, sql, *rest: (sql == "COMMIT" and count_step(), execute(db, sql, *rest))[1]
sys.addaudithook(lambda event, _: event == "os.rename" and count_step())
"""
_COUNTED_TABLES = ("traces", "labels", "verdicts", "assignments", "samples")


def _read_project_state():
    with closing(sqlite3.connect("reviewer.db")) as db:
        counts = [db.execute(f"SELECT count(*) FROM {table}").fetchone() for table in _COUNTED_TABLES]
    return counts, {path.name: path.read_bytes() for path in Path("gold").glob("[!.]*")}


@pytest.mark.parametrize(
    ("command", "crash_step"),
    [
        (("import", "one.jsonl"), 1),
        (("import", "many.jsonl"), 2),
        (("import", "many.jsonl"), 3),
        (("sample", "5", "--raters", "ben"), 1),
        (("judge", "short", "--all"), 1),
        (("export", "gold"), 8),
    ],
    ids=str,
)
def test_rerun_completes_killed_command(cli, project, process, tmp_path, command, crash_step):
    project.db.close()
    rows = [f'{{"input": "Hi {index}", "output": "Hello"}}' for index in range(100)]
    Path("one.jsonl").write_text(rows[0], encoding="utf-8")  # a short import is a single commit
    Path("many.jsonl").write_text("\n".join(rows), encoding="utf-8")
    shutil.copytree(tmp_path, control_directory := tmp_path / "control")
    assert process(*command, before=_CRASH_SCRIPT.format(crash_step)).returncode == 9
    cli(*command)
    recovered_state = _read_project_state()
    os.chdir(control_directory)
    cli(*command)
    assert recovered_state == _read_project_state()
