"""The transcript widget, with scrolling, step navigation, folding, search and diff."""

from collections.abc import Callable

from textual import events
from textual.content import Content

from reviewer.config.labelling_settings import Keymap, LabellingSettings
from reviewer.core.trace import Transcript
from reviewer.tui.widgets.canvas import Canvas
from reviewer.tui.widgets.line_editor import LineEditor, get_key_name
from reviewer.tui.widgets.transcript_viewport import TranscriptViewport

_VIEWPORT_ACTIONS: dict[str, Callable[[TranscriptViewport], None]] = {
    "down": lambda viewport: viewport.scroll(1),
    "up": lambda viewport: viewport.scroll(-1),
    "page_down": lambda viewport: viewport.scroll_pages(1),
    "page_up": lambda viewport: viewport.scroll_pages(-1),
    "top": lambda viewport: viewport.jump_to_step(0),
    "bottom": TranscriptViewport.jump_to_end,
    "next_step": lambda viewport: viewport.jump_to_step(viewport.cursor_step + 1),
    "previous_step": lambda viewport: viewport.jump_to_step(viewport.cursor_step - 1),
    "to_answer": TranscriptViewport.jump_to_answer,
    "fold": TranscriptViewport.toggle_fold,
    "fold_all": TranscriptViewport.toggle_all_folds,
    "next_match": lambda viewport: viewport.advance_match(1),
    "previous_match": lambda viewport: viewport.advance_match(-1),
}


class TracePane(Canvas, can_focus=True):
    """A view of one transcript that draws only the visible rows."""

    def __init__(self, transcript: Transcript | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.border_title = Content("Trace")
        self.keymap = Keymap(LabellingSettings())
        self.editor: LineEditor | None = None
        self.viewport: TranscriptViewport | None = None
        self._prefetched_viewport: TranscriptViewport | None = None
        # Retained so that an undo restores the scroll position and the folds.
        self._previous_viewport: TranscriptViewport | None = None
        self._is_diff_enabled = False
        self._search_query = ""
        self.show_transcript(transcript)

    def show_transcript(
        self, transcript: Transcript | None, step_annotations: dict[int, str] | None = None
    ) -> None:
        """Open `transcript` unless it is already open. `step_annotations` are shown beside step titles."""
        if transcript is None:
            self.viewport, self._previous_viewport = None, self.viewport or self._previous_viewport
        elif not self.viewport or self.viewport.transcript is not transcript:
            self.viewport, self._previous_viewport = (
                self._restore_previous_viewport(transcript) or self._open_viewport(transcript),
                self.viewport,
            )
            self._search_query, self._prefetched_viewport = "", None
        if self.viewport:
            self.viewport.step_annotations = step_annotations or {}
        self._redraw()

    def prefetch_transcript(self, transcript: Transcript) -> None:
        """Lay out `transcript` in advance, so that `show_transcript` is fast."""
        self._prefetched_viewport = self._open_viewport(transcript)
        self._prefetched_viewport.render_rows()

    def perform_action(self, action: str) -> bool:
        """Perform a viewport action. Return False if `action` is not one, or no transcript is open."""
        if not self.viewport:
            return False
        if action == "find":
            self.editor = LineEditor("Find:", self.search)
        elif action == "diff":
            self._is_diff_enabled = not self._is_diff_enabled
            self._prefetched_viewport = self._previous_viewport = None
            self.viewport.set_diff_enabled(self._is_diff_enabled)
        elif action in _VIEWPORT_ACTIONS:
            _VIEWPORT_ACTIONS[action](self.viewport)
        else:
            return False
        self._redraw()
        return True

    def handle_text_input(self, event: events.Key | events.Paste) -> None:
        if self.editor and isinstance(event, events.Paste):
            self.editor.insert(event.text)
        elif self.editor and isinstance(event, events.Key) and self.editor.handle_key_event(event):
            self.editor = None
        self._redraw()

    def on_key(self, event: events.Key) -> None:
        if self.editor:
            self.handle_text_input(event)
        elif not self.perform_action(self.keymap.action_by_key.get(get_key_name(event), "")):
            return
        event.stop().prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        self.handle_text_input(event)

    def on_resize(self) -> None:
        self._redraw()

    def scroll_rows(self, delta: int) -> None:
        if self.viewport:
            self.viewport.scroll(delta)
            self._redraw()

    def handle_click(self, action: str) -> None:
        action_name, _, step = action.partition(" ")
        if self.viewport and step:
            self.viewport.cursor_step = int(step)
        if not self.perform_action(action_name):
            self._redraw()

    def _restore_previous_viewport(self, transcript: Transcript) -> TranscriptViewport | None:
        """Return the previous viewport if it shows `transcript` and `transcript` was not prefetched."""
        is_prefetched = self._prefetched_viewport and self._prefetched_viewport.transcript is transcript
        if is_prefetched or not self._previous_viewport or self._previous_viewport.transcript != transcript:
            return None
        self._previous_viewport.transcript = transcript
        return self._previous_viewport

    def _open_viewport(self, transcript: Transcript) -> TranscriptViewport:
        if self._prefetched_viewport and self._prefetched_viewport.transcript is transcript:
            return self._prefetched_viewport
        viewport = TranscriptViewport(transcript, *self._get_viewport_size())
        viewport.set_diff_enabled(self._is_diff_enabled)
        return viewport

    def _get_viewport_size(self) -> tuple[int, int]:
        return max(self.size.width, 10), max(self.size.height - bool(self.editor), 1)

    def search(self, query: str) -> None:
        if self.viewport:
            self._search_query = query
            self.viewport.search(query)

    def _redraw(self) -> None:
        if not self.viewport or not self.size.width:
            self.border_subtitle = None
            self.set_rows([])
            return
        self.viewport.resize(*self._get_viewport_size())
        rows = self.viewport.render_rows()
        if self.editor:
            rows += [[]] * (self.viewport.height - len(rows)) + self.editor.render_rows(self.size.width)[-1:]
        subtitle = self._format_position(self.viewport)
        if subtitle != self.border_subtitle:  # assigning it triggers a repaint
            self.border_subtitle = Content(subtitle)
        self.set_rows(rows)

    def _format_position(self, viewport: TranscriptViewport) -> str:
        status_parts = [f"step {viewport.cursor_step + 1:,} of {len(viewport.parts):,}"]
        if viewport.matches:
            status_parts.insert(0, f"match {viewport.match_index + 1:,} of {len(viewport.matches):,}")
        elif self._search_query:
            status_parts.insert(0, "not found")
        if self._is_diff_enabled and viewport.transcript.is_pair:
            status_parts.insert(0, "diff" if viewport.has_diff else "too long for a diff")
        if viewport.has_rows_below:
            status_parts.append("↓ more")
        return " · ".join(status_parts)
