"""Decode a file of any container type into rows. The content selects the type; the suffix breaks ties."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
lazy from pyarrow import ArrowException
lazy from pyarrow.parquet import ParquetFile

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import json_stream
from reviewer.formats.containers.record_paths import select_records
from reviewer.formats.containers.spreadsheets import (
    SHEET_COLUMN,
    ColumnPredicate,
    Worksheet,
    format_row_location,
    group_worksheets,
    read_worksheets,
)
from reviewer.formats.containers.streams import PARQUET_MAGIC, STDIN_PATH, open_stream, read_all_bytes
from reviewer.formats.records import HEAD_ROW_COUNT, InputFile, InputRow, InvalidRow, InvalidRowHandler

type LocatedRowIterator = Iterator[tuple[str, InputRow]]

_PARQUET_ROWS_PER_BATCH = 500
_JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet"}
_DATA_FILE_SUFFIXES = {".json", ".eval", *_JSON_LINES_SUFFIXES, *_TABLE_SUFFIXES}
_JSON_START_PATTERN = re.compile(rb'\s*(\{|\[\s*[\[\]{"])')


def find_data_files(directory: Path) -> list[Path]:
    """Return the data files under `directory`, sorted, excluding hidden files and Excel lock files."""
    return sorted(
        path
        for path in directory.rglob("*")
        if _get_format_suffix(path) in _DATA_FILE_SUFFIXES
        and path.is_file()
        and not any(part.startswith((".", "~$")) for part in path.relative_to(directory).parts)
    )


def _get_format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_input_path(path: Path) -> str:
    return "standard input" if path == STDIN_PATH else str(path)


def raise_invalid_row(invalid_row: InvalidRow) -> None:
    raise invalid_row.located_error


def read_json_document(path: Path) -> Any:
    """Return the first JSON value in the file at `path`, or `{}` if it has none."""
    try:
        with open_stream(path) as stream:
            return next(json_stream.iter_json_values(stream), ("", {}))[1]
    except ReviewerError as error:
        raise error.prepend_location(str(path)) from None


def is_spreadsheet(stream: io.BufferedReader, path: Path) -> bool:
    """Return whether `stream` is delimited text or a workbook, i.e. neither JSON nor Parquet."""
    head = stream.peek()
    return not (
        head.startswith(PARQUET_MAGIC)
        or _JSON_START_PATTERN.match(head)
        or _get_format_suffix(path) in {".json", *_JSON_LINES_SUFFIXES}
    )


def read_input_file(
    stream: io.BufferedReader,
    path: Path,
    is_known_column: ColumnPredicate,
    on_invalid_row: InvalidRowHandler = raise_invalid_row,
    records_path: str = "",
) -> InputFile:
    """Decode `stream` as a spreadsheet, Parquet or JSON. Only the head rows are read eagerly.

    `is_known_column` identifies the header row of a spreadsheet, and the main table of a workbook.
    `records_path` locates the rows inside each JSON value.
    """
    if is_spreadsheet(stream, path):
        [worksheets, *_] = group_worksheets(read_worksheets(stream, is_known_column), is_known_column)
        return build_sheet_table(path, worksheets, on_invalid_row)
    if stream.peek().startswith(PARQUET_MAGIC):
        rows = _iter_parquet_rows(stream, path)
    else:
        is_json_lines = _is_json_lines(stream.peek(), path)
        rows = _iter_json_rows(
            json_stream.iter_json_lines(stream, on_invalid_row)
            if is_json_lines
            else json_stream.iter_json_values(stream, on_invalid_row),
            on_invalid_row,
        )
    input_file = replace_rows(InputFile(None if path == STDIN_PATH else path, [], ()), rows)
    return select_input_records(input_file, records_path) if records_path else input_file


def replace_rows(input_file: InputFile, rows: Iterable[tuple[str, InputRow]]) -> InputFile:
    """Return `input_file` with other `rows`, of which only the head rows are read eagerly."""
    remaining_rows = iter(rows)
    located_head_rows = list(islice(remaining_rows, HEAD_ROW_COUNT))
    return replace(
        input_file,
        head_rows=[row for _, row in located_head_rows],
        rows=chain(located_head_rows, remaining_rows),
        cell_rows=None,
    )


def select_input_records(input_file: InputFile, records_path: str) -> InputFile:
    """Return `input_file` with the records at `records_path` in each of its rows as its rows."""
    return replace_rows(input_file, select_records(input_file.rows, records_path, input_file.notices.append))


def _is_json_lines(head: bytes, path: Path) -> bool:
    first_line, _, remainder = head.lstrip().partition(b"\n")
    if first_line.startswith(b"["):
        return bool(remainder.strip()) and json_stream.is_json(first_line)
    if _get_format_suffix(path) in _JSON_LINES_SUFFIXES:
        return first_line.strip() != b"{" and b"}\r{" not in first_line
    return bool(remainder.strip()) and json_stream.is_json(first_line)


def _iter_json_rows(
    values: Iterable[tuple[str, Any]], on_invalid_row: InvalidRowHandler
) -> LocatedRowIterator:
    for location, value in values:
        if isinstance(value, dict):
            yield location, value
        elif isinstance(value, list):
            yield location, {"messages": value}
        else:
            on_invalid_row(
                InvalidRow(
                    location, ReviewerError("This is not a JSON object.", 'Write it as {"field": ...}.')
                )
            )


def build_sheet_table(
    path: Path, worksheets: list[Worksheet], on_invalid_row: InvalidRowHandler
) -> InputFile:
    """Return `worksheets` as one table.

    With several worksheets, each row has the union of their columns, and its sheet name in `SHEET_COLUMN`.
    """
    header = tuple(dict.fromkeys(name for worksheet in worksheets for name in worksheet.header))
    notices = [notice for worksheet in worksheets for notice in worksheet.notices]
    table = InputFile(None if path == STDIN_PATH else path, [], (), header, notices)
    if len(worksheets) > 1:
        blank_row = dict.fromkeys(header, "")
        rows = (
            (location, blank_row | {SHEET_COLUMN: worksheet.sheet_name} | row)
            for worksheet in worksheets
            for location, row in _iter_named_cells(worksheet, worksheet.iter_nonempty_rows(on_invalid_row))
        )
        return replace_rows(table, rows)
    [worksheet] = worksheets
    remaining_rows = worksheet.iter_nonempty_rows(on_invalid_row)
    head_rows = list(islice(remaining_rows, HEAD_ROW_COUNT))
    cell_rows = chain(head_rows, remaining_rows)
    return replace(
        table,
        head_rows=[row for _, row in _iter_named_cells(worksheet, head_rows)],
        rows=_iter_named_cells(worksheet, cell_rows),
        cell_rows=cell_rows,
        sheet_name=worksheet.sheet_name,
    )


def _iter_named_cells(worksheet: Worksheet, cell_rows: Iterable[tuple[int, list[str]]]) -> LocatedRowIterator:
    for row_number, cells in cell_rows:
        yield (
            format_row_location(worksheet.sheet_name, row_number),
            dict(zip(worksheet.header, cells, strict=True)),
        )


def _iter_parquet_rows(stream: io.BufferedReader, path: Path) -> LocatedRowIterator:
    try:
        # pyarrow is optional, and this first use resolves its lazy imports.
        open_parquet_file, read_errors = ParquetFile, (ArrowException, OSError)
    except ImportError:
        raise ReviewerError("Reading Parquet needs pyarrow.", "Install it: pip install pyarrow") from None
    can_seek = path.is_file() and path.suffix.lower() != ".gz"
    try:
        with open_parquet_file(path if can_seek else io.BytesIO(read_all_bytes(stream))) as parquet_file:
            rows = chain.from_iterable(
                batch.to_pylist() for batch in parquet_file.iter_batches(_PARQUET_ROWS_PER_BATCH)
            )
            for row_number, row in enumerate(rows, 1):
                # A JSON round trip gives dates, decimals and NaN the same types as in other containers.
                yield f"row {row_number}", msgspec.json.decode(msgspec.json.encode(row, enc_hook=str))
    except read_errors as error:
        raise ReviewerError(f"The Parquet file is corrupt: {error}.", "Export it again.") from None
