"""A widget that draws pre-wrapped rows, with no markup parsing and no layout pass when the rows change."""

from string import Template

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from reviewer.tui.widgets.text_layout import SegmentRow

# Rich style by segment style name. `$name` is a theme variable.
STYLE_TEMPLATES = {
    "strong": "bold", "muted": "$muted", "divider": "$divider", "accent": "$accent",
    "good": "$success", "bad": "$error", "warn": "$warning",
    "context": "$muted", "tools": "$muted", "system": "$muted", "thinking": "$muted", "other": "$warning",
    "user": "$primary", "assistant": "$secondary", "call": "$warning", "result": "$accent",
    "answer": "$success", "answer_a": "$success", "answer_b": "$success", "reference": "$accent",
    "key": "$primary", "string": "$foreground", "number": "$warning", "keyword": "$secondary",
    "code": "$accent", "fold": "italic $accent", "diff": "underline $warning",
    "match": "underline bold $warning", "current_match": "reverse bold $warning",
    "keycap": "bold $foreground on $panel", "selected": "reverse bold $accent", "cursor": "reverse",
}  # fmt: skip
ROWS_PER_WHEEL_STEP = 3


class Canvas(Widget):
    """A scrollable list of `SegmentRow`s whose segments can be clicked."""

    ALLOW_SELECT = False

    class Clicked(Message):
        """Posted on a click, with the segment's "action argument" string split in two."""

        def __init__(self, action: str) -> None:
            super().__init__()
            self.action, _, self.argument = action.partition(" ")

    class Resized(Message):
        """Posted on a resize, so that the parent can wrap the rows again."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self.rows: list[SegmentRow] = []
        self.top_row_index = 0
        self._segment_style_cache: dict[str, Style] = {}

    def set_rows(self, rows: list[SegmentRow], top_row_index: int = 0) -> None:
        if (rows, top_row_index) != (self.rows, self.top_row_index):
            self.rows, self.top_row_index = rows, top_row_index
            self.refresh()

    def scroll_rows(self, delta: int) -> None:
        self.set_rows(self.rows, max(0, min(self.top_row_index + delta, len(self.rows) - self.size.height)))

    def handle_click(self, action: str) -> None:
        self.post_message(self.Clicked(action))

    def render_line(self, y: int) -> Strip:
        segments = [
            Segment(segment.text, self._resolve_segment_style(segment.style))
            for segment in self._get_visible_row(y)
            if segment.text
        ]
        return Strip(segments).adjust_cell_length(self.size.width, self._resolve_segment_style(""))

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._segment_style_cache = {}

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.scroll_rows(ROWS_PER_WHEEL_STEP)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.scroll_rows(-ROWS_PER_WHEEL_STEP)

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        segment_end_x = 0
        for segment in self._get_visible_row(offset.y):
            segment_end_x += cell_len(segment.text)
            if offset.x < segment_end_x:
                self.handle_click(segment.action)
                return

    def _get_visible_row(self, y: int) -> SegmentRow:
        return self.rows[self.top_row_index + y] if self.top_row_index + y < len(self.rows) else []

    def _resolve_segment_style(self, style_names: str) -> Style:
        if style_names not in self._segment_style_cache:
            styles = (
                Template(STYLE_TEMPLATES[name]).substitute(self.app.theme_variables)
                for name in style_names.split()
            )
            self._segment_style_cache[style_names] = Style.chain(self.rich_style, *map(Style.parse, styles))
        return self._segment_style_cache[style_names]
