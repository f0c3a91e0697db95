"""Screens for a judge's probe results, and for the traces whose verdicts flipped."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Footer, OptionList, Static

from reviewer.core.next_action import NextAction
from reviewer.core.text import format_count
from reviewer.features.project.project import Project
from reviewer.features.stability.flips import list_stored_probe_results
from reviewer.features.stability.models import StoredProbeResults, VerdictFlip
from reviewer.features.stability.views import (
    format_flip_summary,
    get_applicable_results,
    render_flip,
    render_probe_notes,
    render_probe_status,
    render_probe_table,
)
from reviewer.render.document import Paragraph, StyledText, parse_inline_code
from reviewer.render.terminal import render_plain_text
from reviewer.tui.dashboard.base_screens import ResultScreen
from reviewer.tui.dashboard.widgets import DASHBOARD_STYLESHEET_PATH, DocumentView, SelectableTable
from reviewer.tui.dashboard.workers import record_viewed_trace, run_with_error_dialog


class ProbesScreen(ResultScreen[list[StoredProbeResults]]):
    """The stored probe results of `judge`, one table per criterion, failed criteria first."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("f", "show_flips", "All flipped traces")]

    def __init__(self, project_directory: Path, judge: str) -> None:
        super().__init__(project_directory, f"Probes of {judge}")
        self.judge = judge
        self._results_by_table: dict[object, StoredProbeResults] = {}

    def load_result(self, project: Project) -> list[StoredProbeResults]:
        return list_stored_probe_results(project, self.judge)

    def compose_result(self, result: list[StoredProbeResults]) -> ComposeResult:
        if not result:
            message = f"This version of the judge has not been probed: see `{NextAction('perturb')}`."
            yield DocumentView([Paragraph(parse_inline_code(message))])
        for stored_results in sorted(
            result, key=lambda stored_results: stored_results.results.evidence.outcome != "failed"
        ):
            yield DocumentView(
                [
                    render_probe_status(
                        stored_results.results, StyledText(f"{stored_results.criterion}: ", "strong")
                    )
                ]
            )
            if get_applicable_results(stored_results.results):
                table = SelectableTable(
                    render_probe_table(
                        stored_results.results, stored_results.max_flip_rate, "Enter shows a probe's traces."
                    )
                )
                self._results_by_table[table.row_table] = stored_results
                yield table
            yield DocumentView(render_probe_notes(stored_results.results))

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        stored_results = self._results_by_table[event.data_table]
        probe = list(get_applicable_results(stored_results.results))[event.cursor_row]
        self._open_flips_screen(
            [(stored_results.criterion, flip) for flip in stored_results.flips if flip.probe == probe]
        )

    def action_show_flips(self) -> None:
        self._open_flips_screen(
            [
                (stored_results.criterion, flip)
                for stored_results in self.result or ()
                for flip in stored_results.flips
            ]
        )

    def _open_flips_screen(self, flips: list[tuple[str, VerdictFlip]]) -> None:
        if flips:
            self.app.push_screen(FlipsScreen(self.project_directory, self.judge, flips))
        else:
            self.notify("No trace to show here.")


class FlipsScreen(Screen[None]):
    """Flipped verdicts with their traces. It never shows gold labels, so the test split is not leaked."""

    CSS_PATH = DASHBOARD_STYLESHEET_PATH
    DEFAULT_CLASSES = "dashboard flips"
    AUTO_FOCUS = "OptionList"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", "Back", key_display="esc"),
        Binding("tab", "app.focus_next", "List or trace"),
    ]

    def __init__(self, project_directory: Path, judge: str, flips: Sequence[tuple[str, VerdictFlip]]) -> None:
        super().__init__()
        self.project_directory, self.judge, self.flips = project_directory, judge, flips

    def compose(self) -> ComposeResult:
        yield Static(id="heading")
        with Container():
            yield OptionList(
                *(
                    render_plain_text(f"{flip.probe}  {format_flip_summary(flip)}  {flip.trace_id}")
                    for _, flip in self.flips
                )
            )
            yield VerticalScroll(DocumentView())
        yield Footer(show_command_palette=False)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        run_with_error_dialog(self, partial(self._show_flip, event.option_index))

    async def _show_flip(self, flip_index: int) -> None:
        criterion, flip = self.flips[flip_index]
        await record_viewed_trace(self.app, self.project_directory, flip.trace_id)
        position_text = f"{flip_index + 1:,} of {format_count(len(self.flips), 'trace')}"
        self.query_one("#heading", Static).update(
            render_plain_text(f"{self.judge} on {criterion} · {position_text} · {flip.trace_id}")
        )
        self.query_one(DocumentView).set_blocks(render_flip(flip))
        self.query_one(VerticalScroll).scroll_home(animate=False)
