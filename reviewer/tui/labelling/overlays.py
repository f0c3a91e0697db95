"""Modal overlays of the labelling screen: scrollable text, and the list of visited traces."""

from collections.abc import Callable
from functools import cache

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.screen import ModalScreen

from reviewer.core.errors import ReviewerError
from reviewer.features.labelling.session import LabellingSession
from reviewer.tui.labelling.rendering import (
    format_label,
)
from reviewer.tui.widgets.canvas import Canvas
from reviewer.tui.widgets.text_layout import (
    SegmentRow,
    TextSegment,
    justify_row,
    to_single_line,
    truncate_row,
)

_MAX_SCROLL_DELTA = 10**9


class TextOverlay(ModalScreen[int | None]):
    """A scrollable view of the rows from `render_rows(width)`. Any key that does not scroll closes it."""

    CSS_PATH = "labelling.tcss"

    def __init__(
        self,
        heading: str,
        render_rows: Callable[[int], list[SegmentRow]],
        hint: str = "↑↓ scroll · esc close",
    ) -> None:
        super().__init__()
        self._render_rows = render_rows
        self.canvas = Canvas(id="overlay")
        self.canvas.border_title, self.canvas.border_subtitle = Content(heading), Content(hint)

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_canvas_resized(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self.canvas.set_rows(self._render_rows(self.canvas.size.width))

    def navigate(self, delta: int) -> None:
        self.canvas.scroll_rows(delta)

    def get_selected_index(self) -> int | None:
        return None

    def on_key(self, event: events.Key) -> None:
        event.stop()
        page_row_count = self.canvas.size.height - 1
        deltas_by_key = {
            "down": 1,
            "j": 1,
            "pagedown": page_row_count,
            "space": page_row_count,
            "end": _MAX_SCROLL_DELTA,
        }
        deltas_by_key |= {"up": -1, "k": -1, "pageup": -page_row_count, "home": -_MAX_SCROLL_DELTA}
        if event.key in deltas_by_key:
            self.navigate(deltas_by_key[event.key])
        elif self.is_active:
            self.dismiss(self.get_selected_index() if event.key == "enter" else None)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self and self.is_active:
            self.dismiss(None)


class HistoryOverlay(TextOverlay):
    """The rater's visited traces, loaded only when visible. Its result is the selected index, or None."""

    def __init__(self, session: LabellingSession) -> None:
        super().__init__("Your traces", self._render_visible_rows, "↑↓ choose · enter open · esc close")
        self._session = session
        self._selected_index = min(session.index, session.visited_count - 1)
        self._get_cached_summary = cache(self._summarize_item)

    def navigate(self, delta: int) -> None:
        self._selected_index = max(0, min(self._selected_index + delta, self._session.visited_count - 1))
        self.redraw()

    def get_selected_index(self) -> int | None:
        return self._selected_index

    def on_mouse_scroll_down(self) -> None:
        self.navigate(1)

    def on_mouse_scroll_up(self) -> None:
        self.navigate(-1)

    def on_canvas_clicked(self, event: Canvas.Clicked) -> None:
        if event.argument and self.is_active:
            self.dismiss(int(event.argument))

    def _render_visible_rows(self, width: int) -> list[SegmentRow]:
        height, visited_count = self.canvas.size.height, self._session.visited_count
        first_index = max(0, min(self._selected_index - height // 2, visited_count - height))
        return [
            self._render_item_row(index, width)
            for index in range(first_index, min(first_index + height, visited_count))
        ]

    def _render_item_row(self, index: int, width: int) -> SegmentRow:
        user_text, answer_text, labels_text = self._get_cached_summary(index)
        left = [
            TextSegment(f"{index + 1:>4}  ", "muted"),
            *truncate_row([TextSegment(user_text)], width // 2),
            TextSegment(f"  {answer_text}", "muted"),
        ]
        row = justify_row(left, [TextSegment(labels_text[: width // 2], "accent")], width)
        return [
            TextSegment(
                segment.text, "cursor" if index == self._selected_index else segment.style, f"open {index}"
            )
            for segment in row
        ]

    def _summarize_item(self, index: int) -> tuple[str, str, str]:
        """Return the first user message, the answer and the rater's labels of item `index`, one line each."""
        try:
            item = self._session.load_item(index)
        except ReviewerError as error:
            return to_single_line(error.problem), "", ""
        parts = item.transcript.parts
        user_text = next((part.text for part in parts if part.kind == "user"), "")
        answer_text = next((part.text for part in parts if part.is_answer), "")
        labels = [item.get_current_label(name) for name in item.criteria]
        criteria = self._session.queue.criteria
        label_texts = (
            (format_label(criteria[label.criterion], label) or "·") + ("?" if label.unsure else "")
            for label in labels
        )
        return to_single_line(user_text), to_single_line(answer_text), " ".join(label_texts)
