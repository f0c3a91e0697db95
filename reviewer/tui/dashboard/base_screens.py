"""Base classes of the dashboard screens, which open immediately and load their result in a thread."""

import asyncio
from pathlib import Path
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import DataTable, Footer, Static, TabbedContent, TabPane

from reviewer.core.errors import ReviewerError
from reviewer.features.project.project import Project
from reviewer.render.document import Block, Line, to_plain_text
from reviewer.render.terminal import render_plain_text
from reviewer.tui.dashboard.widgets import DASHBOARD_STYLESHEET_PATH, DocumentView, build_error_blocks
from reviewer.tui.dashboard.workers import call_with_project


class ResultScreen[ResultT](Screen[None]):
    """A screen that shows one result. Subclasses implement `load_result` and `compose_result`."""

    CSS_PATH = DASHBOARD_STYLESHEET_PATH
    DEFAULT_CLASSES = "dashboard"
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "back", "Back", key_display="esc")]

    def __init__(self, project_directory: Path, heading: str) -> None:
        super().__init__()
        self.project_directory, self.heading = project_directory, heading
        self.result: ResultT | None = None

    def load_result(self, project: Project) -> ResultT:
        """Compute the result. Runs in a worker thread; a `ReviewerError` is shown instead of the result."""
        raise NotImplementedError

    def compose_result(self, result: ResultT) -> ComposeResult:
        """Yield the widgets that display `result`."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield Static(render_plain_text(self.heading), id="heading")
        yield VerticalScroll(id="body")
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self.query_one("#body").loading = True
        self.reload()

    def action_back(self) -> None:
        self.dismiss()

    @work(exclusive=True, group="load")
    async def reload(self) -> None:
        self.call_later(
            self.show_result,
            await asyncio.to_thread(call_with_project, self.project_directory, self.load_result),
        )

    async def show_result(self, result: ResultT | ReviewerError) -> None:
        body = self.query_one("#body")
        self.result = None if isinstance(result, ReviewerError) else result
        async with body.batch():
            await body.remove_children()
            if isinstance(result, ReviewerError):
                await body.mount(DocumentView(build_error_blocks(result)))
            else:
                await body.mount_compose(self.compose_result(result))
        body.loading = False
        self.focus_result()
        self.refresh_bindings()

    def focus_result(self) -> None:
        body = self.query_one("#body")
        first_focusable = next((widget for widget in body.query("*") if widget.focusable), body)
        self.set_focus(first_focusable, scroll_visible=False)


class DocumentScreen(ResultScreen[list[Block]]):
    """A read-only screen whose result is a list of document blocks."""

    def compose_result(self, result: list[Block]) -> ComposeResult:
        yield DocumentView(result)


def make_tab_pane(title: Line, *widgets: Widget) -> TabPane:
    return TabPane(Content(render_plain_text(to_plain_text(title)).plain), VerticalScroll(*widgets))


class TabbedScreen[ResultT](ResultScreen[ResultT]):
    """A result in tabs. The Tab key switches tabs, and the arrow keys stay with the active tab's table."""

    DEFAULT_CLASSES = "dashboard tabbed"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "switch_tab(1)", "Next tab"),
        Binding("shift+tab", "switch_tab(-1)", show=False),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "switch_tab":
            return len(self.query(TabPane)) > 1
        return action == "back" or self.result is not None

    @property
    def active_tab_index(self) -> int:
        return [pane.id for pane in self.query(TabPane)].index(self.query_one(TabbedContent).active)

    def action_switch_tab(self, delta: int) -> None:
        panes = self.query(TabPane)
        tab_index = (self.active_tab_index + delta) % len(panes)
        self.set_focus(None)
        self.query_one(TabbedContent).active = str(panes[tab_index].id)

    def on_tabbed_content_tab_activated(self) -> None:
        self.focus_result()

    def focus_result(self) -> None:
        for tabs in self.query(TabbedContent):
            if pane := tabs.active_pane:
                target = next(iter(pane.query(DataTable)), None) or pane.query_one(VerticalScroll)
                self.set_focus(target, scroll_visible=False)
