"""Reshape a file that does not have one trace or one label per row."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.signals import is_flag_set
from reviewer.core.text import format_count
from reviewer.formats import json_access
from reviewer.formats.containers.record_paths import list_record_paths
from reviewer.formats.containers.sources import replace_rows
from reviewer.formats.messages.parser import is_conversation_entry, is_message
from reviewer.formats.records import InputFile, InputRow, LocatedRowList
from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.column_names import (
    OUTPUT_ROLES,
    UnassignedColumns,
    find_column,
    find_column_by_role,
    is_known_column_name,
    is_score_column,
)
from reviewer.formats.tables.remedies import Candidate, MappingError
from reviewer.formats.tables.surveys import reshape_survey

_CONVERSATION_ID_COLUMNS = (
    "conversation_id",
    "session_id",
    "thread_id",
    "chat_id",
    "dialogue_id",
    "trace_id",
)
_MIN_KEYED_SCORE_COUNT = 3
_MESSAGE_FIELDS = {"role", "content", "text", "parts", "name", "tool_calls", "tool_call_id", "function_call"}
_WINNER_COLUMNS = {
    **{name.format(side): side for name in ("winner_model_{}", "winner_{}", "{}_winner") for side in "ab"},
    **dict.fromkeys(("winner_tie", "tie"), "tie"),
}


def reshape_table(input_file: InputFile, mapping: ColumnMapping, criteria: Sequence[Criterion]) -> InputFile:
    """Return `input_file` with one trace or one label per row.

    This converts one message per row, column-oriented JSON, an object of scores by id, a row list wrapped in
    an object, survey exports and one column per winner. Raise `MappingError` if a document may be one trace
    or a wrapper of many.
    """
    rows: LocatedRowList = []
    if _has_one_message_per_row(input_file.head_rows):
        rows = _group_message_rows(input_file)
    elif len(input_file.head_rows) == 1 and not input_file.header and not mapping.records_path:
        [document] = input_file.head_rows
        rows = (
            _transpose_columns(document)
            or _list_keyed_scores(document)
            or _unwrap_row_list(document, mapping, input_file.notices)
        )
        if not rows:
            _require_single_record(document, mapping)
    if rows:
        input_file = replace(replace_rows(input_file, rows), header=())
    return _merge_winner_columns(reshape_survey(input_file, mapping, criteria))


def _merge_winner_columns(input_file: InputFile) -> InputFile:
    """Replace flag columns such as `winner_model_a` and `winner_model_b` by one column, `winner`."""
    columns = input_file.header or tuple(next(iter(input_file.head_rows), ()))
    sides = {
        column: _WINNER_COLUMNS[column.casefold()]
        for column in columns
        if column.casefold() in _WINNER_COLUMNS
    }
    if not {"a", "b"} <= set(sides.values()) or find_column_by_role(columns, "value"):
        return input_file

    def merge_flags(row: InputRow) -> InputRow:
        winners = {side for column, side in sides.items() if is_flag_set(row.pop(column, None))}
        return row | {"winner": "tie" if len(winners) > 1 else "".join(winners)}

    return replace(
        replace_rows(input_file, ((location, merge_flags(row)) for location, row in input_file.rows)),
        header=input_file.header and (*(column for column in columns if column not in sides), "winner"),
    )


def _has_one_message_per_row(head_rows: list[InputRow]) -> bool:
    """Return whether each row is a message. `role` alone is ambiguous: it may be a persona's or rater's."""
    return bool(head_rows) and all(
        "role" in row
        and is_message(row)
        and "value" not in row
        and not find_column_by_role(list(row), "output", "input")
        for row in head_rows
    )


def _group_message_rows(input_file: InputFile) -> LocatedRowList:
    """Group message rows by conversation id. Without an id column, the file is one conversation."""
    id_column = next(
        filter(None, (find_column(name, list(input_file.head_rows[0])) for name in _CONVERSATION_ID_COLUMNS)),
        "",
    )
    if unread_columns := [
        column
        for column in input_file.head_rows[0]
        if column
        and column != id_column
        and column.casefold() not in _MESSAGE_FIELDS
        and not is_score_column(column)
    ]:
        input_file.notices.append(f"Not read: {', '.join(unread_columns)}.")
    conversations: dict[str, tuple[str, InputRow]] = {}
    for location, row in input_file.rows:
        conversation_id = json_access.to_text(row.get(id_column)) if id_column else ""
        _, conversation = conversations.setdefault(
            conversation_id, (location, {"id": conversation_id, "messages": []})
        )
        conversation["messages"].append(row)
        # The last message is the output, so later scores override earlier ones.
        conversation |= {
            column: cell for column, cell in row.items() if is_score_column(column) and cell != ""
        }
    return list(conversations.values())


def _transpose_columns(document: InputRow) -> LocatedRowList:
    """Convert column-oriented JSON to rows, or return `[]` if `document` is not column-oriented.

    A column is a list of cells or, as pandas writes by default, an object keyed by row number.
    """
    columns = [
        list(cells.values())
        if isinstance(cells, dict) and all(map(str.isdecimal, cells))
        else json_access.as_list(cells)
        for cells in document.values()
    ]
    has_texts = any(isinstance(cell, str) for cells in columns for cell in cells[:1])
    if len(columns) < 2 or len(set(map(len, columns))) > 1 or not has_texts:
        return []
    rows = enumerate(zip(*columns, strict=True), 1)
    return [(f"row {number}", dict(zip(document, cells, strict=True))) for number, cells in rows]


def _list_keyed_scores(document: InputRow) -> LocatedRowList:
    """Convert an object such as `{"t1": "pass", "t2": "fail"}` to rows, or return `[]` for any other."""
    if len(document) < _MIN_KEYED_SCORE_COUNT or not all(
        any(map(str.isdigit, key)) and not is_known_column_name(key) and not isinstance(value, dict | list)
        for key, value in document.items()
    ):
        return []
    rows = [{"id": key, "label": value} for key, value in document.items()]
    columns = UnassignedColumns(["label"], rows, set())
    has_scores = columns.has_ratings("label") or columns.has_categories("label")
    return [(f"key {row['id']!r}", row) for row in rows] if has_scores else []


def _unwrap_row_list(document: InputRow, mapping: ColumnMapping, notices: list[str]) -> LocatedRowList:
    """Return the only list of rows in `document`, or `[]` if there is none or it has other trace fields."""
    list_keys = [key for key, value in document.items() if json_access.filter_dicts(value)]
    if len(list_keys) != 1 or any(map(is_known_column_name, document.keys() - {"metadata", "meta", "id"})):
        return []
    [key] = list_keys
    rows = document[key]
    if is_message(rows[0]) or rows != json_access.filter_dicts(rows) or _is_mapped_through(key, mapping):
        return []
    if unread_keys := [name for name in document if name != key]:
        notices.append(f"Not read, outside {key}: {', '.join(unread_keys)}.")
    return [(f"{key}, item {number}", row) for number, row in enumerate(rows, 1)]


def _is_mapped_through(path: str, mapping: ColumnMapping) -> bool:
    return any(field.startswith((f"{path}.", f"{path}[")) for field in mapping.named_fields)


def _require_single_record(document: InputRow, mapping: ColumnMapping) -> None:
    """Raise `MappingError` if reading `document` as one trace would leave a list of traces unread."""
    if not (mapping.named_fields or find_column_by_role(list(document), *OUTPUT_ROLES)):
        return  # it is not read as one trace either
    for path, count in list_record_paths(document).items():
        records = json_access.filter_dicts(json_access.get_nested(document, *path.split(".")))
        if count < 2 or not records or is_conversation_entry(records[0]):
            continue
        fields = list(records[0])
        has_traces = find_column_by_role(fields, "messages") or (
            find_column_by_role(fields, "input", "instruction") and find_column_by_role(fields, *OUTPUT_ROLES)
        )
        if (has_traces and not is_known_column_name(path.partition(".")[0])) or _is_mapped_through(
            path, mapping
        ):
            prefix_pattern = re.compile(rf"^{re.escape(path)}(\.\d+|\[\d+\])\.")
            fields_by_role = {
                role: prefix_pattern.sub("", field) for role, field in mapping.fields_by_role.items()
            }
            raise MappingError(
                f"The file has {format_count(count, 'record')} at {path}, and would be read as one trace.",
                f"Add --records {path} to read each record, or --records . to read the file as one trace.",
                [
                    Candidate(
                        replace(mapping, records_path=path, fields_by_role=fields_by_role),
                        "each record is a trace",
                    ),
                    Candidate(replace(mapping, records_path="."), "the whole file is one trace"),
                ],
            )
