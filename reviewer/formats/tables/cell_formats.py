"""Rewrite the dates and numbers of a table in one notation, deciding it from the whole column."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from reviewer.core.parsing import list_date_readings, list_number_readings
from reviewer.formats.periods import is_timestamp_key
from reviewer.formats.records import InputRow
from reviewer.formats.tables.column_mapping import ColumnMapping, TableSchema
from reviewer.formats.tables.column_names import normalize_column_name
from reviewer.formats.tables.remedies import Candidate, MappingError

type LocatedRows = Iterable[tuple[str, InputRow]]
type CellReader = Callable[[str], Mapping[Any, str]]
"""Return the standard text of a cell under each notation with which it is valid."""

_NUMERIC_DATE_PATTERN = re.compile(r"\s*(\d\d?([./-])\d\d?\2(?:\d{4}|\d\d))(?:,?\s+(.*))?")
_MEASUREMENT_PATTERN = re.compile(r"(^|_)(latency|cost|duration|seconds|tokens|price|ms|usd)(_|$)")


def standardize_cells(
    rows: LocatedRows,
    sample_rows: list[InputRow],
    schema: TableSchema,
    mapping: ColumnMapping,
    on_notice: Callable[[str], None],
) -> LocatedRows:
    """Return `rows` with ISO dates and decimal points in the stored columns that have another notation.

    Raise `MappingError`, while iterating, if every date of the labels is valid in both orders. Such a column
    of metadata is kept as text, with a notice.
    """
    metadata_columns = schema.metadata_columns if schema.has_traces else ()
    fields = schema.fields_by_role
    for column in (*filter(is_timestamp_key, metadata_columns), *filter(None, [fields.get("at")])):
        if any(_NUMERIC_DATE_PATTERN.fullmatch(str(row.get(column))) for row in sample_rows):
            on_ambiguous_date = (
                _make_date_error_handler(column, mapping)
                if column == fields.get("at")
                else _make_date_notice_handler(column, on_notice)
            )
            rows = _standardize_column(rows, column, _read_date, mapping.date_order, on_ambiguous_date)
    measurement_columns = [
        name for name in metadata_columns if _MEASUREMENT_PATTERN.search(normalize_column_name(name))
    ]
    for column in (*measurement_columns, *filter(None, [fields.get("seconds")])):
        if any(isinstance(cell := row.get(column), str) and "," in cell for row in sample_rows):
            rows = _standardize_column(
                rows, column, _read_number, None, _make_number_handler(column, on_notice)
            )
    return rows


def _read_date(cell: str) -> Mapping[Any, str]:
    match = _NUMERIC_DATE_PATTERN.fullmatch(cell)
    readings = list_date_readings(match[1]) if match else {}
    time_text = match and match[3]
    return {order: f"{day.date()} {time_text or ''}".strip() for order, day in readings.items()}


def _read_number(cell: str) -> Mapping[Any, str]:
    return {mark: f"{number:.15g}" for mark, number in list_number_readings(cell).items()}


def _standardize_column(
    rows: LocatedRows,
    column: str,
    read_cell: CellReader,
    notation: str | None,
    on_ambiguous_cell: Callable[[str, str], None],
) -> Iterator[tuple[str, InputRow]]:
    """Rewrite `column` in each of `rows`, holding rows back until a cell shows the column's `notation`."""
    held_rows: list[tuple[str, InputRow, Mapping[Any, str]]] = []
    for location, row in rows:
        readings = read_cell(cell) if isinstance(cell := row.get(column), str) else {}
        if notation is None and len(readings) == 1:
            [notation] = readings
        held_rows.append((location, row, readings))
        if notation or len(set(held_rows[0][2].values())) < 2:
            for held_location, held_row, held_readings in held_rows:
                if held_readings:
                    held_row[column] = held_readings.get(notation) or next(iter(held_readings.values()))
                yield held_location, held_row
            held_rows.clear()
    if held_rows:
        on_ambiguous_cell(held_rows[0][0], held_rows[0][1][column])
        yield from ((location, row) for location, row, _ in held_rows)


def _make_date_error_handler(column: str, mapping: ColumnMapping) -> Callable[[str, str], None]:
    def raise_ambiguous_date(location: str, cell: str) -> None:
        raise MappingError(
            f"{location}: The date {cell!r} in {column!r} is ambiguous: no row shows whether the day or the"
            " month comes first.",
            "Add --date-order day-first or --date-order month-first.",
            [
                Candidate(replace(mapping, date_order="day-first"), "the day comes first"),
                Candidate(replace(mapping, date_order="month-first"), "the month comes first"),
            ],
        )

    return raise_ambiguous_date


def _make_date_notice_handler(column: str, on_notice: Callable[[str], None]) -> Callable[[str, str], None]:
    return lambda location, cell: on_notice(
        f"{location}: The date {cell!r} in {column!r} is ambiguous, so the column is kept as text. For"
        " reports by date, a file's first import needs --date-order day-first or month-first."
    )


def _make_number_handler(column: str, on_notice: Callable[[str], None]) -> Callable[[str, str], None]:
    return lambda location, cell: on_notice(
        f"{location}: {cell!r} in {column!r} is ambiguous, as the comma may be a decimal mark or a thousands"
        " separator, so it is kept as text."
    )
