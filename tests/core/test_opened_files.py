"""The recorder of the files that user code reads."""

import importlib
import py_compile
import sys
import threading
from contextlib import suppress

from reviewer.core.opened_files import OpenedFileRecorder, list_changed_files


def test_read_files_are_recorded_and_edits_are_detected(tmp_path):
    for name in ("prompt.txt", "unread.txt", ".env"):
        (tmp_path / name).write_text("one\n")
    recorder = OpenedFileRecorder(tmp_path)
    with recorder.record_context():
        (tmp_path / "prompt.txt").read_text()
        (tmp_path / ".env").read_text()
        with suppress(FileNotFoundError):
            (tmp_path / "override.txt").read_text()
    (tmp_path / "unread.txt").read_text()
    assert recorder.hashes.keys() == {"prompt.txt", "override.txt"}

    (tmp_path / "prompt.txt").write_bytes(b"one\r\n")
    assert list_changed_files(tmp_path, recorder.hashes) == []
    (tmp_path / "prompt.txt").write_text("two\n")
    (tmp_path / "override.txt").write_text("")
    assert list_changed_files(tmp_path, recorder.hashes) == ["override.txt", "prompt.txt"]


def test_written_files_are_not_inputs(tmp_path):
    for name in ("cache.json", "state.json"):
        (tmp_path / name).write_text("{}")
    recorder = OpenedFileRecorder(tmp_path)
    with recorder.record_context():
        (tmp_path / "cache.json").write_text((tmp_path / "cache.json").read_text())
        (tmp_path / "state.tmp").write_text((tmp_path / "state.json").read_text())
        (tmp_path / "state.tmp").replace(tmp_path / "state.json")
    assert recorder.hashes == {}


def test_import_from_cached_bytecode_records_the_source(tmp_path, monkeypatch):
    (tmp_path / "recorded_module.py").write_text("VALUE = 1\n")
    py_compile.compile(tmp_path / "recorded_module.py")
    monkeypatch.syspath_prepend(tmp_path)
    recorder = OpenedFileRecorder(tmp_path)
    with recorder.record_context():
        importlib.import_module("recorded_module")
    del sys.modules["recorded_module"]
    assert list(recorder.hashes) == ["recorded_module.py"]


def test_context_excludes_other_threads_and_directories(tmp_path):
    (tmp_path / "project").mkdir()
    for name in ("outside.txt", "project/other.txt"):
        (tmp_path / name).write_text("")
    recorder = OpenedFileRecorder(tmp_path / "project")
    thread = threading.Thread(target=(tmp_path / "project/other.txt").read_text)
    with recorder.record_context():
        (tmp_path / "outside.txt").read_text()
        thread.start()
        thread.join()
    assert recorder.hashes == {}
