"""Render a document as Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from reviewer.core.text import escape_control_characters
from reviewer.render.document import (
    Badge,
    Block,
    ConfusionMatrixBlock,
    FormattedEstimate,
    Inline,
    IntervalPlot,
    MetricList,
    Paragraph,
    PreformattedText,
    Section,
    StatusList,
    StyledText,
    TableBlock,
    TableCell,
    TimeSeriesChart,
    get_inline_parts,
    to_plain_text,
)

# An underscore inside a word is not markup, so it is left unescaped for readability.
_MARKUP_CHARACTER_PATTERN = re.compile(r"[\\`*~|<>&$\[\]]|(?<!\w)_|_(?!\w)|^[#+=-](?!\d)")
_LIST_NUMBER_PATTERN = re.compile(r"^(\d+)([.)] )")
_MENTION_PATTERN = re.compile(r"@(?=\w)")
_CALLOUT_STYLES = ("accent", "warn", "bad")
_DELIMITER_BY_STYLE = {"strong": "**", "added": "**", "removed": "~~"}


def render_markdown(title: str, blocks: Sequence[Block]) -> str:
    """Return `blocks` as Markdown under the level-2 heading `title`."""
    return f"## {_escape_markdown(title)}\n\n{_render_blocks(blocks, depth=3)}\n"


def _render_blocks(blocks: Sequence[Block], depth: int) -> str:
    return "\n\n".join(_render_block(block, depth) for block in blocks)


def _render_block(block: Block, depth: int) -> str:
    match block:
        case Paragraph():
            prefix = "> " if block.style in _CALLOUT_STYLES else ""
            return prefix + _render_line(block.line)
        case StatusList():
            return "\n".join(f"- {_render_line(status)}: {_render_line(line)}" for status, line in block.rows)
        case MetricList():
            return "\n".join(
                f"- {_escape_markdown(metric.label)}: {_render_line(metric.value)}"
                + (f" ({_escape_markdown(metric.description)})" if metric.description else "")
                for metric in block.metrics
            )
        case TableBlock():
            return _render_table(block)
        case ConfusionMatrixBlock():
            return _render_confusion_matrix(block)
        case TimeSeriesChart():
            return _render_table(block.table)
        case PreformattedText():
            return "\n>\n".join(f"> {_render_line(line)}" for line in (block.title, block.line) if line)
        case Section():
            return _render_section(block, depth)


def _render_section(section: Section, depth: int) -> str:
    subtitle_blocks = [Paragraph(section.subtitle)] if section.subtitle else []
    body = _render_blocks([*subtitle_blocks, *section.blocks], depth + 1)
    if section.is_collapsed:
        summary = escape(" ".join(escape_control_characters(to_plain_text(section.title)).split()))
        return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
    return f"{'#' * min(depth, 6)} {_render_line(section.title)}\n\n{body}"


def _render_table(table: TableBlock) -> str:
    column_indices = [index for index, column in enumerate(table.columns) if column.axis is None]
    lines = [
        _render_table_row(_escape_markdown(table.columns[index].title) for index in column_indices),
        _render_table_row("--:" if table.columns[index].is_numeric else "---" for index in column_indices),
        *(_render_table_row(_render_line(row[index]) for index in column_indices) for row in table.rows),
    ]
    return "\n".join(lines) + (f"\n\n{_escape_markdown(table.caption)}" if table.caption else "")


def _render_confusion_matrix(matrix: ConfusionMatrixBlock) -> str:
    indices = range(len(matrix.values))
    lines = [
        _render_table_row(
            map(_escape_markdown, (f"{matrix.row_title} ↓ {matrix.column_title} →", *matrix.values))
        ),
        _render_table_row(("---", *("--:" for _ in indices))),
        *(
            _render_table_row(
                (
                    _escape_markdown(matrix.values[row]),
                    *(matrix.format_cell(row, column) for column in indices),
                )
            )
            for row in indices
        ),
    ]
    return "\n".join(lines)


def _render_table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _render_line(cell: TableCell) -> str:
    return "" if isinstance(cell, IntervalPlot) else "".join(map(_render_inline, get_inline_parts(cell)))


def _render_inline(part: Inline) -> str:
    match part:
        case str():
            return _escape_markdown(part)
        case Badge():
            return f"**{_escape_markdown(part.text)}**"
        case FormattedEstimate():
            return part.text
        case StyledText(text, "code") if not re.search(r"[`|\n]", text):
            return f"`{escape_control_characters(text)}`"
        case StyledText():
            delimiter = _DELIMITER_BY_STYLE.get(part.style, "")
            return re.sub(
                r"\S(.*\S)?", lambda match: delimiter + match[0] + delimiter, _escape_markdown(part.text)
            )


def _escape_markdown(text: str) -> str:
    """Escape markup in `text`, and break each `@name` so that it triggers no notification."""
    escaped_text = _LIST_NUMBER_PATTERN.sub(
        r"\1\\\2", _MARKUP_CHARACTER_PATTERN.sub(r"\\\g<0>", escape_control_characters(text))
    )
    return _MENTION_PATTERN.sub("@&#8203;", escaped_text).replace("\n", "<br>")
