"""The labelling and adjudication screens: handling of key presses and clicks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from textual import events

from reviewer.core.errors import ReviewerError
from reviewer.core.labelling_item import AdjudicationItem, BlindLabel, LabellingItem
from reviewer.core.text import normalize_text
from reviewer.features.labelling.session import LabellingSession
from reviewer.tui.labelling.key_timing import CLICK_KEY, KeyDebouncer
from reviewer.tui.labelling.layout import LabellingLayout
from reviewer.tui.labelling.overlays import HistoryOverlay, TextOverlay
from reviewer.tui.labelling.rendering import format_label, render_criteria_rows, render_help_rows
from reviewer.tui.widgets.canvas import Canvas
from reviewer.tui.widgets.line_editor import LineEditor, get_key_name
from reviewer.tui.widgets.text_layout import TextSegment, to_single_line

_ACTIONS_ALLOWED_WITHOUT_ITEM = (
    "undo",
    "comment_last",
    "back",
    "forward",
    "history",
    "resume",
    "theme",
    "help",
    "quit",
)
_SAVED_SEGMENT = TextSegment("saved ✓", "good")
_NOT_SAVED_ROW = [TextSegment("NOT SAVED ✗", "bad strong")]
_PREFETCH_DELAY_SECONDS = 0.04  # long enough for the current frame to be painted


class LabelScreen(LabellingLayout):
    """The labelling screen. Keymap action `x` calls the method `do_x`, unless the trace pane handles it."""

    def __init__(self, session: LabellingSession) -> None:
        super().__init__(session)
        self._debouncer = KeyDebouncer()

    def on_mount(self) -> None:
        self.set_timer(_PREFETCH_DELAY_SECONDS, self._prefetch_next_item)

    def on_key(self, event: events.Key) -> None:
        event.stop().prevent_default()
        if not self.is_active:
            return
        with self._handle_input_event(event.time):
            if self.trace_pane.editor:
                self.trace_pane.handle_text_input(event)
            elif not self.editor:
                self._handle_key_press(get_key_name(event), event.time)
            elif self.editor.handle_key_event(event):
                self.editor = None

    def on_paste(self, event: events.Paste) -> None:
        with self._handle_input_event(event.time):
            if self.editor:
                self.editor.insert(event.text)
            else:
                self.trace_pane.handle_text_input(event)

    def on_canvas_clicked(self, event: Canvas.Clicked) -> None:
        if self.editor or not event.action:
            return
        with self._handle_input_event(event.time):
            if event.action == "value":
                self._handle_value_input(CLICK_KEY, event.time, event.argument)
            elif event.action == "criterion":
                self.session.active_criterion_name = event.argument
            else:
                self._perform_action(event.action)

    def on_mouse_scroll_down(self, event: events.MouseEvent) -> None:
        self.active_timer.record_activity(event.time)

    on_mouse_scroll_up = on_mouse_scroll_down

    @contextmanager
    def _handle_input_event(self, timestamp: float) -> Iterator[None]:
        """Wrap an input handler: record activity, display any `ReviewerError`, then redraw."""
        self.active_timer.record_activity(timestamp)
        self.notice_message = ""
        if self.save_status != _NOT_SAVED_ROW:  # a save error stays visible until a save succeeds
            self.error_message = ""
        try:
            yield
        except ReviewerError as error:
            self.error_message = self.error_message or str(error)
        self.redraw()

    @contextmanager
    def _track_save_status(self) -> Iterator[None]:
        """Wrap a write: show whether it was saved, and re-raise its `ReviewerError` if not."""
        try:
            yield
        except ReviewerError as error:
            self._debouncer.discard_last_press()
            self.save_status, self.error_message = _NOT_SAVED_ROW, f"Not saved. {error}"
            self.app.bell()
            raise
        self.save_status, self.error_message = [_SAVED_SEGMENT], ""

    def _handle_key_press(self, key: str, timestamp: float) -> None:
        session, action = self.session, self.keymap.action_by_key.get(key)
        values_by_key = (
            self.keymap.value_bindings[session.active_criterion_name] if session.current_item else {}
        )
        if key in values_by_key or (key.isdecimal() and not session.current_item):
            self._handle_value_input(key, timestamp, values_by_key.get(key, ""))
        elif action == "undo" and self._debouncer.classify_press(key, timestamp) != "accepted":
            self.notice_message = "Ignored: that key is held down, or bounced."
        elif action:
            self._perform_action(action)
        elif key == "escape":
            self.trace_pane.search("")
        elif values_by_key and key.isdecimal():
            self.notice_message = (
                f"Ignored: {key} is not on this scale. Its keys are {' '.join(values_by_key)}."
            )
        elif session.current_item and not values_by_key and (key.isdecimal() or key == "="):
            self._open_line_editor(
                "Value:",
                lambda text: self._submit_value(session.active_criterion.require(text)),
                key.strip("="),
            )

    def _perform_action(self, action: str) -> None:
        method = getattr(self, f"do_{action}", None)
        if (
            not self.trace_pane.perform_action(action)
            and method
            and (self.session.current_item or action in _ACTIONS_ALLOWED_WITHOUT_ITEM)
        ):
            method()

    def _handle_value_input(self, key: str, timestamp: float, value: str) -> None:
        press_kind = self._debouncer.classify_press(key, timestamp, self.shown_at)
        if press_kind == "held":
            self.do_undo()
            self.notice_message = "That key is held down, so the repeated answer was undone."
        elif press_kind == "ignored":
            self.notice_message = "Ignored: that key is held down, or came before you could see the trace."
        else:
            self._submit_value_if_allowed(value)

    def _submit_value_if_allowed(self, value: str) -> None:
        if self.session.practice_solution or not self.session.current_item:
            self._debouncer.discard_last_press()
            self.notice_message = (
                f"Press {self.keymap.get_action_key('resume')} to continue."
                if self.session.current_item
                else ""
            )
        elif not self.trace_pane.size.height:
            self._debouncer.discard_last_press()
            self.notice_message = "Too small to label. Enlarge the window."
        else:
            self._submit_value(value)

    def _submit_value(self, value: str) -> None:
        self._save_and_advance(lambda: self.session.answer(value, self.active_timer.elapsed_seconds))

    def _save_and_advance(self, save: Callable[[], None]) -> None:
        session = self.session
        completed_count = session.progress[0]
        with self._track_save_status():
            save()
        self.editor = None
        self.active_timer.record_answer(session.progress[0] > completed_count)
        self._show_saved_label("", session.current_label)
        session.advance()
        self.set_timer(_PREFETCH_DELAY_SECONDS, self._prefetch_next_item)

    def _show_saved_label(self, prefix: str, label: BlindLabel) -> None:
        label_text = format_label(self.session.queue.criteria[label.criterion], label)
        self.save_status = [
            TextSegment(f"{prefix}{to_single_line(label.criterion)}", "muted"),
            TextSegment(f": {label_text}  "),
            _SAVED_SEGMENT,
        ]

    def _prefetch_next_item(self) -> None:
        # If the database is busy, the item is loaded when it is opened, and any error is shown then.
        with suppress(ReviewerError):
            if item := self.session.prefetch_next_item():
                self.trace_pane.prefetch_transcript(item.transcript)

    def _open_line_editor(
        self, prompt: str, on_submit: Callable[[str], None], text: str = "", hint: str = ""
    ) -> None:
        self.editor = LineEditor(prompt, on_submit, text, hint)

    def _save_annotations(self, **annotations: object) -> None:
        with self._track_save_status():
            self.session.annotate(**annotations)

    def do_undo(self) -> None:
        with self._track_save_status():
            undone_label = self.session.undo()
        if undone_label:
            self._show_saved_label("undid ", undone_label)
        else:
            self.save_status, self.notice_message = [], "There is nothing to undo."

    def do_skip(self) -> None:
        def submit_reason(reason: str) -> None:
            self._save_and_advance(lambda: self.session.skip(reason, self.active_timer.elapsed_seconds))

        self._open_line_editor("Skip, because:", submit_reason)

    def do_comment(self) -> None:
        prompt = f"{self.COMMENT_NOUN.capitalize()} ({self.session.active_criterion_name}):"
        self._open_line_editor(
            prompt, lambda text: self._save_annotations(comment=text), self.session.current_label.comment
        )

    def do_comment_last(self) -> None:
        if not (last_saved := self.session.last_saved):
            self.notice_message = "There is no last answer to comment on."
            return

        def submit_comment(text: str) -> None:
            with self._track_save_status():
                self.session.set_comment(last_saved, text)

        self._open_line_editor(
            f"{self.COMMENT_NOUN.capitalize()} on your last answer:", submit_comment, last_saved.label.comment
        )

    def do_unsure(self) -> None:
        self._save_annotations(unsure=not self.session.current_label.unsure)

    def do_tag(self) -> None:
        known_tags = self.session.list_known_tags()
        hint = "  ".join(f"{number} {tag}" for number, tag in enumerate(known_tags, 1))
        self._open_line_editor(
            "Tags:",
            lambda text: self._save_annotations(tags=parse_tags(text, known_tags)),
            "".join(f"{tag}, " for tag in self.session.current_label.tags),
            f"Tag numbers or new tags, separated by commas.  {hint}"
            if known_tags
            else "Failure tags, separated by commas. Next time you can select them by number.",
        )

    def do_mark_step(self) -> None:
        if viewport := self.trace_pane.viewport:
            self._save_annotations(
                step=None if self.session.current_label.step == viewport.cursor_step else viewport.cursor_step
            )

    def do_next_criterion(self) -> None:
        self.session.switch_criterion(1)

    def do_previous_criterion(self) -> None:
        self.session.switch_criterion(-1)

    def do_back(self) -> None:
        self._jump_to_item(self.session.index - 1)

    def do_forward(self) -> None:
        self._jump_to_item(self.session.index + 1)

    def do_resume(self) -> None:
        self.session.resume()

    def do_history(self) -> None:
        def open_selected_item(index: int | None) -> None:
            with self._handle_input_event(0):
                self._jump_to_item(index)

        self.app.push_screen(HistoryOverlay(self.session), open_selected_item)

    def _jump_to_item(self, index: int | None) -> None:
        if index is not None and 0 <= index <= self.session.max_visited_index:
            self.session.open_item(index)

    def do_guidance(self) -> None:
        if item := self.session.current_item:
            other_criteria = [
                self.session.queue.criteria[name]
                for name in item.criteria
                if name != self.session.active_criterion_name
            ]
            self.app.push_screen(
                TextOverlay(
                    "Rubric",
                    lambda width: (
                        self.render_sidebar_rows(item, width)[0] + render_criteria_rows(other_criteria, width)
                    ),
                )
            )

    def do_help(self) -> None:
        self.app.push_screen(TextOverlay("Keys", lambda width: render_help_rows(self.keymap, width)))

    def do_theme(self) -> None:
        self.app.action_toggle_dark()

    def do_quit(self) -> None:
        self.dismiss(None)


def parse_tags(text: str, known_tags: list[str]) -> tuple[str, ...]:
    """Parse comma-separated tag names or 1-based numbers in `known_tags`, using the known spelling."""
    tags_by_input = {str(number): tag for number, tag in enumerate(known_tags, 1)} | {
        normalize_text(tag): tag for tag in known_tags
    }
    tags: list[str] = []
    for entry in text.split(","):
        tokens = entry.split() if all(map(str.isdecimal, entry.split())) else [entry]
        tags += (tags_by_input.get(normalize_text(tag), " ".join(tag.split())) for tag in tokens)
    return tuple(dict.fromkeys(tags))


class AdjudicationScreen(LabelScreen):
    """The labelling screen, with the raters' anonymous labels shown beside the question."""

    ITEM_NOUN = "disagreement"
    COMMENT_NOUN = "reason"

    def get_step_annotations(self, item: LabellingItem) -> dict[int, str]:
        labels = item.anonymous_labels if isinstance(item, AdjudicationItem) else ()
        marked_steps = (
            label.step for label in labels if label.criterion == self.session.active_criterion_name
        )
        return {
            step: "◀ marked by a rater" for step in marked_steps if step is not None
        } | super().get_step_annotations(item)
