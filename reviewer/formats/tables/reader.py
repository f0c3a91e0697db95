"""Read a table of traces, labels or verdicts: the three native files, or any similar layout."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from reviewer.core.criterion import Criterion
from reviewer.core.errors import ReviewerError
from reviewer.formats import json_access
from reviewer.formats.containers.spreadsheets import SHEET_COLUMN
from reviewer.formats.records import ImportedTrace, ImportNotice, ImportRecord, InputFile, InputRow, map_rows
from reviewer.formats.score_values import is_blank, parse_numeric_answer
from reviewer.formats.tables.column_mapping import (
    KEY_SEPARATOR,
    ColumnMapping,
    TableSchema,
    infer_table_schema,
)
from reviewer.formats.tables.column_names import (
    MTURK_ANSWER_PREFIX,
    TEXT_ROLES,
    infer_file_source,
    is_summary_label,
)
from reviewer.formats.tables.remedies import Candidate, MappingError
from reviewer.formats.tables.reshaping import reshape_table
from reviewer.formats.tables.row_parser import parse_row_id, parse_row_scores, parse_row_trace
lazy from reviewer.formats.tables.cell_formats import standardize_cells
lazy from reviewer.formats.tables.guessing import guess_input_field, make_unrecognized_format_error

_MAX_CACHED_SCHEMA_COUNT = 1000
_MAX_KEY_CANDIDATE_COUNT = 4
_PATH_SEGMENT_PATTERN = re.compile(r"[^.\[\]]+")
_ANSWER_KEY_ROLES = ("rater", "judge", "criterion", "probe", "purpose")


class TableReader:
    """A parser of table rows into import records.

    JSON rows may have different fields, so a schema is inferred for each set of fields.
    """

    def __init__(self, input_file: InputFile, mapping: ColumnMapping, criteria: Sequence[Criterion]) -> None:
        self.input_file = input_file = reshape_table(input_file, mapping, criteria)
        self.mapping = mapping
        self.criteria = criteria
        self.file_source = infer_file_source(input_file.path.name) if input_file.path else None
        self.has_text_cells = bool(input_file.header)
        self.nested_fields = [
            field
            for name in mapping.named_fields
            for field in name.split(KEY_SEPARATOR)
            if ("." in field or "[" in field) and name not in input_file.header
        ]
        self.sample_rows = [self.promote_nested_fields(row) for row in input_file.head_rows]
        self.schema_cache: dict[tuple[str, ...], TableSchema] = {}
        columns = input_file.header or (column for row in self.sample_rows for column in row)
        promoted_fields = [
            field for field in self.nested_fields if any(field in row for row in self.sample_rows)
        ]
        self.schema = self._infer_schema(tuple(dict.fromkeys((*columns, *promoted_fields))))
        self.has_sheet_authors = any(SHEET_COLUMN in row for row in self.sample_rows)
        # Whether each row holds one author's answers, so that a trace spans several rows.
        self.has_author_rows = any(
            not column.author
            and (
                self.has_sheet_authors
                or self.schema.fields_by_role.keys() & {"rater", "judge"}
                or column.field.startswith(MTURK_ANSWER_PREFIX)
            )
            for column in self.schema.score_columns
        )
        self.has_partial_rows = (
            self.has_author_rows
            or "criterion" in self.schema.fields_by_role
            or bool(input_file.rater_sheet_columns)
        )
        self.first_rows: dict[int, tuple[str, tuple[int, ...]]] = {}  # by the hash of (trace, author)
        self.answer_key_fields = [
            field for role, field in self.schema.fields_by_role.items() if role in _ANSWER_KEY_ROLES
        ]
        # Without an author column, rows with text that differ elsewhere are simply different traces.
        is_keyed = self.schema.fields_by_role.keys() & {"rater", "judge"} or not (
            self.schema.has_traces or self.has_author_rows
        )
        self.compared_columns = (
            self.schema.distinguishing_columns if is_keyed and not mapping.allow_repeats else []
        )

    @property
    def is_importable(self) -> bool:
        """Whether the table has complete traces, or scores with the ids or inputs of their traces."""
        schema = self.schema
        return schema.has_output or (
            not schema.has_traces
            and bool(schema.score_columns)
            and ("id" in schema.fields_by_role or schema.is_joined_by_input)
        )

    def make_unrecognized_error(self) -> MappingError:
        return make_unrecognized_format_error(
            self.sample_rows, self.input_file.header, self.schema, self.mapping, self.file_source
        )

    def make_missing_id_error(self) -> MappingError:
        """Return the error for a table with one label per row and no column that identifies the trace."""
        return MappingError(
            "The file has one label per row, but no trace id column.",
            "Name it with --map id=COLUMN.",
            [
                Candidate(self.mapping.add_fields(id=column))
                for column in self.schema.distinguishing_columns[:_MAX_KEY_CANDIDATE_COUNT]
            ],
        )

    def iter_records(self) -> Iterator[ImportRecord]:
        """Yield the notices and the records of each row."""
        self._require_input()
        self._require_known_source()
        notices = self.input_file.notices
        yield from map(ImportNotice, (*notices, *self.schema.notices))
        rows = standardize_cells(
            self.input_file.rows, self.sample_rows, self.schema, self.mapping, notices.append
        )
        yield from map_rows(rows, self._parse_row)
        yield from map(ImportNotice, notices)  # including those that reading the rows added

    def _require_input(self) -> None:
        """Raise `MappingError` if the traces would have no input, although a column may hold it."""
        schema, mapping = self.schema, self.mapping
        if (
            not schema.has_output
            or schema.fields_by_role.keys() & {"input", "instruction", "messages"}
            or mapping.fields_by_role.keys() & TEXT_ROLES
        ):
            return
        if field := guess_input_field(self.sample_rows, schema):
            raise MappingError(
                f"The traces would have no input, and {field!r} may be it.",
                "Name the input with --map input=FIELD, or add --map input= if there is none.",
                [
                    Candidate(mapping.add_fields(input=field), f"{field} is the input"),
                    Candidate(mapping.add_fields(input=""), "there is no input"),
                ],
            )

    def _require_known_source(self) -> None:
        """Raise `MappingError` if scores without an author would become labels in a judge's file."""
        mapping = self.mapping
        fields = [
            column.field
            for column in self.schema.score_columns
            if column.kind == "human" and not column.author
        ]
        if not (fields and self.file_source == "judge") or (
            self.has_author_rows or mapping.default_author or mapping.judges
        ):
            return
        raise MappingError(
            f"The file is named like a judge's output, and does not say who gave {', '.join(fields)}.",
            "Add --by judge for a judge's verdicts, or --by NAME for a person's labels.",
            [
                Candidate(replace(mapping, default_author="judge"), "a judge gave them"),
                Candidate(replace(mapping, default_author="human"), "a person gave them"),
            ],
        )

    def _parse_row(self, row: InputRow, location: str) -> Sequence[ImportRecord]:
        has_text_cells = self.has_text_cells
        if self.nested_fields:
            row = self.promote_nested_fields(row)
        if has_text_cells and (notice := self.describe_unread_row(row, location)):
            return [ImportNotice(notice)]
        schema = (
            self.schema
            if has_text_cells
            else self.schema_cache.get(tuple(row)) or self._infer_row_schema(row)
        )
        if self.compared_columns:
            self.require_unique_key(row, location)
        if self.schema.is_joined_by_input:
            input_field = schema.fields_by_role["input"]
            if not (input_text := json_access.to_text(row.get(input_field))):
                raise ReviewerError(
                    "The row has neither a trace id nor an input.", f"Fill in {input_field!r}."
                )
            return [
                replace(score, input_text=input_text)
                for score in parse_row_scores(row, schema, self.mapping, "", location, has_text_cells)
            ]
        if not self.schema.has_traces:
            if not (trace_id := parse_row_id(row, schema, has_text_cells)):
                raise ReviewerError(
                    "The row has no trace id.", f"Fill in {self.schema.fields_by_role['id']!r}."
                )
            return parse_row_scores(row, schema, self.mapping, trace_id, location, has_text_cells)
        scores = (
            tuple(parse_row_scores(row, schema, self.mapping, "", location, has_text_cells))
            if schema.score_columns
            else ()
        )
        trace, id_is_stable = parse_row_trace(row, schema, has_text_cells), schema.has_trace_id
        id_is_unique = id_is_stable and not has_text_cells
        return [
            ImportedTrace(
                trace, location, scores, (), id_is_unique, id_is_stable, True, self.has_partial_rows
            )
        ]

    def describe_unread_row(self, row: InputRow, location: str) -> str:
        """Return a notice if the text `row` is a totals row or lies outside the table, and otherwise ""."""
        for first_column, first_cell in row.items():
            if (
                first_cell
                and first_column.partition("#")[0]
                and (first_column != SHEET_COLUMN or not self.has_sheet_authors)
            ):
                break
        else:
            return f"Not read: {location}, whose cells are outside the table."
        if not is_summary_label(first_cell):
            return ""
        is_answer = first_column == self.schema.fields_by_role.get("criterion") or any(
            column.field == first_column for column in self.schema.score_columns
        )
        other_cells = (cell for column, cell in row.items() if column not in (first_column, SHEET_COLUMN))
        if is_answer or not all(
            is_blank(cell) or parse_numeric_answer(str(cell).rstrip("%")) is not None for cell in other_cells
        ):
            return ""
        return f"The totals in {location} are skipped."

    def require_unique_key(self, row: InputRow, location: str) -> None:
        """Raise `MappingError` if an author has an earlier row for this trace that describes another one."""
        fields = self.schema.fields_by_role
        key_cells = [str(row.get(fields[role])) for role in TEXT_ROLES if role in fields]
        key_cells += [str(row.get(field)) for field in (*self.answer_key_fields, SHEET_COLUMN)]
        key = hash((parse_row_id(row, self.schema, self.has_text_cells), *key_cells))
        cells = tuple(json_access.format_cell(row.get(column)) for column in self.compared_columns)
        cell_hashes = tuple(map(hash, cells))
        first_location, first_hashes = self.first_rows.setdefault(key, (location, cell_hashes))
        if cell_hashes != first_hashes:
            compared_hashes = zip(self.compared_columns, cell_hashes, first_hashes, strict=True)
            columns = [column for column, new, old in compared_hashes if new != old]
            author = row.get(fields.get("rater") or fields.get("judge", "\0")) or "The file"
            raise self._make_repeated_key_error(json_access.format_cell(author), first_location, columns)

    def _make_repeated_key_error(self, author: str, first_location: str, columns: list[str]) -> MappingError:
        """Return the error for two rows of `author` with the same key, which differ in `columns`."""
        id_fields = [field for field in [self.schema.fields_by_role.get("id")] if field]
        keys = [KEY_SEPARATOR.join((*id_fields, column)) for column in columns[:_MAX_KEY_CANDIDATE_COUNT]]
        return MappingError(
            f"{author} answered for the same {' '.join(id_fields) or 'text'} in {first_location},"
            f" but the two rows differ in {', '.join(columns)}.",
            f"If they are different traces, name a composite key, as in --map id={keys[0]},"
            " here and when importing the traces.",
            [Candidate(self.mapping.add_fields(id=key)) for key in keys],
        )

    def _infer_row_schema(self, row: InputRow) -> TableSchema:
        """Infer and cache the schema of a JSON `row`. An absent score field is treated as a blank cell."""
        schema = self.schema
        optional_columns = (
            ()
            if schema.has_traces
            else (
                field
                for role, field in schema.fields_by_role.items()
                if role != "id" or not schema.key_fields
            )
        )
        columns = dict.fromkeys((*row, *optional_columns, *(column.field for column in schema.score_columns)))
        if len(self.schema_cache) >= _MAX_CACHED_SCHEMA_COUNT:
            self.schema_cache.clear()
        row_schema = self.schema_cache[tuple(row)] = self._infer_schema(tuple(columns))
        new_columns = [
            column for column in row_schema.metadata_columns if column not in schema.metadata_columns
        ]
        if (
            not schema.has_traces
            and (notice := f"Not read: {', '.join(new_columns)}.") not in self.input_file.notices
            and new_columns
        ):
            self.input_file.notices.append(notice)
        return row_schema

    def _infer_schema(self, columns: tuple[str, ...]) -> TableSchema:
        return infer_table_schema(
            columns, self.sample_rows, self.mapping, self.criteria, self.input_file.rater_sheet_columns
        )

    def promote_nested_fields(self, row: InputRow) -> InputRow:
        """Move the mapped nested fields to the top level of `row`, in place, and return `row`."""
        for field in self.nested_fields:
            if field not in row:
                _promote_nested_field(row, field)
        return row


def _promote_nested_field(row: InputRow, field: str) -> None:
    segments = _PATH_SEGMENT_PATTERN.findall(field)
    if not segments or segments[0] not in row:
        return
    parent: Any = None
    value = row[segments[0]] = json_access.parse_cell(row[segments[0]])
    for segment in segments[1:]:
        parent = json_access.parse_cell(value)
        try:
            value = parent[int(segment) if isinstance(parent, list) else segment]
        except LookupError, TypeError, ValueError:
            return
    row[field] = value
    if isinstance(parent, dict):  # avoid duplicating the value in the metadata
        del parent[segments[-1]]
