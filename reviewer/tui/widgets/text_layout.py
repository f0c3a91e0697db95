"""Wrap, truncate and justify text as rows of segments. `Canvas` maps their style names to colours."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from reviewer.core.text import escape_control_characters

type StyleSpan = tuple[int, int, str]  # start, end and style; a list of spans is sorted and disjoint


class TextSegment(NamedTuple):
    """A run of text with space-separated style names."""

    text: str
    style: str = ""
    action: str = ""  # performed on click


type SegmentRow = list[TextSegment]


def to_printable_text(text: str) -> str:
    return escape_control_characters(text).expandtabs(4)


def wrap_paragraph(text: str, width: int, style: str = "", indent: int = 0) -> list[SegmentRow]:
    """Wrap `text` verbatim, with control characters escaped and each row indented by `indent`."""
    rows = wrap_text(to_printable_text(text), (), width - indent, style)
    return [[TextSegment(" " * indent), *row] for _, row in rows]


def wrap_text(
    text: str, spans: Iterable[StyleSpan], width: int, default_style: str = ""
) -> Iterator[tuple[int, SegmentRow]]:
    """Lazily yield each row with its end offset in `text`. Text outside `spans` gets `default_style`."""
    span_iterator = iter(spans)
    span = next(span_iterator, None)
    for indent, start, end in _iter_line_breaks(text, max(width, 2)):
        row = [TextSegment(" " * indent)] if indent else []
        while span and span[0] < end:
            span_start, span_end = max(span[0], start), min(span[1], end)
            if span_start < span_end:
                row += [
                    TextSegment(text[start:span_start], default_style),
                    TextSegment(text[span_start:span_end], span[2]),
                ]
                start = span_end
            if span[1] > end:
                break
            span = next(span_iterator, None)
        yield (
            end,
            [segment for segment in (*row, TextSegment(text[start:end], default_style)) if segment.text],
        )


def _iter_line_breaks(text: str, width: int) -> Iterator[tuple[int, int, int]]:
    """Yield each row's indent, start and end. A wrapped line keeps its indent, for code and JSON."""
    start = indent = 0
    while True:
        available_width = width - indent
        line, newline, _ = text[start : start + available_width + 1].partition("\n")
        fitting_text = (
            line[:available_width]
            if line.isascii() or cell_len(line[:available_width]) <= available_width
            else _get_fitting_prefix(line, available_width)
        )
        if len(fitting_text) == len(line):
            yield indent, start, start + len(line)
            if not newline:
                return
            start, indent = start + len(line) + 1, 0
            continue
        space_index = line.rfind(" ", available_width // 3, len(fitting_text) + 1)
        yield indent, start, start + (space_index if space_index > 0 else len(fitting_text))
        if start == 0 or text[start - 1] == "\n":
            indent = min(len(line) - len(line.lstrip(" ")), width // 3)
        start += space_index + 1 if space_index > 0 else len(fitting_text)


def _get_fitting_prefix(line: str, available_width: int) -> str:
    return chop_cells(line, available_width)[0] or line[0]


def measure_row_width(row: Iterable[TextSegment]) -> int:
    return sum(cell_len(segment.text) for segment in row)


def justify_row(left: SegmentRow, right: SegmentRow, width: int) -> SegmentRow:
    """Align `left` and `right` to the two ends of a row, truncating `left` if both do not fit."""
    available_width = width - measure_row_width(right)
    left = truncate_row(left, available_width - 1)
    return [*left, TextSegment(" " * (available_width - measure_row_width(left))), *right]


def truncate_row(row: SegmentRow, width: int) -> SegmentRow:
    """Truncate `row` to `width`, ending it with an ellipsis if it was too wide."""
    if measure_row_width(row) <= width:
        return row
    segments: SegmentRow = []
    available_width = width - 1
    for segment in row:
        if cell_len(segment.text) > available_width:
            prefix = chop_cells(segment.text, available_width)[0] if available_width > 1 else ""
            return [*segments, segment._replace(text=prefix + "…")]
        segments.append(segment)
        available_width -= cell_len(segment.text)
    return segments


def to_single_line(text: str, max_length: int = 300) -> str:
    return escape_control_characters(" ".join(text[:max_length].split()))


def wrap_items(items: Iterable[SegmentRow], width: int, gap: int = 2, indent: int = 0) -> list[SegmentRow]:
    """Lay out `items` left to right, `gap` cells apart, with as many per row as fit in `width`."""
    rows: list[SegmentRow] = []
    for item in items:
        if rows and measure_row_width(rows[-1]) + gap + measure_row_width(item) <= width:
            rows[-1] += [TextSegment(" " * gap), *item]
        else:
            rows.append([TextSegment(" " * indent), *item])
    return rows
