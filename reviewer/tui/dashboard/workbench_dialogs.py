"""The workbench's dialogs: the prompt editor, and the correction of a gold label."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input, OptionList, Static, TextArea

from reviewer.core.errors import ReviewerError
from reviewer.features.tuning.prompt_editing import EditableText
from reviewer.render.document import StyledText
from reviewer.render.terminal import render_plain_text, render_styled_line
from reviewer.tui.dashboard.dialogs import Dialog, Modal
from reviewer.tui.dashboard.workers import run_with_error_dialog


class _OrderedTextArea(TextArea):
    """A text area that applies editing keys and typed text in their order of arrival.

    By default a binding such as Backspace runs after it bubbles to the app, behind text typed later.
    """

    async def on_key(self, event: events.Key) -> None:
        active_binding = None if event.is_printable else self.screen.active_bindings.get(event.key)
        if active_binding and active_binding.node is self:
            event.stop()
            await self.run_action(active_binding.binding.action)


class PromptEditor(Modal[bool]):
    """An editor whose result is True if the text was saved. It stays open if `save_text` raises."""

    # A priority binding would run before queued key events reach the text area, and lose their text.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "save", "Save"),
        Binding("escape", "cancel", "Cancel"),
    ]

    def __init__(self, original: EditableText, save_text: Callable[[str], Awaitable[None]]) -> None:
        super().__init__()
        self.original, self.save_text = original, save_text
        self.text_area = _OrderedTextArea(original.text, show_line_numbers=True, compact=True)
        self._initial_text = self.text_area.text  # with uniform line endings

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(render_plain_text(self.original.title), classes="heading")
            yield self.text_area
            yield Static("Ctrl+S save · Ctrl+Z undo · Esc cancel", classes="hint")

    def action_save(self) -> None:
        run_with_error_dialog(self, self._save_and_close)

    def action_cancel(self) -> None:
        run_with_error_dialog(self, self._confirm_discard)

    async def _save_and_close(self) -> None:
        is_changed = self.text_area.text != self._initial_text
        try:
            if is_changed:
                await self.save_text(self.text_area.text)
        except ReviewerError as error:
            message = StyledText(f"Not saved. {error}", "bad")
            self.query_one(".hint", Static).update(render_styled_line(message))
        else:
            self.dismiss(is_changed)

    async def _confirm_discard(self) -> None:
        is_changed = self.text_area.text != self._initial_text
        if not is_changed or await self.app.push_screen_wait(Dialog("Discard the edit?", [], "Discard")):
            self.dismiss(False)


class CorrectionDialog(Modal[tuple[str, str] | None]):
    """A form whose result is the corrected value and the reason, or None if cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "Cancel")]

    def __init__(self, trace_id: str, values: Sequence[str], gold_value: str | None) -> None:
        super().__init__()
        self.trace_id, self.values, self.gold_value = trace_id, values, gold_value

    def compose(self) -> ComposeResult:
        options = [
            (value, StyledText("  gold now" if value == self.gold_value else "", "muted"))
            for value in self.values
        ]
        with Vertical():
            yield Static(render_plain_text(f"Correct the gold of {self.trace_id}"), classes="heading")
            yield OptionList(*map(render_styled_line, options), compact=True)
            yield Input(placeholder="Why? (optional)", compact=True)
            yield Static(
                "It changes exported gold, tasks and tuning, but no trust decision.\n"
                "↑ ↓ choose · Enter continue · Esc cancel",
                classes="hint",
            )

    def on_mount(self) -> None:
        self.query_one(OptionList).highlighted = self.values.index(self.gold_value) if self.gold_value else 0

    def on_option_list_option_selected(self) -> None:
        self.query_one(Input).focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss((self.values[self.query_one(OptionList).highlighted or 0], event.value))
