"""Split CSV or TSV text into rows of cells, with bounded memory for each row."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

from reviewer.core.errors import ReviewerError
from reviewer.formats.containers import limits

_BLOCK_LENGTH = 1 << 16


def iter_csv_rows(stream: io.BufferedReader, dialect: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the rows of `stream`, parsed with the `csv.reader` options in `dialect`.

    Raise `ReviewerError`, with the line on which the row starts, if a row is malformed or longer than
    `MAX_TRACE_BYTES`.
    """
    csv.field_size_limit(limits.MAX_TRACE_BYTES)
    text_stream = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    row_end = 0  # the number of lines in the complete rows

    def iter_line_blocks() -> Iterator[list[str]]:
        """Yield the lines in blocks, which is faster than checking the length of each line."""
        row_length, partial_line = 0, ""
        while block := text_stream.read(min(_BLOCK_LENGTH, limits.MAX_TRACE_BYTES)):
            *lines, partial_line = io.StringIO(partial_line + block, newline="").readlines()
            yield lines
            open_line_count = reader.line_num - row_end
            if open_line_count <= len(lines):
                row_length = 0
            row_length += sum(map(len, lines[max(0, len(lines) - open_line_count) :]))
            if not partial_line.endswith(("\n", "\r")):
                partial_line += text_stream.readline(limits.MAX_TRACE_BYTES + 1)
            if row_length + len(partial_line) > limits.MAX_TRACE_BYTES:
                error = _make_row_size_error(is_multiline=open_line_count > 0)
                raise error.prepend_location(f"line {row_end + 1}")
            if partial_line.endswith("\n"):  # a final CR may be the first half of CRLF
                yield [partial_line]
                row_length = row_length + len(partial_line) if reader.line_num > row_end else 0
                partial_line = ""
        yield [partial_line] if partial_line else []

    reader = csv.reader(chain.from_iterable(iter_line_blocks()), strict=True, **dialect)
    try:
        for cells in reader:
            row_end = reader.line_num
            yield cells
    except csv.Error as error:
        if "field limit" in str(error):
            size_error = _make_row_size_error(is_multiline=reader.line_num > row_end + 1)
            raise size_error.prepend_location(f"line {row_end + 1}") from None
        raise ReviewerError(
            f"line {row_end + 1}: The table cannot be parsed: {error}.",
            'Close each quoted cell, and write a quote inside one as "".',
        ) from None


def _make_row_size_error(is_multiline: bool) -> ReviewerError:
    """Return the size limit error. A row of several lines may instead come from an unclosed quote."""
    error = limits.make_size_limit_error("This row", limits.MAX_TRACE_BYTES)
    quote_hint = " If no cell is that long, one lacks its closing quote." if is_multiline else ""
    return ReviewerError(error.problem, f"Shorten its largest cell, or remove the row.{quote_hint}")
