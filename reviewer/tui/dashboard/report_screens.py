"""Screens for the report: all judges, one judge in detail, inter-rater agreement and the timeline."""

from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import DataTable, TabbedContent, TabPane

from reviewer.features.gold.holdout import retire_test_split
from reviewer.features.project.project import Project
from reviewer.features.report.builder import build_project_report, build_raters_report
from reviewer.features.report.models import CriterionReport, JudgeReport, ProjectReport, Report
from reviewer.features.report.views.judges import (
    format_judge_provenance,
    render_additional_metrics,
    render_class_metrics_table,
    render_confusion_matrix,
    render_family_warnings,
    render_judge_costs,
    render_judge_heading,
    render_judge_overview,
    render_key_metrics,
    render_per_rater_kappa_table,
    render_slices_table,
    render_trust_reasons,
)
from reviewer.features.report.views.ranking import make_status_badge, render_ranking_table, select_best_judge
from reviewer.features.report.views.raters import render_rater_agreement
from reviewer.features.report.views.status_lines import render_judge_status_lines
from reviewer.features.report.views.summary import (
    render_kappa_legend,
    render_report_summary,
    render_sample_summary,
)
from reviewer.render.document import (
    Block,
    ConfusionMatrixBlock,
    MetricList,
    Paragraph,
    Section,
    StatusList,
)
from reviewer.render.terminal import render_matrix_cell, render_plain_text
from reviewer.tui.dashboard.base_screens import DocumentScreen, TabbedScreen, make_tab_pane
from reviewer.tui.dashboard.dialogs import ChoiceDialog
from reviewer.tui.dashboard.trace_screens import TracesScreen
from reviewer.tui.dashboard.widgets import DocumentView, SelectableTable
from reviewer.tui.dashboard.workers import confirm_trace_access, run_in_thread, run_with_error_dialog
lazy from reviewer.features.report.timeline import build_timeline
lazy from reviewer.features.report.views.timeline import render_timeline

_CONFUSION_MATRIX_HINT = (
    "Each cell counts traces; the diagonal is agreement. Only dev traces open; the test split is held out."
)
_RETIRE_SPLIT_WARNING = (
    "This cannot be undone. Every trace labelled so far becomes dev, on every criterion."
    " Current judges keep their evidence; a new or changed judge will need new labels."
)


class ConfusionTable(DataTable[Text]):
    """A confusion matrix with a cell cursor, which starts on the largest off-diagonal count."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select_cursor", "Open these traces")]

    def __init__(self, matrix: ConfusionMatrixBlock) -> None:
        super().__init__(cursor_foreground_priority="renderable", cell_padding=2)
        self.matrix = matrix

    def on_mount(self) -> None:
        matrix, indices = self.matrix, range(len(self.matrix.values))
        headings = [
            f"judge: {value}" if len(indices) <= 5 or index == 0 else value
            for index, value in enumerate(matrix.values)
        ]
        self.add_columns(*(Text(render_plain_text(heading).plain, justify="right") for heading in headings))
        for row, value in enumerate(matrix.values):
            self.add_row(
                *(render_matrix_cell(matrix, row, column) for column in indices),
                label=render_plain_text(f"raters: {value}"),
            )
        error_cells = [(row, column) for row in indices for column in indices if row != column]
        row, column = max(error_cells, key=lambda cell: matrix.counts[cell[0]][cell[1]])
        self.move_cursor(row=row, column=column)


class JudgeScreen(TabbedScreen[Report]):
    """One judge on one criterion: confusion matrix, metrics, slices and the reasons for its status."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("e", "show_errors", "All errors"),
        Binding("T", "open_test_split", "Open test split"),
    ]

    def __init__(self, project_directory: Path, criterion: str, judge: str, rater: str = "") -> None:
        super().__init__(project_directory, f"{judge} on {criterion}")
        self.criterion, self.judge, self.rater = criterion, judge, rater
        self._is_trace_access_confirmed = False

    def load_result(self, project: Project) -> Report:
        return build_project_report(
            project, criteria=[self.criterion], judges=[self.judge], detail=True
        ).report

    def compose_result(self, result: Report) -> ComposeResult:
        criterion = result.criteria[self.criterion]
        judge_report = criterion.judges[self.judge]
        yield DocumentView([StatusList(render_judge_status_lines(result))])
        with TabbedContent():
            if judge_report.scored:
                yield from _build_evidence_tabs(criterion, judge_report, result.min_kappa)
            yield make_tab_pane(
                "Why this status",
                DocumentView(
                    [
                        render_trust_reasons(judge_report),
                        Paragraph(format_judge_provenance(judge_report), "muted"),
                    ]
                ),
            )

    def on_data_table_cell_selected(self, event: DataTable.CellSelected) -> None:
        values = self.query_one(ConfusionTable).matrix.values
        run_with_error_dialog(
            self,
            lambda: self._open_traces_screen((values[event.coordinate.row], values[event.coordinate.column])),
        )

    def action_show_errors(self) -> None:
        run_with_error_dialog(self, lambda: self._open_traces_screen(None))

    def action_open_test_split(self) -> None:
        run_with_error_dialog(self, self._confirm_and_retire_split)

    async def _confirm_and_retire_split(self) -> None:
        dialog = ChoiceDialog(
            "Open the test split?", ["Keep it closed", "Open it, and retire the split"], _RETIRE_SPLIT_WARNING
        )
        if await self.app.push_screen_wait(dialog) == 1 and await self._confirm_trace_access():
            await run_in_thread(self.project_directory, retire_test_split)
            await self._open_traces_screen(None)

    async def _confirm_trace_access(self) -> bool:
        self._is_trace_access_confirmed = self._is_trace_access_confirmed or await confirm_trace_access(
            self.app, self.project_directory, self.rater
        )
        return self._is_trace_access_confirmed

    async def _open_traces_screen(self, cell: tuple[str, str] | None) -> None:
        """Open the traces in `cell`, a (gold, verdict) pair, or all disagreements if it is None."""
        if await self._confirm_trace_access():
            self.app.push_screen(TracesScreen(self.project_directory, self.criterion, self.judge, cell))


def _build_evidence_tabs(
    criterion_report: CriterionReport, judge_report: JudgeReport, min_kappa: float
) -> list[TabPane]:
    detail = judge_report.detail
    assert detail is not None
    matrix = ConfusionTable(render_confusion_matrix(criterion_report, judge_report))
    no_slices_message = Paragraph("The labelled traces have no metadata to slice by.", "muted")
    metrics = [
        *render_key_metrics(criterion_report, judge_report).metrics,
        *render_additional_metrics(criterion_report, judge_report, detail).metrics,
    ]
    return [
        make_tab_pane(
            "Confusion matrix",
            matrix,
            DocumentView([Paragraph(_CONFUSION_MATRIX_HINT, "muted"), render_class_metrics_table(detail)]),
        ),
        make_tab_pane("Metrics", DocumentView([MetricList(metrics)])),
        make_tab_pane(
            "Slices",
            DocumentView(
                [render_slices_table(detail.slices, min_kappa) if detail.slices else no_slices_message]
            ),
        ),
        make_tab_pane(
            "Against each rater",
            DocumentView([render_per_rater_kappa_table(criterion_report, judge_report, min_kappa)]),
        ),
    ]


class RatersScreen(DocumentScreen):
    """Inter-rater agreement on one criterion, pairwise and for each rater against the rest."""

    def __init__(self, project_directory: Path, criterion: str) -> None:
        super().__init__(project_directory, f"Do the raters agree on {criterion}?")
        self.criterion = criterion

    def load_result(self, project: Project) -> list[Block]:
        result = build_raters_report(project, self.criterion)
        return [
            *render_rater_agreement(result, project.rubric.trust.min_kappa, detail=True),
            *render_sample_summary(result, detail=True),
        ]


class ReportScreen(TabbedScreen[ProjectReport]):
    """One tab per criterion, comparing each judge with `min_kappa` and the inter-rater kappa."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("r", "show_raters", "Raters")]

    def __init__(self, project_directory: Path, rater: str = "") -> None:
        super().__init__(project_directory, "Can the judges be trusted?")
        self.rater = rater

    def load_result(self, project: Project) -> ProjectReport:
        return build_project_report(project)

    def compose_result(self, result: ProjectReport) -> ComposeResult:
        for notice in result.notices:
            self.notify(notice, markup=False)
        with TabbedContent():
            yield from (_build_criterion_tab(result, name) for name in result.report.criteria)

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        pane = event.data_table.query_ancestor(TabPane)
        criterion = list(self._report.criteria.values())[list(self.query(TabPane)).index(pane)]
        judge, result = list(criterion.judges.items())[event.cursor_row]
        overview = Section(
            render_judge_heading(judge, result),
            render_judge_overview(criterion, result),
        )
        pane.query_one("#overview", DocumentView).set_blocks([overview])

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        criterion = list(self._report.criteria)[self.active_tab_index]
        judge = list(self._report.criteria[criterion].judges)[event.cursor_row]
        self.app.push_screen(JudgeScreen(self.project_directory, criterion, judge, self.rater))

    def action_show_raters(self) -> None:
        self.app.push_screen(
            RatersScreen(self.project_directory, list(self._report.criteria)[self.active_tab_index])
        )

    @property
    def _report(self) -> Report:
        assert self.result is not None
        return self.result.report


def _build_criterion_tab(project_report: ProjectReport, criterion_name: str) -> TabPane:
    criterion, min_kappa = project_report.report.criteria[criterion_name], project_report.report.min_kappa
    single_criterion_report = replace(project_report.report, criteria={criterion_name: criterion})
    summary_view = DocumentView(
        render_report_summary(replace(project_report, report=single_criterion_report))
    )
    if not criterion.judges:
        return make_tab_pane(
            criterion_name,
            summary_view,
            DocumentView(
                [
                    *render_rater_agreement(criterion, min_kappa, detail=False),
                    *render_sample_summary(criterion),
                ]
            ),
        )
    symbol = make_status_badge(criterion.judges[select_best_judge(criterion)]).appearance[0]
    ranking = SelectableTable(render_ranking_table(criterion, min_kappa))
    notes_view = DocumentView(
        [
            *render_family_warnings(project_report),
            *render_judge_costs(project_report, criterion_name),
            *render_sample_summary(criterion),
            render_kappa_legend(single_criterion_report),
        ]
    )
    return make_tab_pane(
        f"{symbol} {criterion_name}", summary_view, ranking, notes_view, DocumentView(id="overview")
    )


class TimelineScreen(DocumentScreen):
    """Changes over time in the judges, the traffic and the raters."""

    def __init__(self, project_directory: Path, judge: str = "") -> None:
        super().__init__(project_directory, f"Timeline of {judge}" if judge else "Timeline")
        self.judge = judge

    def load_result(self, project: Project) -> list[Block]:
        return render_timeline(build_timeline(project, self.judge))
