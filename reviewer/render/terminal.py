"""Render a document as Rich output that fits the terminal width."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from rich import table as rich_table
from rich.console import Console, ConsoleOptions, RenderableType
from rich.style import StyleType
from rich.text import Text

from reviewer.core.text import escape_control_characters
from reviewer.render.document import (
    Axis,
    Badge,
    Block,
    ConfusionMatrixBlock,
    FormattedEstimate,
    IntervalPlot,
    Line,
    MetricList,
    Paragraph,
    PreformattedText,
    Section,
    StatusList,
    StyledText,
    TableBlock,
    TableCell,
    TableColumn,
    TextStyle,
    TimeSeriesChart,
    format_number,
    get_inline_parts,
)

RICH_STYLES: dict[TextStyle, str] = {
    "": "",
    "strong": "bold",
    "muted": "dim",
    "good": "green",
    "bad": "red",
    "warn": "yellow",
    "accent": "cyan",
    "code": "bold cyan",
    "added": "green underline",
    "removed": "red strike",
}

COLUMN_GAP_WIDTH = 2
_MIN_PLOT_WIDTH, _PREFERRED_PLOT_WIDTH, _MAX_PLOT_WIDTH = 12, 16, 61
_MIN_NAME_WIDTH = 24
_MAX_PROSE_WIDTH = 120


def render_plain_text(text: str, style: StyleType = "") -> Text:
    """Return `text` verbatim, with no markup parsing and with control characters escaped."""
    return Text(escape_control_characters(text), style)


def render_styled_line(line: Line, style: TextStyle = "") -> Text:
    """Return `line` as Rich text with the base `style`, and with control characters escaped."""
    text = Text(style=RICH_STYLES[style])
    for part in get_inline_parts(line):
        match part:
            case str():
                text.append(escape_control_characters(part))
            case StyledText(code, "code"):  # keep backticks: pipes, logs and NO_COLOR have no colour
                text.append(f"`{escape_control_characters(code)}`", RICH_STYLES["code"])
            case StyledText():
                text.append(escape_control_characters(part.text), RICH_STYLES[part.style])
            case Badge():
                text.append(escape_control_characters(part.text), f"bold {RICH_STYLES[part.style]}")
            case FormattedEstimate():
                text.append(part.value, "dim" if part.estimate.value is None else "")
                text.append(part.interval, "dim")
    return text


def render_interval_bar(plot: IntervalPlot, axis: Axis, width: int) -> Text:
    """Draw the interval and value of `plot` with the reference lines of `axis`: `···━━●━━··│···┊·`."""
    cells = [("·", "dim")] * width
    value, low, high = plot.estimate.value, plot.estimate.low, plot.estimate.high
    style = RICH_STYLES[plot.style]
    if low is not None and high is not None:
        interval_indices = range(_get_cell_index(low, axis, width), _get_cell_index(high, axis, width) + 1)
        cells[interval_indices.start : interval_indices.stop] = [("━", style)] * len(interval_indices)
    for index, reference_line in reversed(list(enumerate(axis.reference_lines))):
        cell_index = _get_cell_index(reference_line.value, axis, width)
        is_inside_interval = low is not None and high is not None and low <= reference_line.value <= high
        cells[cell_index] = ("┿", style) if is_inside_interval else (_get_reference_line_symbol(index), "")
    if value is not None:
        cells[_get_cell_index(value, axis, width)] = ("●", style)
    return _join_styled_cells(cells)


def render_axis_limits(axis: Axis, width: int) -> Text:
    low, high = (
        format_number(limit, axis.format_spec).removesuffix(".00") for limit in (axis.low, axis.high)
    )
    return Text(low + high.rjust(width - len(low)), "dim")


def format_axis_legend(axis: Axis) -> str:
    line_labels = (
        f"{_get_reference_line_symbol(index)} {line.label} {format_number(line.value, axis.format_spec)}"
        for index, line in enumerate(axis.reference_lines)
    )
    return "  ".join(("━●━ 95% interval", *line_labels))


def _get_cell_index(value: float, axis: Axis, width: int) -> int:
    return round(axis.normalize(value) * (width - 1))


def _get_reference_line_symbol(index: int) -> str:
    return "┊" if index else "│"


def _join_styled_cells(cells: list[tuple[str, str]]) -> Text:
    text = Text(no_wrap=True)
    for style, run in groupby(cells, key=lambda cell: cell[1]):
        text.append("".join(character for character, _ in run), style)
    return text


class SizedColumn(NamedTuple):
    """A table column whose heading and cells are rendered as Rich text."""

    heading: Text
    cells: list[Text]
    justify: Literal["left", "right"] = "left"
    axis: Axis | None = None

    @property
    def width(self) -> int:
        return max(text.cell_len for text in (self.heading, *self.cells))


def fit_columns(table: TableBlock, width: int, *, truncate_names: bool = False) -> list[SizedColumn]:
    """Render the columns of `table` that are shown at `width`.

    A plot column takes the remaining width, and is omitted if that is too small. With `truncate_names`, the
    first column is truncated to make space for the plot.
    """
    visible_columns = {
        index: column
        for index, column in enumerate(table.columns)
        if column.min_terminal_width <= width
        and (not column.axis or any(isinstance(row[index], IntervalPlot) for row in table.rows))
    }
    sized_columns = {
        index: _render_text_column(column, [row[index] for row in table.rows])
        for index, column in visible_columns.items()
        if not column.axis
    }

    def get_available_width() -> int:
        return (
            width
            - sum(column.width for column in sized_columns.values())
            - COLUMN_GAP_WIDTH * (len(visible_columns) - 1)
        )

    for index, column in visible_columns.items():
        if column.axis and truncate_names and get_available_width() < _PREFERRED_PLOT_WIDTH:
            sized_columns[0] = _truncate_column(
                sized_columns[0], _PREFERRED_PLOT_WIDTH - get_available_width()
            )
        if column.axis and get_available_width() >= _MIN_PLOT_WIDTH:
            sized_columns[index] = _render_plot_column(
                column.axis, [row[index] for row in table.rows], min(get_available_width(), _MAX_PLOT_WIDTH)
            )
    return [sized_columns[index] for index in sorted(sized_columns)]


def render_footnotes(table: TableBlock, columns: Sequence[SizedColumn]) -> Text:
    """Return the legend of each plot in `columns`, followed by the caption of `table`."""
    footnotes = [*(format_axis_legend(column.axis) for column in columns if column.axis), table.caption]
    return render_plain_text("\n".join(filter(None, footnotes)), "dim")


def _render_text_column(column: TableColumn, cells: Sequence[TableCell]) -> SizedColumn:
    texts = [Text() if isinstance(cell, IntervalPlot) else render_styled_line(cell) for cell in cells]
    return SizedColumn(render_plain_text(column.title), texts, "right" if column.is_numeric else "left")


def _render_plot_column(axis: Axis, cells: Sequence[TableCell], width: int) -> SizedColumn:
    bars = [
        render_interval_bar(cell, axis, width) if isinstance(cell, IntervalPlot) else Text() for cell in cells
    ]
    return SizedColumn(render_axis_limits(axis, width), bars, axis=axis)


def _truncate_column(column: SizedColumn, excess_width: int) -> SizedColumn:
    """Truncate long cells in the middle, because model names differ most at their ends."""
    max_length = max(column.width - excess_width, _MIN_NAME_WIDTH)
    head_length, tail_length = max_length // 2, max_length - max_length // 2 - 1
    cells = [
        cell if len(cell) <= max_length else cell[:head_length] + "…" + cell[-tail_length:]
        for cell in column.cells
    ]
    return column._replace(cells=cells)


class DocumentRenderable:
    """A Rich renderable for blocks, for use with `Console.print` or a Textual `Static`."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        return _render_blocks(self.blocks, options.max_width, depth=0)


def _render_blocks(blocks: Sequence[Block], width: int, depth: int) -> Iterator[RenderableType]:
    for index, block in enumerate(blocks):
        if index:
            yield Text()
        yield from _render_block(block, width, depth)


def _render_block(block: Block, width: int, depth: int) -> Iterator[RenderableType]:
    match block:
        case Paragraph(line, "accent"):
            yield _render_callout(line, width)
        case Paragraph():
            yield render_styled_line(block.line, block.style)
        case StatusList():
            yield _render_grid(
                [(render_styled_line(status), render_styled_line(line)) for status, line in block.rows], width
            )
        case MetricList():
            yield _render_metric_list(block, width)
        case TableBlock():
            yield from _render_table(block, width)
        case ConfusionMatrixBlock():
            yield _render_confusion_matrix(block)
        case TimeSeriesChart():
            yield from _render_table(block.table, width)
        case PreformattedText():
            if block.title:
                yield render_plain_text(block.title, "dim")
            yield render_styled_line(block.line)
        case Section():
            yield from _render_heading(block, width, depth)
            yield from _render_blocks(block.blocks, width, depth + 1)


def _render_callout(line: Line, width: int) -> Text:
    """Render `line`. If it is too wide, a trailing command moves to its own line so that it can be copied."""
    *leading_parts, last_part = get_inline_parts(line)
    if (
        leading_parts
        and isinstance(last_part, StyledText)
        and last_part.style == "code"
        and render_styled_line(line).cell_len > width
    ):
        return render_styled_line((*leading_parts, "\n  ", StyledText(last_part.text, "accent")))
    return render_styled_line(line)


def _render_heading(section: Section, width: int, depth: int) -> Iterator[Text]:
    title = render_styled_line(section.title, "strong")
    if depth < 2:
        rule_character = "━" if depth == 0 else "─"
        rule = rule_character * (min(width, _MAX_PROSE_WIDTH) - title.cell_len - 1)
        title = Text.assemble(title, " ", (rule, "dim"))
    yield title
    if section.subtitle:
        yield render_plain_text(section.subtitle, "italic")
    if depth == 0:
        yield Text()


def _render_grid(rows: Sequence[Sequence[Text]], width: int) -> rich_table.Table:
    """Lay out `rows` with label columns at their natural width and a last column that wraps."""
    grid = rich_table.Table.grid(padding=(0, COLUMN_GAP_WIDTH, 0, 0))
    available_width = min(width, _MAX_PROSE_WIDTH)
    for labels in list(zip(*rows, strict=True))[:-1]:
        label_width = min(max(label.cell_len for label in labels), width // 2)
        grid.add_column(overflow="fold")
        available_width -= label_width + COLUMN_GAP_WIDTH
    grid.add_column(overflow="fold", max_width=max(available_width, 10))
    for row in rows:
        grid.add_row(*row)
    return grid


def _render_metric_list(block: MetricList, width: int) -> rich_table.Table:
    rows = [
        (
            render_plain_text(metric.label),
            render_styled_line(metric.value),
            render_plain_text(metric.description, "dim"),
        )
        for metric in block.metrics
    ]
    return _render_grid(rows, width)


def _render_table(table: TableBlock, width: int) -> Iterator[RenderableType]:
    columns = fit_columns(table, width)
    grid = rich_table.Table(
        box=None, padding=(0, COLUMN_GAP_WIDTH, 0, 0), pad_edge=False, header_style="bold dim"
    )
    for column in columns:
        grid.add_column(column.heading, justify=column.justify, overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        grid.add_row(*row)
    yield grid
    if footnotes := render_footnotes(table, columns):
        yield footnotes


def render_matrix_cell(matrix: ConfusionMatrixBlock, row: int, column: int) -> Text:
    """Return one count: green on the diagonal, red off it, and bold if it is at least 25% of its row."""
    colour = "dim" if not matrix.counts[row][column] else "green" if row == column else "red"
    weight = "bold " if matrix.compute_row_fraction(row, column) >= 0.25 else ""
    return Text(matrix.format_cell(row, column), weight + colour, justify="right")


def _render_confusion_matrix(matrix: ConfusionMatrixBlock) -> rich_table.Table:
    grid = rich_table.Table(
        box=None, padding=(0, COLUMN_GAP_WIDTH, 0, 0), pad_edge=False, header_style="bold dim"
    )
    grid.add_column(render_plain_text(f"{matrix.row_title} ↓  {matrix.column_title} →"), overflow="fold")
    for value in matrix.values:
        grid.add_column(render_plain_text(value), justify="right", overflow="fold")
    for row, value in enumerate(matrix.values):
        grid.add_row(
            render_plain_text(value),
            *(render_matrix_cell(matrix, row, column) for column in range(len(matrix.values))),
        )
    return grid
