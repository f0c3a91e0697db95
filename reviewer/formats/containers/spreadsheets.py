"""Read CSV, TSV and workbook files as tables of text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, islice, pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import limits
from reviewer.formats.containers.delimited_rows import iter_csv_rows
from reviewer.formats.containers.streams import XLS_MAGIC, ZIP_MAGIC, make_empty_file_error, read_all_bytes
from reviewer.formats.records import InvalidRow, InvalidRowHandler
lazy from reviewer.formats.containers.workbooks import read_workbook_sheets

type CellRow = list[str]
type ColumnPredicate = Callable[[str], bool]

SHEET_COLUMN = "sheet"
_SAMPLE_ROW_COUNT = 30
_SAMPLE_BYTES = 1 << 16
_QUOTED_CELL_PATTERN = re.compile(r'"[^"]*"')
_UNIT_PATTERN = re.compile(
    r"\([^()]{1,30}\)|\[[^\[\]{}\"]{1,30}\]|\d ?(-|–|to) ?\d\d?|(?!n/a)\w{1,12}( ?/ ?\w{1,12})+"
    r"|m?s|secs?|seconds|min|minutes|tokens|usd|eur|units?|text|[%$€£-]",
    re.IGNORECASE,
)
_SEPARATOR_LINE_PATTERN = re.compile(r'"?sep=(.)"?\s', re.IGNORECASE)


class Worksheet(Struct, frozen=True):
    """A table of text cells. `rows` starts below the header, at `first_row_number`, and may be ragged."""

    header: tuple[str, ...]
    rows: Iterator[CellRow]
    first_row_number: int
    sheet_name: str = ""
    notices: tuple[str, ...] = ()

    def iter_nonempty_rows(self, on_invalid_row: InvalidRowHandler) -> Iterator[tuple[int, CellRow]]:
        """Yield `(row_number, cells)`, padded to the header's width. Skip blank rows and repeated headers."""
        width, first_name = len(self.header), self.header[0]
        for row_number, cells in enumerate(self.rows, self.first_row_number):
            if len(cells) != width:
                if not cells:
                    continue
                if "".join(cells[width:]).strip():
                    problem = f"The row has {len(cells)} cells, and the header has {width}."
                    remedy = "Put quotes around a cell that contains the separator, or name the extra column."
                    on_invalid_row(
                        InvalidRow(
                            format_row_location(self.sheet_name, row_number), ReviewerError(problem, remedy)
                        )
                    )
                    continue
                cells = (cells + [""] * width)[:width]
            has_content = cells[0].strip("` ") or "".join(cells).strip("`").strip()  # skips code fences
            if has_content and (cells[0] != first_name or tuple(cells) != self.header):
                yield row_number, cells


def format_row_location(sheet_name: str, row_number: int) -> str:
    return f"sheet {sheet_name!r}, row {row_number}" if sheet_name else f"row {row_number}"


def read_worksheets(stream: io.BufferedReader, is_known_column: ColumnPredicate) -> list[Worksheet]:
    """Return the worksheets in `stream` that are not blank. A text file has one.

    `is_known_column` matches the column names that the caller expects, which distinguishes the header from
    title rows.
    """
    sheets = (
        read_workbook_sheets(read_all_bytes(stream))
        if stream.peek().startswith((ZIP_MAGIC, XLS_MAGIC))
        else [("", iter_csv_rows(stream, _detect_dialect(stream.peek())))]
    )
    worksheets = [
        worksheet for name, rows in sheets if (worksheet := _build_worksheet(rows, is_known_column, name))
    ]
    if not worksheets:
        raise make_empty_file_error()
    return worksheets


def group_worksheets(worksheets: list[Worksheet], is_known_column: ColumnPredicate) -> list[list[Worksheet]]:
    """Group the `worksheets` that share most of their header, starting with the most known columns."""
    groups = []
    while worksheets:
        primary = max(worksheets, key=lambda worksheet: sum(map(is_known_column, worksheet.header)))
        spellings = {name.casefold(): name for name in primary.header}
        group, other_worksheets = [], []
        for worksheet in worksheets:
            header = tuple(spellings.get(name.casefold(), name) for name in worksheet.header)
            if worksheet is primary:
                group.append(worksheet)
            elif 2 * len(set(header) & set(primary.header)) > max(len(header), len(primary.header)):
                group.append(replace(worksheet, header=header))
            else:
                other_worksheets.append(worksheet)
        groups.append(group)
        worksheets = other_worksheets
    return groups


def _build_worksheet(
    rows: Iterator[CellRow], is_known_column: ColumnPredicate, sheet_name: str
) -> Worksheet | None:
    """Locate the header among the first `rows` and return the worksheet, or None if they are blank."""
    head_rows = list(islice(rows, _SAMPLE_ROW_COUNT))
    cell_counts = [sum(bool(cell.strip()) for cell in cells) for cells in head_rows]
    if not any(cell_counts):
        return None
    max_cell_count = max(cell_counts)
    header_index = max(
        range(cell_counts.index(max_cell_count) + 1),
        key=lambda index: (
            cell_counts[index] > 1 and sum(map(is_known_column, head_rows[index])),
            2 * cell_counts[index] > max_cell_count,
        ),
    )
    names = head_rows[header_index]
    if header_index + 1 < len(head_rows) and _is_merged_header(names, head_rows[header_index + 1]):
        names, header_index = _merge_header_rows(names, head_rows[header_index + 1]), header_index + 1
    elif header_index and _is_merged_header(head_rows[header_index - 1], names):
        names = _merge_header_rows(head_rows[header_index - 1], names)
    data_index, notices = header_index + 1, []
    if [_is_units_row(cells) for cells in head_rows[data_index : data_index + 2]] == [True, False]:
        data_index += 1
        notices.append(f"The units in {format_row_location(sheet_name, data_index)} are skipped.")
    return Worksheet(
        _deduplicate_column_names(names),
        chain(head_rows[data_index:], rows),
        data_index + 1,
        sheet_name,
        tuple(notices),
    )


def _is_units_row(cells: CellRow) -> bool:
    """Return whether `cells` only name the unit or scale of columns, as `(1-5)`, `yes/no` and `ms` do."""
    texts = [text for cell in cells if (text := cell.strip())]
    return bool(texts) and not cells[0][:1].isdigit() and all(map(_UNIT_PATTERN.fullmatch, texts))


def _is_merged_header(upper_row: CellRow, lower_row: CellRow) -> bool:
    """Return whether the rows form a two-level header.

    For example, `ana` and `ben` in `upper_row` each span `tone` and `correct` in `lower_row`.
    """
    start_indexes = [
        index
        for index, cell in enumerate(upper_row)
        if cell.strip() and index < len(lower_row) and lower_row[index].strip()
    ]
    spans = [tuple(lower_row[start:end]) for start, end in pairwise([*start_indexes, len(lower_row)])]
    return any(
        len(span) > 1 and all(span) and span == next_span[: len(span)] for span, next_span in pairwise(spans)
    )


def _merge_header_rows(upper_row: CellRow, lower_row: CellRow) -> CellRow:
    group_names: Iterator[str] = accumulate(
        upper_row + [""] * (len(lower_row) - len(upper_row)),
        lambda previous_name, cell: cell.strip() or previous_name,
    )
    return [f"{group_name} {name}" for group_name, name in zip(group_names, lower_row, strict=False)]


def _deduplicate_column_names(names: CellRow) -> tuple[str, ...]:
    name_counts: Counter[str] = Counter()
    unique_names = []
    for name in map(str.strip, names):
        name_counts[name] += 1
        unique_names.append(name if name_counts[name] == 1 else f"{name}#{name_counts[name]}")
    return tuple(unique_names)


def _detect_dialect(head: bytes) -> dict[str, Any]:
    """Return the `csv.reader` options for a file that starts with `head`."""
    sample = head[:_SAMPLE_BYTES].decode(errors="ignore")
    declaration = _SEPARATOR_LINE_PATTERN.match(sample)
    separator = (
        declaration[1]
        if declaration
        else max(",\t;|", key=lambda candidate: _score_separator(sample, candidate))
    )
    first_row = next(
        (line for line in _QUOTED_CELL_PATTERN.sub('"', sample).splitlines() if separator in line), ""
    )
    first_characters = {cell[:1] for cell in first_row.split(separator)[1:]}
    has_initial_spaces = first_characters - {'"'} == {" "}
    quoting = csv.QUOTE_NONE if separator == "\t" and _has_unescaped_quotes(head) else csv.QUOTE_MINIMAL
    return {"delimiter": separator, "skipinitialspace": has_initial_spaces, "quoting": quoting}


def _score_separator(sample: str, separator: str) -> tuple[float, int]:
    """Return the fraction of rows that have the most common cell count under `separator`, and that count."""
    rows = islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), _SAMPLE_ROW_COUNT)
    width_counts = Counter(len(cells) for cells in rows if cells)
    return max(
        ((row_count / width_counts.total(), width) for width, row_count in width_counts.items() if width > 1),
        default=(0, 1),
    )


def _has_unescaped_quotes(head: bytes) -> bool:
    """Return whether the TSV in `head` has literal quotes.

    Many programs write TSV without quoting, so a cell may start with a quote that is part of its text.
    """
    lines = io.StringIO(head.decode(errors="ignore"), newline="").readlines()
    try:
        rows = list(csv.reader(lines, delimiter="\t", strict=True))
    except csv.Error as error:
        is_whole_file = len(head) < limits.MEGABYTE // 2
        return is_whole_file or "end of data" not in str(error)
    # Two unescaped quotes would merge all the complete rows between them into one cell.
    return len(rows) < len(lines) and len({line.count("\t") for line in lines if line.strip()}) == 1
