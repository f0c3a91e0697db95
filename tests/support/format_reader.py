"""A fixture that writes rows to a temporary file and parses it with format detection."""

import csv
import io
import json

import pytest

from reviewer.formats.detection import open_parsed_file
from reviewer.formats.records import ImportedScore, ImportedTrace, ImportNotice, InvalidRow
from reviewer.formats.tables.column_mapping import ColumnMapping


class ReadResult:
    """The traces, scores, notices and invalid rows parsed from one file."""

    def __init__(self, path):
        rejected_rows = []
        with open_parsed_file(path, ColumnMapping(), [], rejected_rows.append) as parsed_file:
            records = list(parsed_file.records)
        self.format = parsed_file.format
        self.imported_traces = [record for record in records if isinstance(record, ImportedTrace)]
        self.traces = [imported_trace.trace for imported_trace in self.imported_traces]
        self.invalid_rows = rejected_rows + [record for record in records if isinstance(record, InvalidRow)]
        self.notices = " ".join(record.text for record in records if isinstance(record, ImportNotice))
        self.scores = [score for imported_trace in self.imported_traces for score in imported_trace.scores]
        self.scores += [record for record in records if isinstance(record, ImportedScore)]

    @property
    def trace(self):
        """The file's only trace. Asserts that no row is invalid."""
        assert not self.invalid_rows, self.invalid_rows
        [trace] = self.traces
        return trace

    @property
    def message_tuples(self):
        """The `(role, text)` of each message in `trace`.

        A tool call is appended to the text as `name(arguments)`. The role of a failed result ends in `!`.
        """
        return [
            (
                f"{message.role}!" if message.is_error else message.role,
                message.content + "".join(f"{call.name}({call.arguments})" for call in message.tool_calls),
            )
            for message in self.trace.messages
        ]

    @property
    def score_tuples(self):
        """The `(name, value, kind, by)` of each score, with the value "failed" for a judge error."""
        return [
            (score.name, "failed" if score.error else score.value, score.kind, score.by)
            for score in self.scores
        ]


@pytest.fixture
def read(tmp_path):
    """Return a function that writes `rows` to `name` (CSV or JSON Lines) and returns a `ReadResult`."""

    def write_and_read(*rows, name="export.jsonl"):
        path = tmp_path / name
        assert path.parent == tmp_path, f"name must be a file name inside tmp_path, got {name!r}"
        if path.suffix == ".csv":
            csv_buffer = io.StringIO()
            csv.writer(csv_buffer).writerows(rows)
            path.write_bytes(csv_buffer.getvalue().encode())
        else:
            path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
        return ReadResult(path)

    return write_and_read
