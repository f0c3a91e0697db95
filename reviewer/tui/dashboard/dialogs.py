"""Modal dialogs: a message or confirmation, a choice, and a name prompt."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static

from reviewer.render.document import Block, Line
from reviewer.render.terminal import render_plain_text, render_styled_line
from reviewer.tui.dashboard.widgets import DASHBOARD_STYLESHEET_PATH, DocumentView


class Modal[ReplyT](ModalScreen[ReplyT]):
    """The base class of dashboard dialogs. `ReplyT` is the type of the result."""

    CSS_PATH = DASHBOARD_STYLESHEET_PATH
    DEFAULT_CLASSES = "dialog"


class Dialog(Modal[bool]):
    """A message. With `confirm_label` it asks for confirmation, and its result is True if confirmed."""

    AUTO_FOCUS = "#cancel"  # so that a held Enter key cannot confirm paid calls
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(False)", "Close"),
        Binding("left,right", "app.focus_next", show=False),
    ]

    def __init__(self, heading: str, blocks: Sequence[Block], confirm_label: str = "") -> None:
        super().__init__()
        self.heading, self.blocks, self.confirm_label = heading, blocks, confirm_label

    def compose(self) -> ComposeResult:
        with VerticalScroll(can_focus=False):
            yield Static(render_plain_text(self.heading), classes="heading")
            yield DocumentView(self.blocks)
            with Horizontal(classes="buttons"):
                if self.confirm_label:
                    yield Static("← → choose · Enter", classes="keys")
                    yield Button(render_plain_text(self.confirm_label), id="confirm", compact=True)
                yield Button("Cancel" if self.confirm_label else "Close", id="cancel", compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id == "confirm")


class ChoiceDialog(Modal[int | None]):
    """A list of options. Its result is the selected index, or None if cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "Cancel")]

    def __init__(
        self, question: str, options: Sequence[Line], hint: str = "", initial_index: int | None = 0
    ) -> None:
        super().__init__()
        self.question, self.options, self.hint, self.initial_index = question, options, hint, initial_index

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(render_plain_text(self.question), classes="heading")
            yield OptionList(*map(render_styled_line, self.options), compact=True)
            yield Static(
                render_plain_text(f"{self.hint}\n↑ ↓ choose · Enter continue · Esc cancel".strip()),
                classes="hint",
            )

    def on_mount(self) -> None:
        self.query_one(OptionList).highlighted = self.initial_index

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class NameDialog(Modal[str]):
    """A name prompt. Its result is the stripped name, or an empty string if cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss('')", "Cancel")]

    def __init__(self, question: str) -> None:
        super().__init__()
        self.question = question

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(self.question, classes="heading")
            yield Input(placeholder="Your name", compact=True)
            yield Static("Enter continue · Esc cancel", classes="hint")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())
