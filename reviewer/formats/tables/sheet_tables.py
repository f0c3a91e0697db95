"""Combine the sheets of a workbook into tables, and join rater sheets to the sheet that has the text."""

import re
from pathlib import Path

from msgspec.structs import replace

from reviewer.core.errors import ReviewerError, make_unknown_name_error
from reviewer.core.text import format_count
from reviewer.formats.containers.sources import build_sheet_table, replace_rows
from reviewer.formats.containers.spreadsheets import (
    SHEET_COLUMN,
    ColumnPredicate,
    Worksheet,
    group_worksheets,
)
from reviewer.formats.records import InputFile, InputRow, InvalidRowHandler
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.column_names import (
    OUTPUT_ROLES,
    UnassignedColumns,
    find_column,
    find_column_by_role,
    infer_score_source,
    is_bookkeeping_column,
    is_known_column_name,
    is_score_column,
)

_GENERIC_SHEET_NAME_PATTERN = re.compile(
    r"(sheet|table|data|label|rating|annotation|score|result|form responses)s? ?\d*", re.IGNORECASE
)


def build_workbook_tables(
    path: Path,
    worksheets: list[Worksheet],
    mapping: ColumnMapping,
    is_known_column: ColumnPredicate,
    on_invalid_row: InvalidRowHandler,
) -> list[InputFile]:
    """Return the tables in `worksheets`, those with text first. The first has a notice for each unread sheet.

    Sheets with similar headers form one table. `mapping.records_path` selects sheets by name.
    """
    all_names = [worksheet.sheet_name for worksheet in worksheets]
    if mapping.records_path:
        worksheets = _select_worksheets(worksheets, mapping.records_path)
    groups = group_worksheets(worksheets, is_known_column)
    tables = [build_sheet_table(path, group, on_invalid_row) for group in groups]
    text_indexes = [index for index, table in enumerate(tables) if _has_output(table, mapping)]
    primary_index = text_indexes[0] if text_indexes else 0
    text_table = tables[primary_index] if text_indexes else None
    selected = {
        index: _mark_rater_sheets(tables[index], has_text=bool(text_indexes)) for index in text_indexes or [0]
    }
    for index, table in enumerate(tables):
        if index in selected or not _has_scores(table, mapping, is_known_column):
            continue
        table = _mark_rater_sheets(_name_single_sheet(table), has_text=False)
        if _find_id_column(table, mapping):
            selected[index] = table
        elif text_table and len(groups[primary_index]) == 1:
            text_table = selected[primary_index] = replace(
                text_table, rows=list(text_table.rows), cell_rows=None
            )
            if joined_table := _join_to_text(table, text_table):
                selected[index] = joined_table
    read_names = {worksheet.sheet_name for index in selected for worksheet in groups[index]}
    if unread_names := [repr(name) for name in all_names if name not in read_names]:
        selected[primary_index].notices.append(
            f"Not read: the {'sheets' if unread_names[1:] else 'sheet'} {', '.join(unread_names)}."
            " --records SHEET reads one sheet alone."
        )
    return list(selected.values())


def _select_worksheets(worksheets: list[Worksheet], records_path: str) -> list[Worksheet]:
    names = [worksheet.sheet_name for worksheet in worksheets]
    if names == [""]:
        raise ReviewerError("A CSV or TSV file has no sheets or nested records.", "Remove --records.")
    if (name := find_column(records_path, names)) is None:
        raise make_unknown_name_error("sheet", records_path, names)
    return [worksheets[names.index(name)]]


def _find_mapped_column(table: InputFile, mapping: ColumnMapping, role: str) -> str | None:
    name = mapping.fields_by_role.get(role, "")
    return find_column(name, table.header) or find_column(name.partition("+")[0], table.header)


def _has_output(table: InputFile, mapping: ColumnMapping) -> bool:
    return any(
        _find_mapped_column(table, mapping, role) or find_column_by_role(table.header, role)
        for role in OUTPUT_ROLES
    )


def _find_id_column(table: InputFile, mapping: ColumnMapping) -> str | None:
    return _find_mapped_column(table, mapping, "id") or find_column_by_role(table.header, "id")


def _has_scores(table: InputFile, mapping: ColumnMapping, is_known_column: ColumnPredicate) -> bool:
    """Return whether `table` has scores, and not merely small numbers, as a sheet of totals or hours does.

    Ratings under unknown names count only on several sheets with the same header, or on a rater's sheet.
    """
    columns = UnassignedColumns(table.header, table.head_rows, set())
    is_raters_table = (
        not table.sheet_name
        or infer_score_source(table.sheet_name)
        or find_column(table.sheet_name, (*mapping.raters, *mapping.judges))
        or columns.find_by_role("rater")
    )
    return any(
        is_score_column(name)
        or find_column_by_role([name], "score")
        or (is_known_column(name) and not is_known_column_name(name))
        or (is_raters_table and columns.has_ratings(name) and not is_bookkeeping_column(name))
        for name in columns.names
    )


def _name_single_sheet(table: InputFile) -> InputFile:
    """Add the sheet name to each row of a one-sheet `table`, unless the name cannot be a rater's."""
    if not table.sheet_name or _GENERIC_SHEET_NAME_PATTERN.fullmatch(table.sheet_name):
        return table
    sheet_cell = {SHEET_COLUMN: table.sheet_name}
    return replace_rows(table, ((location, sheet_cell | row) for location, row in table.rows))


def _mark_rater_sheets(table: InputFile, has_text: bool) -> InputFile:
    """Set `rater_sheet_columns` if each sheet of `table` is one rater's, and not one batch of traces.

    Sheets with text are raters' if they start with the same text.
    """
    if not table.head_rows or SHEET_COLUMN not in table.head_rows[0] or SHEET_COLUMN in table.header:
        return table
    if has_text:
        table = replace(table, rows=list(table.rows))
        output_column = find_column_by_role(table.header, *OUTPUT_ROLES) or table.header[0]
        sheets_by_text: dict[str, set[str]] = {}
        for _, row in table.rows:
            sheets_by_text.setdefault(row[output_column], set()).add(row[SHEET_COLUMN])
        if 2 * sum(len(names) > 1 for names in sheets_by_text.values()) <= len(sheets_by_text):
            return table
    return replace(table, rater_sheet_columns=table.header)


def _join_to_text(table: InputFile, text_table: InputFile) -> InputFile | None:
    """Add the columns of `text_table` to the rows of `table`, which has no id column.

    Rows are matched by a shared column of unique values or else, if every sheet has a row for each text, by
    position. Return None if neither applies.
    """
    text_rows = [row for _, row in text_table.rows]
    rows = list(table.rows)
    key_columns = next(
        (
            (column, text_column)
            for column in table.header
            if (text_column := find_column(column, text_table.header))
            and len({row[text_column] for row in text_rows}) == len(text_rows)
        ),
        None,
    )
    if key_columns:
        text_rows_by_key = {row[key_columns[1]].strip(): row for row in text_rows}
        matches = [text_rows_by_key.get(row[key_columns[0]].strip()) for _, row in rows]
        method = f"the column {key_columns[0]!r}"
    else:
        matches, method = _match_by_position(rows, list(text_table.rows)), "position"
    if unmatched := [location for (location, _), match in zip(rows, matches, strict=True) if match is None]:
        if key_columns:
            raise ReviewerError(
                f"{unmatched[0]}: No row of sheet {text_table.sheet_name!r} has this {key_columns[0]}"
                f" ({format_count(len(unmatched), 'row')} in all).",
                "Correct it, or remove the row.",
            )
        return None
    joined_rows = (
        (location, row | (match or {})) for (location, row), match in zip(rows, matches, strict=True)
    )
    return replace(
        replace_rows(table, joined_rows),
        header=tuple(dict.fromkeys((*text_table.header, *table.header))),
        notices=[f"Ratings are matched to the rows of sheet {text_table.sheet_name!r} by {method}."],
    )


def _match_by_position(
    rows: list[tuple[str, InputRow]], text_rows: list[tuple[str, InputRow]]
) -> list[InputRow | None]:
    """Return the text row in the position of each of `rows`, or None if its sheet does not line up.

    A sheet lines up if it has as many rows as there are texts, or if it ends in the same row and leaves
    some rows blank.
    """
    locations_by_sheet: dict[str, list[str]] = {}
    for location, _ in rows:
        sheet, _, row_number = location.rpartition(" ")
        locations_by_sheet.setdefault(sheet, []).append(row_number)
    text_rows_by_number = {location.rpartition(" ")[2]: row for location, row in text_rows}
    matches: list[InputRow | None] = []
    for row_numbers in locations_by_sheet.values():
        if len(row_numbers) == len(text_rows):
            matches += [row for _, row in text_rows]
        elif row_numbers[-1] == next(reversed(text_rows_by_number), None):
            matches += map(text_rows_by_number.get, row_numbers)
        else:
            matches += [None] * len(row_numbers)
    return matches
