"""The base class of both apps: themes, and a crash report that omits local variables."""

import os
import sys
import traceback
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import App
from textual.binding import Binding, BindingType
from textual.theme import Theme

from reviewer.core.errors import ReviewerError
from reviewer.core.text import escape_control_characters

BASE_STYLESHEET_PATH = Path(__file__).with_name("base.tcss")
DARK_THEME = Theme(
    name="reviewer-dark",
    primary="#7fb0f0",
    secondary="#b9a0f0",
    accent="#62cfc4",
    success="#8fd18a",
    warning="#e8c072",
    error="#f2868f",
    foreground="#d9dde5",
    background="#16191f",
    surface="#1d2129",
    panel="#2a303b",
    variables={"muted": "#8d96a7", "divider": "#3d4554"},
)
LIGHT_THEME = Theme(
    name="reviewer-light",
    primary="#1f5fb8",
    secondary="#6f42b5",
    accent="#0b7069",
    success="#26722d",
    warning="#8a5a00",
    error="#b8232f",
    foreground="#23272f",
    background="#fbfaf7",
    surface="#f2f0ea",
    panel="#e4e2da",
    dark=False,
    variables={"muted": "#626a78", "divider": "#c5c4bd"},
)


class BaseApp(App[None]):
    """An app with both themes. It honours NO_COLOR, so no screen may convey meaning by colour alone."""

    CSS_PATH: ClassVar = [BASE_STYLESHEET_PATH]
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False)]

    def __init__(self) -> None:
        # In ANSI mode NO_COLOR removes all colour; otherwise Textual converts colours to greyscale.
        super().__init__(ansi_color="NO_COLOR" in os.environ or None)
        self.register_theme(DARK_THEME)
        self.register_theme(LIGHT_THEME)
        self.theme = (LIGHT_THEME if _should_use_light_theme() else DARK_THEME).name

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return DARK_THEME.variables

    def action_toggle_dark(self) -> None:
        self.theme = (LIGHT_THEME if self.current_theme.dark else DARK_THEME).name

    def _fatal_error(self) -> None:
        # Textual's crash report prints local variables, which may hold verdicts and other raters' labels.
        # There is no public API to replace that report.
        error = sys.exception()
        is_expected = isinstance(error, ReviewerError | OSError)
        self.panic(
            Text(escape_control_characters(f"Error: {error}" if is_expected else traceback.format_exc()))
        )


def _should_use_light_theme() -> bool:
    if theme_name := os.environ.get("REVIEWER_THEME"):
        return theme_name.lower() == "light"
    return os.environ.get("COLORFGBG", "").endswith((";7", ";15"))
