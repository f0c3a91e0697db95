"""The layout of the labelling screen: its panes and their content. Input handling is in `screen`."""

from time import monotonic
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen

from reviewer.core.labelling_item import LabellingItem
from reviewer.core.text import format_count
from reviewer.features.labelling.session import LabellingSession
from reviewer.tui.labelling.key_timing import ActiveTimer
from reviewer.tui.labelling.rendering import (
    render_hints_row,
    render_practice_solution,
    render_progress_row,
    render_rubric_rows,
)
from reviewer.tui.widgets.canvas import Canvas
from reviewer.tui.widgets.line_editor import LineEditor
from reviewer.tui.widgets.text_layout import (
    SegmentRow,
    TextSegment,
    truncate_row,
    wrap_paragraph,
)
from reviewer.tui.widgets.trace_pane import TracePane

_MAX_MESSAGE_ROW_COUNT = 8


class LabellingLayout(Screen[None]):
    """The progress row, trace pane, rubric sidebar, message area and key hints of a session."""

    CSS_PATH = "labelling.tcss"
    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (70, "-wide")]  # noqa: RUF012

    ITEM_NOUN: ClassVar[str] = "trace"
    COMMENT_NOUN: ClassVar[str] = "comment"

    def __init__(self, session: LabellingSession) -> None:
        super().__init__()
        self.session, self.keymap = session, session.keymap
        self.trace_pane = TracePane(id="trace")
        self.trace_pane.can_focus = False
        self.editor: LineEditor | None = None
        self.save_status: SegmentRow = []  # the last save, shown beside the progress bar
        self.notice_message = ""  # replaces the key hints until the next key press
        self.error_message = ""
        self.active_timer = ActiveTimer(monotonic())
        self.shown_at = monotonic()
        self._displayed_index = -1
        self._progress_canvas, self._hints_canvas = Canvas(id="progress"), Canvas(id="hints")
        self._rubric_canvas, self._message_canvas = Canvas(id="rubric"), Canvas(id="message")
        self._message_canvas.display = False

    def compose(self) -> ComposeResult:
        yield self._progress_canvas
        yield Container(self.trace_pane, self._rubric_canvas, id="panes")
        yield self._message_canvas
        yield self._hints_canvas

    def on_canvas_resized(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        """Update every pane from the session, and restart the timers if the current item has changed."""
        session, item, width = self.session, self.session.current_item, self._progress_canvas.size.width
        if not width:
            return
        if session.index != self._displayed_index:
            self._displayed_index, self.shown_at = session.index, monotonic()
            self.active_timer.elapsed_seconds = 0
        rater_label, progress = session.queue.rater, session.progress
        if item and item.lesson:
            rater_label, progress = f"{rater_label} · practice", session.practice_progress
        self._progress_canvas.set_rows(
            [
                render_progress_row(
                    rater_label, *progress, self.active_timer.seconds_per_trace, self.save_status, width
                )
            ]
        )
        hints = (
            [TextSegment(self.notice_message, "warn strong")]
            if self.notice_message
            else self._render_key_hints(width)
        )
        self._hints_canvas.set_rows([truncate_row(hints, width + 2)])
        self._draw_message_area(width)
        self._draw_title()
        if item:
            self.trace_pane.show_transcript(item.transcript, self.get_step_annotations(item))
            title = "Known answer" if session.practice_solution else "Rubric"
            self._draw_sidebar(title, *self.render_sidebar_rows(item, self._rubric_canvas.size.width))
        else:
            self.trace_pane.show_transcript(None)
            self.trace_pane.set_rows(self._render_completion_message(self.trace_pane.size.width))
            self._draw_sidebar("", [], 0)

    def get_step_annotations(self, item: LabellingItem) -> dict[int, str]:
        """Return the text to show beside step titles, by step index."""
        step = self.session.current_label.step
        return {} if step is None else {step: "◀ went wrong here"}

    def render_sidebar_rows(self, item: LabellingItem, width: int) -> tuple[list[SegmentRow], int]:
        """Return the sidebar's rows, and how many of them must be visible to answer."""
        session = self.session
        if session.practice_solution:
            return render_practice_solution(item, session.practice_solution, session.queue.criteria, width), 0
        return render_rubric_rows(
            item, session.queue.criteria, session.active_criterion_name, self.keymap, width
        )

    def _draw_title(self) -> None:
        session = self.session
        is_done = (
            session.current_item
            and not session.current_item.pending_criteria
            and not session.practice_solution
        )
        title = f"Trace {session.index + 1:,} · done: a key changes your answer" if is_done else "Trace"
        if title != self.trace_pane.border_title:
            self.trace_pane.border_title = Content(title)

    def _draw_sidebar(self, title: str, rows: list[SegmentRow], required_row_count: int) -> None:
        sidebar, height = self._rubric_canvas, self._rubric_canvas.size.height
        overflow_hint = f"{self.keymap.get_action_key('guidance')} shows all" if any(rows[height:]) else ""
        if rows != sidebar.rows or required_row_count > sidebar.top_row_index + height:
            sidebar.set_rows(rows, max(0, required_row_count - height))
        if (title, overflow_hint) != (sidebar.border_title or "", sidebar.border_subtitle or ""):
            sidebar.border_title, sidebar.border_subtitle = Content(title), Content(overflow_hint)

    def _draw_message_area(self, width: int) -> None:
        rows = wrap_paragraph(self.error_message, width, "bad strong") if self.error_message else []
        if self.editor:
            rows += wrap_paragraph(self.editor.hint, width, "muted") if self.editor.hint else []
            rows += self.editor.render_rows(width)
        rows = rows[-_MAX_MESSAGE_ROW_COUNT:]
        if len(rows) != len(self._message_canvas.rows):
            self._message_canvas.display, self._message_canvas.styles.height = bool(rows), len(rows)
        self._message_canvas.set_rows(rows)

    def _render_key_hints(self, width: int) -> SegmentRow:
        item = self.session.current_item
        if self.editor or self.trace_pane.editor:
            return [
                TextSegment("enter", "strong"),
                TextSegment(" done  ", "muted"),
                TextSegment("esc", "strong"),
                TextSegment(" cancel", "muted"),
            ]
        hints = [("undo", "undo"), ("back", "back")]
        if item and item.pending_criteria:
            hints[1:1] = [("skip", "skip"), ("comment", self.COMMENT_NOUN), ("find", "find")]
            hints += [("diff", "diff") if item.transcript.is_pair else ("to_answer", "answer")]
            hints += [
                ("fold_all", "unfold"),
                ("unsure", "unsure"),
                ("tag", "tag"),
                ("mark_step", "mark step"),
            ]
        elif self.session.practice_solution:
            hints = [("resume", "continue"), *hints]
        elif item:
            hints = [("resume", "continue"), *hints, ("forward", "forward"), ("comment", self.COMMENT_NOUN)]
        return render_hints_row(self.keymap, [*hints, ("history", "your traces")], width)

    def _render_completion_message(self, width: int) -> list[SegmentRow]:
        completed_count, _ = self.session.progress
        quit_key = self.keymap.get_action_key("quit")
        lines = [
            ("✓ All done" if completed_count else "Nothing to do", "good strong"),
            (f"{format_count(completed_count, self.ITEM_NOUN)} finished. Press {quit_key} to quit.", "muted"),
        ]
        padding_rows: list[SegmentRow] = [[]] * (self.trace_pane.size.height // 2 - 1)
        return padding_rows + [[TextSegment(text.center(width), style)] for text, style in lines]
