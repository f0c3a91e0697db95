"""The dashboard app, which opens on a project's home screen."""

from pathlib import Path

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

from reviewer.tui.base_app import DARK_THEME, LIGHT_THEME, BaseApp
from reviewer.tui.dashboard.home import HomeScreen


class ReviewerApp(BaseApp):
    """The dashboard app. A non-empty `rater` identifies the user, so no dialog asks for a name."""

    TITLE = "reviewer"

    def __init__(self, project_directory: Path, banner: str = "", rater: str = "") -> None:
        super().__init__()
        self.ansi_theme_dark, self.ansi_theme_light = (
            _build_terminal_theme(DARK_THEME),
            _build_terminal_theme(LIGHT_THEME),
        )
        self.home_screen = HomeScreen(project_directory, banner, rater)

    def on_mount(self) -> None:
        self.push_screen(self.home_screen)


def _build_terminal_theme(theme: Theme) -> TerminalTheme:
    """Map the eight ANSI colours, which rendered documents use, to the colours of `theme`."""
    colour_names = (
        "background",
        "error",
        "success",
        "warning",
        "primary",
        "secondary",
        "accent",
        "foreground",
    )
    colours = [Color.parse(getattr(theme, name)).rgb for name in colour_names]
    return TerminalTheme(colours[0], colours[-1], colours)
