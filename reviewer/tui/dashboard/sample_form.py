"""The form for a sample's size, raters, overlap and split."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Vertical
from textual.widgets import Input, Static

from reviewer.core.errors import ReviewerError
from reviewer.core.label import normalize_rater_names, parse_overlap
from reviewer.features.sampling.models import SampleRequest
from reviewer.render.terminal import render_plain_text
from reviewer.tui.dashboard.dialogs import Modal

_SAMPLE_FORM_HINT = (
    "Raters per trace: all, a number, or 2+1 (a third on disagreement).\n"
    "Split: all, or test to score a tuned judge.\n"
    "Tab next field · Enter preview · Esc cancel"
)


class SampleForm(Modal[SampleRequest | None]):
    """A form whose result is a validated `SampleRequest`, or None if cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "Cancel")]

    def __init__(self, raters: Sequence[str]) -> None:
        super().__init__()
        self.size_input = Input("100", restrict="[0-9]{0,7}", compact=True)
        self.raters_input = Input(
            render_plain_text(", ".join(raters)).plain, placeholder="ana, ben", compact=True
        )
        self.overlap_input = Input("all", compact=True)
        self.split_input = Input("all", compact=True)

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static("Draw a sample", classes="heading")
            with Grid():
                yield from (Static("Traces"), self.size_input)
                yield from (Static("Raters"), self.raters_input)
                yield from (Static("Raters per trace"), self.overlap_input)
                yield from (Static("Split"), self.split_input)
            yield Static(_SAMPLE_FORM_HINT, classes="hint")

    def on_input_submitted(self) -> None:
        try:
            self.dismiss(self._parse_request())
        except ReviewerError as error:
            self.query_one(".hint", Static).update(render_plain_text(str(error), "red"))

    def _parse_request(self) -> SampleRequest:
        size = int(self.size_input.value or 0)
        if not size:
            raise ReviewerError("Traces must be at least 1.")
        parse_overlap(self.overlap_input.value)
        raters = tuple(normalize_rater_names(self.raters_input.value.split(",")))
        if (split := self.split_input.value.strip().lower()) not in ("all", "test"):
            raise ReviewerError(f"Split must be all or test, got {split!r}.")
        return SampleRequest(
            size=size, raters=raters, overlap=self.overlap_input.value, test_only=split == "test"
        )
