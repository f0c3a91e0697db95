"""Tests for record paths in JSON wrappers, and for the size limits of array items and table rows."""

import io
import json
import subprocess
import sys

import pytest

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import limits
from reviewer.formats.containers.delimited_rows import iter_csv_rows
from reviewer.formats.containers.json_stream import iter_json_values
from reviewer.formats.containers.record_paths import list_record_paths, select_records

DOCUMENT = {
    "title": "Run",
    "runs": [
        {"id": "r1", "model": "oak", "rows": [{"n": 1}, {"n": 2}]},
        {"model": "elm", "rows": [{"n": 3}]},
    ],
    "meta": {"by_id": {"a": {"n": 4}, "b": {"n": 5}, "c": {"n": 6}}},
}


def list_records(path, notices=None):
    return [
        record
        for _, record in select_records(
            [("", DOCUMENT)], path, (notices if notices is not None else []).append
        )
    ]


@pytest.mark.parametrize("path", ["runs.*.rows", "runs[].rows", "$.runs[*].rows[*]", "runs.rows"])
def test_records_inherit_the_fields_of_enclosing_items(path):
    first_run = {"parent_id": "r1", "model": "oak"}
    assert list_records(path) == [first_run | {"n": 1}, first_run | {"n": 2}, {"model": "elm", "n": 3}]


def test_object_keys_become_ids_and_other_records_are_named():
    notices = []
    assert list_records("meta.by_id", notices)[0] == {"id": "a", "n": 4}
    assert notices == ["Not read: 2 records at runs."]


def test_unknown_path_lists_paths_that_work():
    with pytest.raises(ReviewerError) as error:
        list_records("rows")
    assert "meta.by_id (3 records), runs (2 records)" in error.value.remedy
    assert all(len(list_records(path)) == count for path, count in list_record_paths(DOCUMENT).items())


def open_text(text):
    return io.BufferedReader(io.BytesIO(text.encode()))


@pytest.mark.parametrize("chunk_size", [7, 8, 9])
def test_oversized_array_item_is_skipped_across_chunks(monkeypatch, chunk_size):
    monkeypatch.setattr(limits, "MEGABYTE", chunk_size)
    monkeypatch.setattr(limits, "MAX_TRACE_BYTES", 40)
    invalid_rows = []
    text = json.dumps([{"n": 1}, {"text": ['\\"]}é' * 50, {"a": []}]}, {"n": 3}])
    values = list(iter_json_values(open_text(text), invalid_rows.append))
    assert values == [("item 1", {"n": 1}), ("item 3", {"n": 3})]
    assert [row.location for row in invalid_rows] == ["item 2"]


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is only enforced on Linux")
@pytest.mark.parametrize(
    ("wrapper", "subject"), [("", "item 1: This item"), ('{"data": ', "One text in this file")]
)
def test_400_mb_array_item_is_refused_within_a_memory_cap(wrapper, subject):
    script = """
import io, resource, sys
from reviewer.core.errors import ReviewerError
from reviewer.formats.containers.json_stream import iter_json_values

class GeneratedFile(io.RawIOBase):
    chunks = iter([sys.argv[1].encode() + b'[{"output": "', *[b"x" * 4096] * 102_400, b'"}]'])
    def readable(self): return True
    def readinto(self, buffer):
        chunk = next(self.chunks, b"")
        buffer[: len(chunk)] = chunk
        return len(chunk)

resource.setrlimit(resource.RLIMIT_AS, (380 << 20, 380 << 20))
try:
    list(iter_json_values(io.BufferedReader(GeneratedFile())))
except ReviewerError as error:
    print(error.problem)
"""
    process = subprocess.run(
        [sys.executable, "-c", script, wrapper], capture_output=True, text=True, check=True
    )
    assert process.stdout == f"{subject} is over the limit of 64 MB.\n"


@pytest.mark.parametrize("cell", ["x" * 500, '"' + "line\n" * 100 + '"'])
def test_oversized_cell_names_its_first_line_and_the_limit(monkeypatch, cell):
    monkeypatch.setattr(limits, "MAX_TRACE_BYTES", 100)
    monkeypatch.setattr("csv.field_size_limit", lambda _: None)
    with pytest.raises(ReviewerError, match="line 4: This row is over the limit") as error:
        list(iter_csv_rows(open_text(f'id,output\n1,"a\nb"\n2,{cell}\n3,c\n'), {}))
    assert error.value.remedy.startswith("Shorten its largest cell")


def test_comment_lines_in_json_lines_are_skipped(empty_project):
    empty_project.import_file(
        "traces.jsonl", '// {"id": "x"}\n# Notes\n{"id": "a", "input": "Q", "output": "A"}\n'
    )
    assert [trace["id"] for trace in empty_project.export_traces()] == ["a"]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_csv_rows_are_independent_of_block_length(monkeypatch, line_ending):
    text = line_ending.join(["id,output", f'1,"a{line_ending}b"', "", "2,c\u2028d", "3,e"])
    expected_rows = [["id", "output"], ["1", f"a{line_ending}b"], [], ["2", "c\u2028d"], ["3", "e"]]
    for block_length in range(1, len(text) + 1):
        monkeypatch.setattr("reviewer.formats.containers.delimited_rows._BLOCK_LENGTH", block_length)
        assert list(iter_csv_rows(open_text(text), {})) == expected_rows
