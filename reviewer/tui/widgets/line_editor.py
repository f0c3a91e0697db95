"""A single-line text editor that is drawn inline.

A dialog with an `Input` opens asynchronously, so the first characters of a quickly typed comment would be
handled as commands. This editor receives the very next key.
"""

from collections.abc import Callable

from textual import events

from reviewer.tui.widgets.text_layout import SegmentRow, to_printable_text, wrap_text


def get_key_name(event: events.Key) -> str:
    """Return the character of `event` if it is visible, otherwise the name of the key."""
    return event.character if event.is_printable and event.character and event.key != "space" else event.key


class LineEditor:
    """The text and cursor of a line being edited. Enter passes the stripped text to `on_submit`."""

    def __init__(self, prompt: str, on_submit: Callable[[str], None], text: str = "", hint: str = "") -> None:
        self.prompt, self.on_submit, self.hint = prompt, on_submit, hint
        self._text_before_cursor, self._text_after_cursor = text, ""

    def handle_key_event(self, event: events.Key) -> bool:
        """Apply `event`, and return whether editing has ended. The text is retained if `on_submit` raises."""
        before, after = self._text_before_cursor, self._text_after_cursor
        match event.key:
            case "enter":
                self.on_submit((before + after).strip())
            case "backspace":
                self._text_before_cursor = before[:-1]
            case "delete":
                self._text_after_cursor = after[1:]
            case "left":
                self._text_before_cursor, self._text_after_cursor = before[:-1], before[-1:] + after
            case "right":
                self._text_before_cursor, self._text_after_cursor = before + after[:1], after[1:]
            case "home" | "ctrl+a":
                self._text_before_cursor, self._text_after_cursor = "", before + after
            case "end" | "ctrl+e":
                self._text_before_cursor, self._text_after_cursor = before + after, ""
            case "ctrl+u":
                self._text_before_cursor = ""
            case "ctrl+w":
                self._text_before_cursor = "".join(before.rstrip().rpartition(" ")[:2])
            case _ if event.is_printable:
                self.insert(event.character or "")
        return event.key in ("enter", "escape")

    def insert(self, text: str) -> None:
        self._text_before_cursor += text.replace("\r\n", "\n").replace("\r", "\n")

    def render_rows(self, width: int) -> list[SegmentRow]:
        # Use a no-break space under the cursor: wrapping may drop a plain space, and the cursor with it.
        prefix = to_printable_text(f"{self.prompt} {self._text_before_cursor}")
        text = (
            prefix
            + to_printable_text(self._text_after_cursor[:1].strip() or "\xa0")
            + to_printable_text(self._text_after_cursor[1:])
        )
        spans = [
            (0, len(to_printable_text(self.prompt)), "accent strong"),
            (len(prefix), len(prefix) + 1, "cursor"),
        ]
        return [row for _, row in wrap_text(text, spans, width)]
