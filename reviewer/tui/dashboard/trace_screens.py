"""Screens that browse traces: a judge's disagreements with the raters, and confirmed failures."""

from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

from reviewer.core.text import escape_control_characters
from reviewer.core.trace import Transcript, build_transcript
from reviewer.features.project.project import Project
from reviewer.features.release.tasks import ConfirmedFailure, export_trace_as_task, list_confirmed_failures
from reviewer.features.report.disagreements import JudgeDisagreement, list_judge_disagreements
from reviewer.features.report.views.raters import render_labels, render_verdict
from reviewer.render.document import Paragraph, TableBlock, TableColumn
from reviewer.render.terminal import render_plain_text
from reviewer.store.traces import read_trace
from reviewer.tui.dashboard.base_screens import ResultScreen
from reviewer.tui.dashboard.widgets import DocumentView, SelectableTable
from reviewer.tui.dashboard.workers import record_viewed_trace, run_in_thread, run_with_error_dialog
from reviewer.tui.widgets.trace_pane import TracePane

_MAX_DISPLAYED_FAILURE_COUNT = 1000  # the `export tasks` command has no limit


async def load_transcript(project_directory: Path, trace_key: int) -> Transcript:
    return await run_in_thread(
        project_directory,
        lambda project: build_transcript(read_trace(project.db, trace_key), project.rubric.show),
    )


def start_task_export(screen: Widget, project_directory: Path, trace_key: int) -> None:
    """Export the trace `trace_key` as a golden task in a worker, and show the result as a notification."""

    async def export_task() -> None:
        export_result = await run_in_thread(
            project_directory, lambda project: export_trace_as_task(project, trace_key)
        )
        screen.notify(escape_control_characters(export_result.summary), markup=False)

    run_with_error_dialog(screen, export_task)


class TracesScreen(ResultScreen[list[JudgeDisagreement]]):
    """The dev traces in one confusion matrix `cell`, beside the raters' labels and the judge's verdict.

    If `cell` is None, it shows every dev trace on which the judge and the raters disagree.
    """

    DEFAULT_CLASSES = "dashboard traces"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "switch_trace(1)", "Next trace", priority=True),
        Binding("left", "switch_trace(-1)", "Previous", priority=True),
        Binding("t", "export_task", "Make it a task"),
    ]

    def __init__(
        self, project_directory: Path, criterion: str, judge: str, cell: tuple[str, str] | None
    ) -> None:
        description = (
            f"raters said {cell[0]}, {judge} said {cell[1]}" if cell else f"where {judge} and raters differ"
        )
        super().__init__(project_directory, f"{criterion}: {description}")
        self.criterion, self.judge, self.cell = criterion, judge, cell
        self.trace_index = 0

    def load_result(self, project: Project) -> list[JudgeDisagreement]:
        return list_judge_disagreements(project, self.criterion, self.judge, self.cell)

    def compose_result(self, result: list[JudgeDisagreement]) -> ComposeResult:
        if not result:
            yield DocumentView([Paragraph("The dev split has no such trace. The test split is held out.")])
            return
        with Horizontal():
            yield TracePane()
            with Vertical(id="sidebar"):
                yield _make_panel("Raters", "labels")
                yield _make_panel("Judge", "verdict")
        self.call_after_refresh(self.action_switch_trace, 0)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("switch_trace", "export_task") or bool(self.result)

    def action_switch_trace(self, delta: int) -> None:
        if self.result:
            self.trace_index = (self.trace_index + delta) % len(self.result)
            run_with_error_dialog(
                self, partial(self._show_disagreement, self.result[self.trace_index], len(self.result))
            )

    def action_export_task(self) -> None:
        if self.result:
            start_task_export(self, self.project_directory, self.result[self.trace_index].key)

    async def _show_disagreement(self, disagreement: JudgeDisagreement, total_count: int) -> None:
        await record_viewed_trace(self.app, self.project_directory, disagreement.key)
        transcript = await load_transcript(self.project_directory, disagreement.key)
        pane = self.query_one(TracePane)
        pane.show_transcript(transcript)
        pane.border_title = render_plain_text(disagreement.id)
        self.query_one("#heading", Static).update(
            render_plain_text(f"{self.trace_index + 1} of {total_count} · {self.heading}")
        )
        self.query_one("#labels", DocumentView).set_blocks(render_labels(disagreement.labels))
        self.query_one("#verdict", DocumentView).set_blocks(render_verdict(disagreement.verdict))


def _make_panel(title: str, widget_id: str) -> VerticalScroll:
    panel = VerticalScroll(DocumentView(id=widget_id))
    panel.border_title = title
    return panel


class FailuresScreen(ResultScreen[list[ConfirmedFailure]]):
    """The failures that raters confirmed, each of which can be exported as a golden task."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("t", "export_task", "Make it a task")]

    def __init__(self, project_directory: Path) -> None:
        super().__init__(project_directory, "Confirmed failures")

    def load_result(self, project: Project) -> list[ConfirmedFailure]:
        return list_confirmed_failures(project)[-_MAX_DISPLAYED_FAILURE_COUNT:]

    def compose_result(self, result: list[ConfirmedFailure]) -> ComposeResult:
        if not result:
            yield DocumentView([Paragraph("None yet: no trace has the worst value as its gold.")])
            return
        columns = [TableColumn("Trace"), TableColumn("Fails"), TableColumn("Comment")]
        yield SelectableTable(
            TableBlock(
                columns, [(failure.id, ", ".join(failure.criteria), failure.comment) for failure in result]
            ),
            id="failures",
        )
        yield TracePane()
        self.call_after_refresh(self.on_data_table_row_highlighted)

    def on_data_table_row_highlighted(self) -> None:
        # The pane owns this worker, so that it does not cancel a task export owned by the screen.
        run_with_error_dialog(self.query_one(TracePane), self._show_selected_trace)

    def on_data_table_row_selected(self) -> None:
        self.query_one(TracePane).focus()

    def action_export_task(self) -> None:
        if self.result:
            start_task_export(self, self.project_directory, self._get_selected_trace_key())

    def _get_selected_trace_key(self) -> int:
        return (self.result or [])[self.query_one(SelectableTable).row_table.cursor_row].key

    async def _show_selected_trace(self) -> None:
        key = self._get_selected_trace_key()
        await record_viewed_trace(self.app, self.project_directory, key, saw_verdict=False)
        transcript = await load_transcript(self.project_directory, key)
        if key == self._get_selected_trace_key():
            self.query_one(TracePane).show_transcript(transcript)
