"""The home screen: progress, the next step and the menu. It shows no results."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from reviewer.core.text import format_count
from reviewer.features.admin.status import (
    NextStep,
    ProjectStatus,
    format_status_notes,
    get_project_status,
    render_status_sections,
)
from reviewer.features.project.project import Project
from reviewer.render.document import StyledText, parse_inline_code
from reviewer.render.terminal import render_plain_text, render_styled_line
from reviewer.tui.dashboard.actions import HANDLERS_BY_MENU_KEY, ActionContext
from reviewer.tui.dashboard.base_screens import ResultScreen
from reviewer.tui.dashboard.menu import MENU_ITEMS_BY_KEY, MENU_SECTIONS, find_menu_item, render_menu_shortcut
from reviewer.tui.dashboard.workers import run_with_error_dialog

_DEFAULT_MENU_KEY = "s"  # highlighted when no menu item performs the next step


class HomeScreen(ResultScreen[ProjectStatus]):
    """The menu beside the project's status, which reloads after each menu action."""

    DEFAULT_CLASSES = "dashboard home"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key, f"run_menu_item('{key}')", show=False) for key in MENU_ITEMS_BY_KEY),
        Binding("escape", "reload", show=False),
        Binding("f5", "reload", "Refresh"),
        Binding("f2", "app.toggle_dark", "Light or dark"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self, project_directory: Path, banner: str, rater: str) -> None:
        super().__init__(project_directory, "reviewer")
        self.banner, self.rater = banner, rater
        self._is_action_running = False
        self._suggested_key = self._selected_key = ""

    def load_result(self, project: Project) -> ProjectStatus:
        return get_project_status(project)

    def compose_result(self, result: ProjectStatus) -> ComposeResult:
        summary = f" · {format_count(result.traces, 'trace')} · {', '.join(result.criteria)}"
        self.query_one("#heading", Static).update(
            render_styled_line((result.name, StyledText(summary, "muted")))
        )
        if self.banner:
            yield Static(render_styled_line(parse_inline_code(self.banner)), id="banner")
        menu = OptionList(*_iter_menu_options(), compact=True)
        suggested_item = find_menu_item(result.next_step.action)
        key = suggested_item.key if suggested_item else _DEFAULT_MENU_KEY
        if key != self._suggested_key:  # otherwise the cursor stays on the last selected item
            self._suggested_key = self._selected_key = key
        menu.highlighted = menu.get_option_index(self._selected_key)
        progress_panel = VerticalScroll(Static(Group(*_render_project_status(result))), id="progress")
        progress_panel.border_title = "Progress"
        yield Horizontal(menu, progress_panel, id="columns")
        yield Static(id="description")

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        for description_widget in self.query("#description").results(Static):
            description_widget.update(MENU_ITEMS_BY_KEY[str(event.option.id)].description)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_run_menu_item(str(event.option.id))

    def action_run_menu_item(self, key: str) -> None:
        if not self._is_action_running:
            self._is_action_running, self._selected_key = True, key
            run_with_error_dialog(self, partial(self._run_menu_action, key))

    def action_reload(self) -> None:
        self.reload()

    async def _run_menu_action(self, key: str) -> None:
        try:
            await HANDLERS_BY_MENU_KEY[key](ActionContext(self.app, self.project_directory, self.rater))
        finally:
            self._is_action_running = False
            self.reload()


def _iter_menu_options() -> Iterator[Option]:
    for index, (heading, items) in enumerate(MENU_SECTIONS.items()):
        yield Option(Text(f"\n{heading}" if index else heading, "bold"), disabled=True)
        for item in items:
            yield Option(
                render_styled_line((StyledText(f" {item.key}  ", "accent"), item.title)), id=item.key
            )


def _render_next_step(step: NextStep) -> Text:
    """Render `step` with the key and title of its menu item, or with its command if it has no item."""
    if item := find_menu_item(step.action):
        action_parts = (*render_menu_shortcut(item), " · ")
    else:
        action_parts = (StyledText(str(step.action), "code"), " ")
    return render_styled_line((StyledText("Next: ", "strong"), *action_parts, *parse_inline_code(step.why)))


def _render_project_status(project_status: ProjectStatus) -> Iterator[RenderableType]:
    yield _render_next_step(project_status.next_step)
    for heading, lines in render_status_sections(project_status).items():
        grid = Table.grid(padding=(0, 2, 0, 0))
        grid.add_column(no_wrap=True, max_width=28)
        for name, line in lines.items():
            grid.add_row(render_plain_text(name), render_styled_line(line))
        yield from (Text(), Text(heading, "bold"), grid)
    for note in format_status_notes(project_status):
        yield from (Text(), render_styled_line(parse_inline_code(note)))
