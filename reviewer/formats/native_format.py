"""Writers for the three data files of a gold set. Importing the files restores the same data."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from reviewer.core.trace import Trace
from reviewer.formats.json_access import format_cell
from reviewer.formats.messages.parser import to_chat_message
from reviewer.formats.records import ImportedScore

_FORMULA_PATTERN = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_SIGNED_NUMBER_PATTERN = re.compile(r"[+-][0-9.]+")
_PLAIN_TAG_PATTERN = re.compile(r"\w+([ -]\w+)*")
_DEFAULT_SCORE = ImportedScore("", "", None, "human")

_REQUIRED_LABEL_COLUMN_COUNT = 4

# CSV column to `ImportedScore` field. Label columns after the required ones are written only if used.
_LABEL_COLUMNS = {
    "trace_id": "trace", "rater": "by", "criterion": "name", "value": "value", "comment": "explanation",
    "tags": "tags", "step": "step", "unsure": "unsure", "seconds": "seconds", "blind": "blind",
    "purpose": "purpose", "at": "at", "wording": "wording", "skipped": "skipped",
}  # fmt: skip
_VERDICT_COLUMNS = {
    "trace_id": "trace", "judge": "by", "criterion": "name", "value": "value", "score": "score",
    "explanation": "explanation", "error": "error", "probe": "probe",
}  # fmt: skip


def escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) and not _SIGNED_NUMBER_PATTERN.fullmatch(text) else text


def unescape_csv_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_csv_formula` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def get_delimiter(path: Path | None) -> str:
    return "\t" if path and path.suffix.lower() == ".tsv" else ","


def is_native_header(columns: Sequence[str]) -> bool:
    """Return whether `columns` are those of an exported file of labels or verdicts."""
    return any(
        set(list(known_columns)[:_REQUIRED_LABEL_COLUMN_COUNT]) <= set(columns) <= known_columns.keys()
        for known_columns in (_LABEL_COLUMNS, _VERDICT_COLUMNS)
    )


def write_traces_jsonl(file: BinaryIO, traces: Iterable[Trace]) -> int:
    """Write `traces` to `file` as JSON Lines and return the number written."""
    trace_count = 0
    for trace in traces:
        file.write(msgspec.json.encode(serialize_trace_row(trace)) + b"\n")
        trace_count += 1
    return trace_count


def write_traces_json(file: BinaryIO, traces: Iterable[Trace]) -> int:
    """Write `traces` to `file` as a JSON array with one per line, and return the number written."""
    trace_count = 0
    file.write(b"[")
    for trace in traces:
        file.write((b",\n" if trace_count else b"\n") + msgspec.json.encode(serialize_trace_row(trace)))
        trace_count += 1
    file.write(b"\n]\n")
    return trace_count


def serialize_trace_row(trace: Trace) -> dict[str, Any]:
    """Return `trace` as a row of traces.jsonl, omitting fields that are None."""
    fields = {
        "id": trace.id,
        "input": trace.stated_input or None,
        "messages": [to_chat_message(message) for message in trace.messages],
        "output": None if trace.is_pair else trace.output,
        "output_a": trace.output_a,
        "output_b": trace.output_b,
        "reference": trace.reference,
        "tools": trace.tools,
        "metadata": trace.metadata,
    }
    return {name: value for name, value in fields.items() if value is not None}


def write_labels_csv(file: BinaryIO, labels: Sequence[ImportedScore], delimiter: str = ",") -> int:
    """Write `labels` to `file` as CSV, omitting unused optional columns, and return the row count."""
    columns = {
        column: field
        for index, (column, field) in enumerate(_LABEL_COLUMNS.items())
        if index < _REQUIRED_LABEL_COLUMN_COUNT
        or any(getattr(label, field) != getattr(_DEFAULT_SCORE, field) for label in labels)
    }
    return _write_scores_csv(file, labels, columns, delimiter)


def write_verdicts_csv(file: BinaryIO, verdicts: Iterable[ImportedScore], delimiter: str = ",") -> int:
    """Write `verdicts` to `file` as CSV and return the row count."""
    return _write_scores_csv(file, verdicts, _VERDICT_COLUMNS, delimiter)


class _LineEndingWriter:
    """File adapter that converts the CRLF after each CSV row to LF, for git.

    With LF as its `lineterminator`, `csv` would leave a carriage return in a cell unquoted.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def write(self, row: str) -> None:
        self.file.write(row.removesuffix("\r\n").encode() + b"\n")


def _write_scores_csv(
    file: BinaryIO, scores: Iterable[ImportedScore], columns: dict[str, str], delimiter: str
) -> int:
    writer = csv.writer(_LineEndingWriter(file), delimiter=delimiter)
    writer.writerow(columns)
    row_count = 0
    for score in scores:
        writer.writerow([_format_csv_cell(getattr(score, field)) for field in columns.values()])
        row_count += 1
    return row_count


def _format_csv_cell(value: object) -> str:
    if isinstance(value, tuple):
        is_plain = all(map(_PLAIN_TAG_PATTERN.fullmatch, value))
        return ";".join(value) if is_plain else msgspec.json.encode(value).decode()
    return escape_csv_formula(format_cell(value))
