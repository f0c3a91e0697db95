"""Every failure of a command prints its cause, and none exits with 1."""

import os
import sys
from pathlib import Path

import pytest

from reviewer.store.database import acquire_lock, strip_uri_host


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        ("KeyError", 2, b"reviewer doctor"),
        ("EOFError", 2, b"reviewer doctor"),
        ("MemoryError", 2, b"Out of memory"),
        ("KeyboardInterrupt", 130, b"Stopped"),
    ],
)
def test_crash_does_not_exit_as_failed_gate(project, process, error, status, words):
    crash = (
        f"import reviewer.features.project.project as p\ndef crash(): raise {error}\np.open_project = crash"
    )
    completed = process("status", before=crash)
    assert completed.returncode == status
    assert words in completed.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows has no EPIPE")
@pytest.mark.parametrize("command", [("export", "labels"), ("check", "short"), ("status", "--json")], ids=str)
def test_closed_pipe_exits_silently(project, process, command):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as pipe:
        completed = process(*command, stdout=pipe)
    assert (completed.returncode, completed.stderr) == (141, b"")


def test_non_utf8_stdout_escapes_unencodable_text(project, process):
    cp1252_environment = {"PYTHONIOENCODING": "cp1252"}
    assert b"\\u6f22" in process("report", "--detail", env=cp1252_environment).stdout
    assert "漢".encode() in process("export", "labels", env=cp1252_environment).stdout


@pytest.mark.parametrize(
    "command",
    [
        ("judge", "short", "--max-cost"),
        ("report", "--epsilon"),
        ("sample", 3, "--raters", "ben", "--repeats"),
        ("run", "--system", "v1", "--command", "agent", "--time-limit"),
    ],
    ids=str,
)
def test_nan_option_is_rejected(cli, project, command):
    assert "not a number" in cli(*command, "nan", code=2).err


def test_non_utf8_argument_is_rejected(cli, project):
    assert "caf" in cli("sample", 3, "--raters", "caf\udce9", code=2).err


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a file's name is always Unicode")
def test_non_utf8_file_name_is_imported(cli, project):
    Path("caf\udce9.jsonl").write_text('{"input": "Hi", "output": "Hello"}', encoding="utf-8")
    cli("import", "caf\udce9.jsonl")
    assert "Hello" in cli("export", "traces").out


def test_concurrent_run_error_names_the_lock_holder(cli, project):
    with acquire_lock(project.db, "run of the judge 'short'"):
        assert "Another run of the judge 'short'" in cli("judge", "short", code=2).err


def test_windows_share_uri_is_rewritten_for_sqlite():
    assert strip_uri_host("file://server/share/reviewer.db") == "file:////server/share/reviewer.db"
    assert strip_uri_host("file:///C:/work/reviewer.db") == "file:///C:/work/reviewer.db"
