"""Decode the sheets of a workbook into rows of text cells, in memory proportional to the filled cells."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import product, repeat
from string import ascii_uppercase
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import limits
from reviewer.formats.containers.streams import ZIP_MAGIC
from reviewer.formats.json_access import format_cell

_SHEET_MEMBER_PATTERN = re.compile(r"xl/worksheets/[^/]+\.xml")
_ROW_REFERENCE_PATTERN = re.compile(rb'(<(?:\w+:)?row\b[^>]*? r=")(\d+)"')
_CELL_REFERENCE_PATTERN = re.compile(rb'(<(?:\w+:)?c\b[^>]*? r=")([A-Z]{1,3})(\d+)"')
_DIMENSION_PATTERN = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"\s*/>')
_DIMENSION_SEARCH_BYTES = 4096
# calamine allocates the whole rectangle from A1 to the last cell, so a sparser sheet is compacted first.
_MAX_UNCOMPACTED_AREA = 500_000
_MAX_COMPACTED_AREA = 20_000_000
_MIN_XML_BYTES_PER_CELL = 8
_MAX_COLUMN_NAME_LENGTH = 3


def read_workbook_sheets(content: bytes) -> list[tuple[str, Iterator[list[str]]]]:
    """Return the name and rows of each sheet in `content`. The first row is row 1, even if it is empty."""
    try:
        if content.startswith(ZIP_MAGIC):
            archive = zipfile.ZipFile(io.BytesIO(content))
            _require_size_within_limits(archive, len(content))
            content, row_numbers = _compact_sparse_sheets(archive, content)
        else:
            row_numbers = []
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names)
        return [
            (sheet.name, _iter_text_rows(sheet.to_python(False, preserve_errors=True), row_numbers))
            for sheet in sheets
        ]
    except (CalamineError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise ReviewerError(
            f"The workbook cannot be read: {error}.", "Save it again as XLSX or CSV."
        ) from None


def _require_size_within_limits(archive: zipfile.ZipFile, compressed_size: int) -> None:
    uncompressed_size = sum(member.file_size for member in archive.infolist())
    limits.check_compression_ratio(compressed_size, uncompressed_size)
    if uncompressed_size > limits.MAX_DOCUMENT_BYTES:
        raise limits.make_size_limit_error("The decompressed workbook", limits.MAX_DOCUMENT_BYTES)


def _iter_text_rows(rows: Iterable[list[Any]], row_numbers: list[int]) -> Iterator[list[str]]:
    """Yield `rows` as text. `row_numbers`, if any, are their positions before compaction."""
    text_rows = ([format_cell(getattr(cell, "value", cell)) for cell in row] for row in rows)
    if not row_numbers:
        yield from text_rows
        return
    previous_number = 0
    for number, cells in zip(row_numbers, text_rows, strict=False):
        yield from repeat([], number - previous_number - 1)
        yield cells
        previous_number = number


def _compact_sparse_sheets(archive: zipfile.ZipFile, content: bytes) -> tuple[bytes, list[int]]:
    """Return the workbook without its unused rows and columns, and the original number of each row.

    Return `(content, [])` if no sheet is sparse.
    """
    members = [member for member in archive.infolist() if _SHEET_MEMBER_PATTERN.fullmatch(member.filename)]
    if not any(_is_sparse_sheet(archive, member) for member in members):
        return content, []
    xml_by_name = {member.filename: archive.read(member) for member in members}
    used_rows = {
        int(match[2]) for xml in xml_by_name.values() for match in _ROW_REFERENCE_PATTERN.finditer(xml)
    }
    used_rows.update(
        int(match[3]) for xml in xml_by_name.values() for match in _CELL_REFERENCE_PATTERN.finditer(xml)
    )
    new_row_numbers = {number: index for index, number in enumerate(sorted(used_rows), 1)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as compacted_archive:
        for name in dict.fromkeys(archive.namelist()):
            data = (
                _compact_sheet(xml_by_name[name], new_row_numbers)
                if name in xml_by_name
                else archive.read(name)
            )
            compacted_archive.writestr(name, data)
    return buffer.getvalue(), list(new_row_numbers)


def _is_sparse_sheet(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """Return whether the rectangle of a sheet is far larger than its XML could fill."""
    max_area = max(_MAX_UNCOMPACTED_AREA, member.file_size // _MIN_XML_BYTES_PER_CELL)
    with archive.open(member) as file:
        dimension = _DIMENSION_PATTERN.search(file.read(_DIMENSION_SEARCH_BYTES))
    if dimension and member.file_size > limits.MEGABYTE:  # scanning a large sheet would slow every import
        return _parse_column_number(dimension[1]) * int(dimension[2]) > max_area
    column_names, height = set(), 0
    for match in _CELL_REFERENCE_PATTERN.finditer(archive.read(member)):
        column_names.add(match[2])
        height = max(height, int(match[3]))
    return max(map(_parse_column_number, column_names), default=0) * height > max_area


def _parse_column_number(name: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(name)))


def _compact_sheet(xml: bytes, new_row_numbers: dict[int, int]) -> bytes:
    """Renumber the cells in the `xml` of a sheet, so that no row or column is unused."""
    used_columns = sorted(
        {match[2] for match in _CELL_REFERENCE_PATTERN.finditer(xml)}, key=_parse_column_number
    )
    if len(used_columns) * len(new_row_numbers) > max(_MAX_COMPACTED_AREA, len(xml)):
        raise ReviewerError(
            f"A sheet is scattered over {len(used_columns):,} columns and {len(new_row_numbers):,} rows.",
            "Copy the table to a new workbook.",
        )
    column_names = (
        "".join(letters).encode()
        for length in range(1, _MAX_COLUMN_NAME_LENGTH + 1)
        for letters in product(ascii_uppercase, repeat=length)
    )
    new_columns = dict(zip(used_columns, column_names, strict=False))
    xml = _DIMENSION_PATTERN.sub(b"", xml, count=1)
    xml = _ROW_REFERENCE_PATTERN.sub(lambda match: b'%s%d"' % (match[1], new_row_numbers[int(match[2])]), xml)
    return _CELL_REFERENCE_PATTERN.sub(
        lambda match: b'%s%s%d"' % (match[1], new_columns[match[2]], new_row_numbers[int(match[3])]), xml
    )
