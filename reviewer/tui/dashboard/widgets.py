"""Dashboard widgets that display document blocks, tables and errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.actions import SkipAction
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.geometry import Region
from textual.widgets import DataTable, Static

from reviewer.core.errors import ReviewerError
from reviewer.tui.dashboard.menu import find_menu_item, render_menu_shortcut
lazy from reviewer.render.document import Block, Paragraph, StyledText, TableBlock, parse_inline_code
lazy from reviewer.render.terminal import DocumentRenderable, fit_columns, render_footnotes

_TABLE_MARGIN_WIDTH = 3  # the padding of the outer cells, plus a scrollbar
DASHBOARD_STYLESHEET_PATH = Path(__file__).with_name("dashboard.tcss")


class DocumentView(Static):
    """A widget that displays document blocks."""

    def __init__(self, blocks: Sequence[Block] = (), *, id: str | None = None) -> None:
        super().__init__(DocumentRenderable(blocks), id=id)

    def set_blocks(self, blocks: Sequence[Block]) -> None:
        self.update(DocumentRenderable(blocks))


def build_error_blocks(error: ReviewerError) -> list[Block]:
    """Return the problem and remedy of `error`, plus the home key if a menu item performs its action."""
    blocks: list[Block] = [
        Paragraph(StyledText(error.problem, "bad")),
        Paragraph(parse_inline_code(error.remedy)),
    ]
    if item := find_menu_item(error.action):
        blocks.append(Paragraph(("On the home screen: ", *render_menu_shortcut(item))))
    return blocks


class _RowTable(DataTable[Text]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select_cursor", "Open")]

    def action_cursor_down(self) -> None:
        self._move_row_cursor(1)

    def action_cursor_up(self) -> None:
        self._move_row_cursor(-1)

    def _move_row_cursor(self, delta: int) -> None:
        if not self.is_valid_row_index(self.cursor_row + delta):
            raise SkipAction  # past the first or last row, the arrow keys scroll the enclosing container
        self.move_cursor(row=self.cursor_row + delta)

    def on_data_table_row_highlighted(self) -> None:
        """Keep the cursor visible when the table is taller than its scrolling container."""
        container = next((widget for widget in self.ancestors if isinstance(widget, VerticalScroll)), None)
        if container and self.has_focus and self.cursor_row:
            screen_y = self.region.y + self.header_height + self.cursor_row - self.scroll_offset.y
            container_y = screen_y - container.content_region.y + container.scroll_offset.y
            container.scroll_to_region(Region(0, container_y - 1, 1, 3), animate=False, x_axis=False)


class SelectableTable(Vertical):
    """A table with a row cursor. It posts DataTable's `RowHighlighted` and `RowSelected`."""

    def __init__(self, table: TableBlock, *, id: str | None = None) -> None:
        self.table = table
        self.row_table = _RowTable(cursor_type="row", cursor_foreground_priority="renderable")
        self._populated_width = 0
        super().__init__(self.row_table, Static(), id=id)

    def on_resize(self) -> None:
        if self.size.width != self._populated_width:
            self._populated_width = self.size.width
            # Run on the table's message queue: messages caused by a parent stop bubbling at that parent.
            self.row_table.call_later(self._populate_table)

    def _populate_table(self) -> None:
        columns = fit_columns(self.table, self.size.width - _TABLE_MARGIN_WIDTH, truncate_names=True)
        cursor_row = self.row_table.cursor_row
        self.row_table.clear(columns=True)
        for column in columns:
            for cell in (column.heading, *column.cells):
                cell.justify = column.justify
            self.row_table.add_column(column.heading, width=column.width)
        self.row_table.add_rows(zip(*(column.cells for column in columns), strict=True))
        self.row_table.move_cursor(row=cursor_row)
        self.query_one(Static).update(render_footnotes(self.table, columns))
