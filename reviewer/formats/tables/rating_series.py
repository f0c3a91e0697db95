"""Collect the scores of a parsed file as one series of cells per author and criterion, without a project.

A table goes through the schema and the row parser of `import`. For speed, each distinct combination of
cells is parsed once.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, count, filterfalse
from operator import itemgetter
from typing import cast

from msgspec import Struct, field
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.core.hashing import hash_values
from reviewer.formats.containers.sources import raise_invalid_row
from reviewer.formats.containers.spreadsheets import SHEET_COLUMN, format_row_location
from reviewer.formats.json_access import format_cell, to_text
from reviewer.formats.records import (
    ImportedScore,
    ImportedTrace,
    ImportNotice,
    ImportRecord,
    InvalidRow,
    ScoreSource,
)
from reviewer.formats.score_values import normalize_answer
from reviewer.formats.tables.column_names import PAIR_MODEL_COLUMNS, TEXT_ROLES, is_summary_label
from reviewer.formats.tables.reader import TableReader
from reviewer.formats.tables.row_parser import parse_row_scores
from reviewer.formats.tables.score_columns import ScoreColumn

FAILED_VERDICT = "\0failed"
"""Sentinel for a failed verdict. It is not a value of any scale."""

NOT_BLIND_NOTICE = "Labels that were not blind, or that correct a verdict, are left out."

_CONTEXT_ROLES = ("rater", "rater_kind", "judge", "error", "probe", "purpose", "blind")
_UNNAMED_RATER = "human"

type Answer = tuple[ScoreSource, str, str, str]
"""(source, author, criterion, cell)"""


class RatingSeries(Struct):
    """The unparsed cells of one author on one criterion. Each list has one entry per row."""

    kind: ScoreSource
    author: str
    criterion: str
    format_location: Callable[[int], str]  # of a row index
    cells: list[str] = field(default_factory=list)
    item_indexes: Sequence[int] = field(default_factory=list)
    row_indexes: Sequence[int] = field(default_factory=list)


class RatingCollector:
    """The series of one file, whose items are its traces."""

    def __init__(self) -> None:
        self.series: list[RatingSeries] = []
        self.groups: list[str] = []  # for each item, its input or question id, or ""
        self.item_indexes_by_key: dict[Hashable, int] = {}
        self.notices: list[str] = []

    def add_tables(self, readers: Sequence[TableReader]) -> None:
        has_shared_ids = len(readers) > 1 and all("id" in reader.schema.fields_by_role for reader in readers)
        for reader in readers:
            table = _CellTable(reader)
            self.notices += [*reader.input_file.notices, *table.notices]
            if reader.schema.score_columns and table.rows:
                is_keyed = reader.has_author_rows or len(readers) > 1
                item_indexes = (
                    self._index_items(table, has_shared_ids) if is_keyed else self._index_rows(table)
                )
                for column in reader.schema.score_columns:
                    self._add_column(table, column, item_indexes)

    def add_records(self, records: Iterable[ImportRecord]) -> None:
        """Collect the scores in the `records` of another tool's format."""
        scores: list[tuple[Hashable, ImportedScore]] = []
        keys_by_id: dict[str, Hashable] = {}
        groups_by_key: dict[Hashable, str] = {}
        for record in records:
            if isinstance(record, ImportedTrace):
                trace = record.trace
                key: Hashable = (
                    trace.id,
                    hash_values(trace.messages, trace.output, trace.output_a, trace.output_b),
                )
                keys_by_id |= dict.fromkeys((trace.id, *record.aliases), key)
                groups_by_key[key] = trace.group_hash if trace.id or trace.user_turns else ""
                scores += [
                    (key, replace(score, place=score.place or record.location)) for score in record.scores
                ]
            elif isinstance(record, ImportedScore):
                scores.append((record.trace, record))
            elif isinstance(record, InvalidRow):
                raise_invalid_row(record)
            elif isinstance(record, ImportNotice):
                self.notices.append(record.text)
        item_indexes = []
        for key, _ in scores:
            key = keys_by_id.get(key, key) if isinstance(key, str) else key
            if key not in self.item_indexes_by_key:
                self.groups.append(groups_by_key.get(key, ""))
            item_indexes.append(self.item_indexes_by_key.setdefault(key, len(self.item_indexes_by_key)))
        answers = (self._convert_scores([score]) for _, score in scores)
        self._add_answers(answers, item_indexes, lambda index: scores[index][1].place)

    def _index_rows(self, table: _CellTable) -> range:
        self.groups = table.get_group_cells()
        return range(len(table.rows))

    def _index_items(self, table: _CellTable, has_shared_ids: bool) -> list[int]:
        """Return the item index of each row. Rows with the same id and text are one item."""
        schema = table.reader.schema
        fields = schema.fields_by_role
        columns = list(schema.key_fields or filter(None, [fields.get("id")]))
        columns += [] if has_shared_ids else [fields[role] for role in TEXT_ROLES if role in fields]
        if not columns:
            raise table.reader.make_missing_id_error()
        keys = list(zip(*(map(str.strip, table.get_cells(column)) for column in columns), strict=True))
        if (blank_key := ("",) * len(columns)) in keys:
            error = ReviewerError("The row has no trace id.", f"Fill in {columns[0]!r}.")
            raise error.prepend_location(table.format_location(keys.index(blank_key)))
        for key, group in dict(zip(keys, table.get_group_cells(), strict=True)).items():
            if key not in self.item_indexes_by_key:
                self.item_indexes_by_key[key] = len(self.groups)
                self.groups.append(group)
        item_indexes = list(map(self.item_indexes_by_key.__getitem__, keys))
        table.require_unique_keys(item_indexes)
        return item_indexes

    def _add_column(self, table: _CellTable, column: ScoreColumn, item_indexes: Sequence[int]) -> None:
        reader, schema = table.reader, table.reader.schema
        roles = ("criterion", "blind") if column.author else ("criterion", *_CONTEXT_ROLES)
        fields = {role: name for role, name in schema.fields_by_role.items() if role in roles}
        names = [column.field, *fields.values(), *([SHEET_COLUMN] if reader.has_sheet_authors else [])]
        names += filter(None, [column.error_field])
        if "output_a" in schema.fields_by_role:
            fields |= {role: schema.fields_by_role.get(role, "") for role in ("output_a", "output_b")}
            names += [name for side in PAIR_MODEL_COLUMNS.values() for name in side if name in table.header]
        column_schema = replace(
            schema, fields_by_role=fields, score_columns=(replace(column, explanation_field=""),)
        )
        keys: Sequence[Hashable] = (
            list(zip(*map(table.get_cells, names), strict=True))
            if names[1:]
            else table.get_cells(column.field)
        )
        scores_by_key = {}
        for key in dict.fromkeys(keys):
            row = dict(zip(names, key if isinstance(key, tuple) else (key,), strict=True))
            try:
                scores_by_key[key] = parse_row_scores(row, column_schema, reader.mapping, "", "", True)
            except ReviewerError as error:
                raise error.prepend_location(table.format_location(keys.index(key))) from None
        answers_by_key = {key: self._convert_scores(scores) for key, scores in scores_by_key.items()}
        owners = {answer[:3] for answers in answers_by_key.values() for answer in answers}
        if column.author and len(owners) < 2:  # the common case needs no loop over the rows
            owner = (
                owners.pop()
                if owners
                else (column.kind, column.author, column.score_name or schema.default_criterion)
            )
            cells_by_key = {key: answers[0][3] if answers else "" for key, answers in answers_by_key.items()}
            is_unchanged = all(key == cell for key, cell in cells_by_key.items())
            cells = cast(list[str], keys) if is_unchanged else list(map(cells_by_key.__getitem__, keys))
            self.series.append(
                RatingSeries(*owner, table.format_location, cells, item_indexes, range(len(cells)))
            )
        else:
            self._add_answers(map(answers_by_key.__getitem__, keys), item_indexes, table.format_location)

    def _convert_scores(self, scores: Iterable[ImportedScore]) -> list[Answer]:
        """Return the answers among `scores`: blind ratings, and verdicts on unperturbed traces."""
        answers: list[Answer] = []
        for score in scores:
            value = score.value[0] if isinstance(score.value, list) and len(score.value) == 1 else score.value
            if score.probe or score.purpose != "rating":
                continue
            if score.kind == "judge":
                cell = format_cell(score.score if value in (None, "") else value)
                is_failed = score.error or score.skipped or not cell.strip()
                answers.append(
                    ("judge", score.by or score.name, score.name, FAILED_VERDICT if is_failed else cell)
                )
            elif not score.blind or score.selection == "targeted":
                self.notices.append(NOT_BLIND_NOTICE)
            elif not (score.error or score.skipped):
                answers.append(("human", score.by, score.name, format_cell(value)))
        return answers

    def _add_answers(
        self,
        answers_by_row: Iterable[list[Answer]],
        item_indexes: Sequence[int],
        format_location: Callable[[int], str],
    ) -> None:
        lists_by_owner: dict[tuple[ScoreSource, str, str], tuple[list[str], list[int], list[int]]] = {}
        unnamed_counts: Counter[tuple[int, str]] = Counter()
        for row_index, item_index, answers in zip(count(), item_indexes, answers_by_row):
            for kind, author, criterion, cell in answers:
                if not author:
                    number = unnamed_counts[item_index, criterion] = unnamed_counts[item_index, criterion] + 1
                    author = _UNNAMED_RATER if number == 1 else f"{_UNNAMED_RATER} {number}"
                if (lists := lists_by_owner.get((kind, author, criterion))) is None:
                    lists = lists_by_owner[kind, author, criterion] = ([], [], [])
                lists[0].append(cell)
                lists[1].append(item_index)
                lists[2].append(row_index)
        self.series += [
            RatingSeries(*owner, format_location, *lists) for owner, lists in lists_by_owner.items()
        ]


class _CellTable:
    """The rows of a `TableReader` in memory, without its totals rows."""

    def __init__(self, reader: TableReader) -> None:
        self.reader = reader
        input_file = reader.input_file
        self.rows: list[Sequence[str]]
        self.locations: list[int] | list[str]  # an int is a row number
        if input_file.cell_rows is not None and not reader.nested_fields:
            rows_by_number = dict(input_file.cell_rows)
            self.header, self.rows, self.locations = (
                input_file.header,
                list(rows_by_number.values()),
                list(rows_by_number),
            )
        else:
            located_rows = list(input_file.rows)
            records = [row for _, row in located_rows]
            if reader.nested_fields:
                records = list(map(reader.promote_nested_fields, records))
            self.header = tuple(dict.fromkeys(chain.from_iterable(records)))
            columns = (
                # Most values are text already, and a call for each would dominate the time to read a file.
                [
                    value if type(value := record.get(name)) is str else _format_value(value)
                    for record in records
                ]
                for name in self.header
            )
            self.rows = list(zip(*columns, strict=True)) if self.header else [()] * len(records)
            self.locations = [location for location, _ in located_rows]
        self.notices = self._drop_unread_rows() if reader.has_text_cells and self.rows else []

    def format_location(self, index: int) -> str:
        location = self.locations[index]
        return (
            format_row_location(self.reader.input_file.sheet_name, location)
            if isinstance(location, int)
            else location
        )

    def get_cells(self, column: str) -> list[str]:
        if column not in self.header:
            return [""] * len(self.rows)
        return list(map(itemgetter(self.header.index(column)), self.rows))

    def get_group_cells(self) -> list[str]:
        """Return each row's input or id: rows that share one are not independent."""
        schema = self.reader.schema
        column = schema.fields_by_role.get("input") or next(
            iter(schema.key_fields), schema.fields_by_role.get("id", "\0")
        )
        return self.get_cells(column)

    def require_unique_keys(self, item_indexes: list[int]) -> None:
        """Raise `MappingError` if an author has two rows for an item that describe different traces."""
        if not self.reader.compared_columns:
            return
        key_columns = map(self.get_cells, self.reader.answer_key_fields)
        key_counts = Counter(keys := list(zip(item_indexes, *key_columns, strict=True)))
        for index, key in enumerate(keys if len(key_counts) < len(keys) else ()):
            if key_counts[key] > 1:
                location = self.format_location(index)
                try:
                    self.reader.require_unique_key(
                        dict(zip(self.header, self.rows[index], strict=True)), location
                    )
                except ReviewerError as error:
                    raise error.prepend_location(location) from None

    def _drop_unread_rows(self) -> list[str]:
        first_cells = self.get_cells(next((name for name in self.header if name != SHEET_COLUMN), ""))
        # Only a row that starts with a blank or a short word can be a totals row or lie outside the table.
        distinct_cells = set(filterfalse(str.isdecimal, first_cells))
        suspect_cells = {cell for cell in distinct_cells if not cell or is_summary_label(cell)}
        notices_by_index = {
            index: notice
            for index, cell in enumerate(first_cells if suspect_cells else ())
            if cell in suspect_cells
            and (
                notice := self.reader.describe_unread_row(
                    dict(zip(self.header, self.rows[index], strict=True)), self.format_location(index)
                )
            )
        }
        for index in reversed(notices_by_index):
            del self.rows[index], self.locations[index]
        return list(notices_by_index.values())


def _format_value(value: object) -> str:
    return to_text(value) if isinstance(value, dict | list) else format_cell(value)


class RatingColumn:
    """The unparsed cells of one rater or judge, one per item."""

    def __init__(
        self, name: str, series: Sequence[RatingSeries], item_count: int, map_value: Callable[[str], str]
    ) -> None:
        self.name = name
        self.series = series
        is_aligned = len(series) == 1 and series[0].item_indexes == range(item_count)
        cells = series[0].cells if is_aligned else self._merge_series(item_count)
        mapped_cells = {cell: map_value(cell) for cell in set(cells)}
        is_unchanged = all(cell == mapped for cell, mapped in mapped_cells.items())
        self.cells = cells if is_unchanged else list(map(mapped_cells.__getitem__, cells))
        self.distinct_cells = set(mapped_cells.values())

    def format_location(self, item_index: int) -> str:
        """Return the location of the first cell that this author filled in for `item_index`."""
        return next(
            series.format_location(row_index)
            for series in self.series
            for index, row_index, cell in zip(
                series.item_indexes, series.row_indexes, series.cells, strict=True
            )
            if index == item_index and cell.strip()
        )

    def find_first(self, values: set[str]) -> tuple[str, str]:
        """Return the location and text of the first cell that is in `values`."""
        index = next(index for index, cell in enumerate(self.cells) if cell in values)
        return f"{self.format_location(index)}, {self.name}", self.cells[index]

    def _merge_series(self, item_count: int) -> list[str]:
        cells = [""] * item_count
        for series in self.series:
            for index, row_index, cell in zip(
                series.item_indexes, series.row_indexes, series.cells, strict=True
            ):
                earlier_cell = cells[index]
                if not earlier_cell.strip() or (earlier_cell == FAILED_VERDICT and cell.strip()):
                    cells[index] = cell
                elif (
                    cell.strip()
                    and cell != FAILED_VERDICT
                    and normalize_answer(cell) != normalize_answer(earlier_cell)
                ):
                    problem = f"{self.name} gives {cell!r}, but gave this trace {earlier_cell!r}"
                    problem += f" in {self.format_location(index)}."
                    raise ReviewerError(problem, "Keep one of the two.").prepend_location(
                        series.format_location(row_index)
                    )
        return cells
