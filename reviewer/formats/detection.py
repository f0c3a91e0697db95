"""Detect the format of an input file and dispatch it to the reader for that format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.core.text import normalize_text
from reviewer.formats.containers.sources import (
    is_spreadsheet,
    read_input_file,
    select_input_records,
)
from reviewer.formats.containers.spreadsheets import SHEET_COLUMN, read_worksheets
from reviewer.formats.containers.streams import (
    ZIP_MAGIC,
    ignore_bytes_read,
    make_empty_file_error,
    open_stream,
)
from reviewer.formats.json_access import filter_dicts
from reviewer.formats.records import (
    MALFORMED_DATA_ERRORS,
    ImportNotice,
    ImportRecord,
    InputFile,
    InputFormat,
    InputRow,
    InvalidRow,
    InvalidRowHandler,
    make_malformed_row_error,
)
from reviewer.formats.tables.column_mapping import KEY_SEPARATOR, ColumnMapping
from reviewer.formats.tables.column_names import (
    SCORE_ROLES,
    find_column,
    find_column_by_role,
    is_known_column_name,
)
from reviewer.formats.tables.reader import TableReader
from reviewer.formats.tables.sheet_tables import build_workbook_tables
from reviewer.formats.vendors.registry import detect_vendor_format
lazy from reviewer.formats.vendors.inspect_log import read_inspect_archive

_NATIVE_SCORE_KEYS = {"trace_id", *SCORE_ROLES}
_NATIVE_TRACE_KEYS = {
    "id",
    "input",
    "messages",
    "output",
    "output_a",
    "output_b",
    "reference",
    "tools",
    "metadata",
}
_WORKBOOK_MARKERS = (b"[Content_Types].xml", b"xl/", b"mimetype")


class ParsedFile(Struct, frozen=True):
    """The detected format of an open file, and its lazily parsed records."""

    format: str
    records: Iterable[ImportRecord]
    column_roles: dict[str, str] = {}  # for a table, the role of each column
    is_table: bool = False  # tables are hand-edited, so a conflicting or unmatched row is an error
    merged_paths: list[Path] = []  # other files read together with this one; known after the first record
    tables: list[TableReader] = []  # the readers behind `records`, for a table or a workbook
    mapping: ColumnMapping = ColumnMapping()  # the mapping that was applied
    shape: str = ""  # a hash of the field names


@contextmanager
def open_parsed_file(
    path: Path,
    mapping: ColumnMapping,
    criteria: Sequence[Criterion],
    on_invalid_row: InvalidRowHandler,
    on_read: Callable[[int], None] = ignore_bytes_read,
    other_paths: Iterable[Path] = (),
    *,
    resolve_mapping: Callable[[str, ColumnMapping], ColumnMapping] = lambda _, mapping: mapping,
    scores_only: bool = False,
) -> Iterator[ParsedFile]:
    """Open `path`, detect its format and yield its records as a `ParsedFile`.

    A span export is merged with the files in `other_paths` that have the same format. `on_read` receives the
    number of bytes read so far. `resolve_mapping` receives the file's shape and `mapping`, and returns the
    mapping to apply. With `scores_only`, a table needs neither text nor ids.
    """
    expected_columns = [*mapping.named_fields, mapping.criterion, *(criterion.name for criterion in criteria)]

    def is_known_column(name: str) -> bool:
        return is_known_column_name(name) or bool(find_column(name, expected_columns))

    with open_stream(path, on_read) as stream:
        if _is_archive(stream):
            yield replace(_parse_archive(path), mapping=mapping)
            return
        if is_spreadsheet(stream, path):
            worksheets = read_worksheets(stream, is_known_column)
            shape = _compute_shape(name for worksheet in worksheets for name in worksheet.header)
            mapping = resolve_mapping(shape, mapping)
            expected_columns += mapping.named_fields
            input_files = build_workbook_tables(path, worksheets, mapping, is_known_column, on_invalid_row)
        else:
            input_file = read_input_file(stream, path, is_known_column, on_invalid_row)
            if not input_file.head_rows:
                raise make_empty_file_error()
            shape = _compute_shape(_iter_field_names(input_file.head_rows[0]))
            mapping = resolve_mapping(shape, mapping)
            input_files = [
                select_input_records(input_file, mapping.records_path) if mapping.records_path else input_file
            ]
        input_file = input_files[0]
        vendor_format = None if input_files[1:] else _detect_non_native_format(input_file)
        if vendor_format and _is_compatible_mapping(mapping, input_file, vendor_format):
            input_file = replace(
                input_file, fields_by_role=mapping.fields_by_role, default_author=mapping.default_author
            )
            parsed_file = _parse_vendor_file(input_file, vendor_format, other_paths, on_invalid_row)
        else:
            parsed_file = _parse_tables(input_files, mapping, criteria, scores_only)
        yield replace(parsed_file, mapping=mapping, shape=shape)


def _compute_shape(field_names: Iterable[str]) -> str:
    return hash_values(sorted(set(map(normalize_text, field_names))))


def _iter_field_names(row: InputRow) -> Iterator[str]:
    """Yield the keys of `row`, and those of the first record in each of its lists."""
    for key, value in row.items():
        yield key
        yield from (f"{key}.{name}" for record in filter_dicts(value)[:1] for name in record)


def _is_compatible_mapping(mapping: ColumnMapping, input_file: InputFile, vendor_format: InputFormat) -> bool:
    """Return whether the reader of `vendor_format` applies, because `mapping` names no field of a table."""
    if any(mapping.fields_by_role.values()):
        return vendor_format.has_custom_field_names and _is_content_only_mapping(mapping)
    return not any(_has_field(input_file, name) for name in mapping.named_fields)


def _has_field(input_file: InputFile, name: str) -> bool:
    """Return whether `input_file` has the field `name`, or the start of that path or composite key."""
    fields = input_file.header or list({field for row in input_file.head_rows for field in row})
    return any(
        find_column(part, fields) for part in (name, name.partition(".")[0], name.partition(KEY_SEPARATOR)[0])
    )


def _is_content_only_mapping(mapping: ColumnMapping) -> bool:
    """Return whether `mapping` names only trace fields: no score role, rater or judge."""
    return mapping.fields_by_role.keys() <= _NATIVE_TRACE_KEYS and not (mapping.raters or mapping.judges)


def _is_archive(stream: BufferedReader) -> bool:
    head = stream.peek()
    return head.startswith(ZIP_MAGIC) and not any(marker in head for marker in _WORKBOOK_MARKERS)


def _parse_archive(path: Path) -> ParsedFile:
    if not path.is_file() or path.suffix == ".gz":
        raise ReviewerError(
            "A zipped log cannot be read from a pipe or a gzip file.", "Give the path of the log."
        )
    return ParsedFile("Inspect", _translate_malformed_data_errors(lambda: read_log_archive(path)))


def read_log_archive(path: Path) -> Iterable[ImportRecord]:
    """Read the records of a zipped Inspect log."""
    return read_inspect_archive(path)


def _is_native_format(input_file: InputFile) -> bool:
    return all(
        row.keys() <= (_NATIVE_TRACE_KEYS if "id" in row else _NATIVE_SCORE_KEYS)
        for row in input_file.head_rows
    )


def _detect_non_native_format(input_file: InputFile) -> InputFormat | None:
    return None if _is_native_format(input_file) else detect_vendor_format(input_file)


def _parse_vendor_file(
    input_file: InputFile,
    input_format: InputFormat,
    other_paths: Iterable[Path],
    on_invalid_row: InvalidRowHandler,
) -> ParsedFile:
    merged_paths: list[Path] = []
    if input_format.is_multi_file:
        other_rows = (
            row
            for path in other_paths
            for row in _iter_rows_if_same_format(path, input_format, on_invalid_row, merged_paths)
        )
        input_file = replace(input_file, rows=chain(input_file.rows, other_rows))
    return ParsedFile(
        input_format.name,
        chain(
            _translate_malformed_data_errors(lambda: input_format.read(input_file)),
            map(ImportNotice, input_file.notices),
        ),
        merged_paths=merged_paths,
    )


def _iter_rows_if_same_format(
    path: Path, expected_format: InputFormat, on_invalid_row: InvalidRowHandler, merged_paths: list[Path]
) -> Iterator[tuple[str, InputRow]]:
    """Yield the rows of `path` and append it to `merged_paths`, if it has `expected_format`."""
    invalid_rows: list[InvalidRow] = []
    is_same_format = False
    try:
        with open_stream(path) as stream:
            input_file = read_input_file(stream, path, is_known_column_name, invalid_rows.append)
            if is_same_format := _detect_non_native_format(input_file) == expected_format:
                merged_paths.append(path)
                yield from ((f"{path} {location}".strip(), row) for location, row in input_file.rows)
    except ReviewerError as error:
        if is_same_format:  # an error in any other file is reported when that file is imported
            raise error.prepend_location(str(path)) from None
    for row in invalid_rows if is_same_format else ():
        on_invalid_row(replace(row, location=f"{path} {row.location}"))


def _parse_tables(
    input_files: list[InputFile], mapping: ColumnMapping, criteria: Sequence[Criterion], scores_only: bool
) -> ParsedFile:
    readers = []
    for input_file in input_files:
        if scores_only and not input_file.header:
            input_file = _extend_head_rows(input_file)
        readers.append(
            TableReader(
                input_file, _restrict_mapping(mapping, input_file, input_files, scores_only), criteria
            )
        )
    if scores_only:
        usable_readers = readers if any(reader.schema.score_columns for reader in readers) else []
    else:
        usable_readers = [reader for reader in readers if reader.is_importable]
    if readers[0] not in usable_readers:
        raise readers[0].make_unrecognized_error()
    for reader in readers:
        if reader not in usable_readers:
            names = ", ".join(filter(None, reader.input_file.header))
            readers[0].input_file.notices.append(f"Not read: the sheet with the columns {names}.")
    return ParsedFile(
        "table",
        chain.from_iterable(reader.iter_records() for reader in usable_readers),
        {
            column: role
            for reader in usable_readers
            for column, role in reader.schema.describe_columns().items()
        },
        is_table=True,
        tables=usable_readers,
    )


def _extend_head_rows(input_file: InputFile) -> InputFile:
    """Read all rows of a JSON file, and add to its head rows the first row with each other set of fields."""
    rows = list(input_file.rows)
    rows_by_fields = {tuple(row): row for _, row in reversed(rows[len(input_file.head_rows) :])}
    return replace(input_file, head_rows=[*input_file.head_rows, *rows_by_fields.values()], rows=rows)


def _restrict_mapping(
    mapping: ColumnMapping, table: InputFile, tables: list[InputFile], scores_only: bool
) -> ColumnMapping:
    """Return `mapping` without the names that are meant for another table or file of the import."""
    if not scores_only and table.head_rows and _is_native_format(table) and "id" in table.head_rows[0]:
        mapping = replace(mapping, raters=(), judges=())
    if len(tables) == 1:
        return mapping
    return replace(
        mapping,
        fields_by_role={
            role: name
            for role, name in mapping.fields_by_role.items()
            if _has_field(table, name) or not any(_has_field(other, name) for other in tables)
        },
        raters=tuple(name for name in mapping.raters if _may_have_author(table, name)),
        judges=tuple(name for name in mapping.judges if _may_have_author(table, name)),
    )


def _may_have_author(table: InputFile, name: str) -> bool:
    has_author_column = find_column_by_role(table.header, "rater", "judge") or any(
        SHEET_COLUMN in row for row in table.head_rows
    )
    return bool(has_author_column) or any(
        normalize_text(name) in normalize_text(column) for column in table.header
    )


def _translate_malformed_data_errors(
    read_records: Callable[[], Iterable[ImportRecord]],
) -> Iterator[ImportRecord]:
    """Yield from `read_records()`, re-raising `MALFORMED_DATA_ERRORS` as `ReviewerError`."""
    try:
        yield from read_records()
    except UnicodeDecodeError:
        raise
    except MALFORMED_DATA_ERRORS as error:
        raise make_malformed_row_error(error) from None
