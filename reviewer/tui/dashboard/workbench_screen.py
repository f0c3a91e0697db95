"""The workbench: read a judge's errors on dev, edit its prompt, rerun it, and evaluate it once on test."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import ClassVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import OptionList, Static
from textual.worker import get_current_worker

from reviewer.core.errors import ReviewerError
from reviewer.core.progress import OperationCancelled
from reviewer.core.text import escape_control_characters, format_count
from reviewer.core.verdict import Verdict
from reviewer.features.gold.holdout import DatasetSplit
from reviewer.features.gold.labels import GoldLabel
from reviewer.features.judging.views import format_cost_estimate, format_model_usage
from reviewer.features.labelling.assignment import record_exposure
from reviewer.features.project.project import Project
from reviewer.features.report.views.raters import render_labels
from reviewer.features.tuning.label_errors import correct_gold, rank_label_errors
from reviewer.features.tuning.prompt_editing import list_editable_texts, save_edited_text
from reviewer.features.tuning.version_restore import list_judge_versions, restore_judge_version
from reviewer.features.tuning.version_views import (
    render_criterion_diffs,
    render_version_option,
    render_version_restoration,
)
from reviewer.features.tuning.workbench import (
    Workbench,
    estimate_split_cost,
    evaluate_current_version,
    find_test_baseline,
    load_workbench,
    rerun_on_dev,
)
from reviewer.features.tuning.workbench_views import (
    format_workbench_heading,
    render_trace_row,
    render_version_verdicts,
    render_workbench_summary,
)
from reviewer.render.document import Block, Paragraph
from reviewer.render.terminal import render_plain_text, render_styled_line
from reviewer.tui.dashboard.base_screens import ResultScreen
from reviewer.tui.dashboard.dialogs import ChoiceDialog, Dialog, NameDialog
from reviewer.tui.dashboard.trace_screens import load_transcript
from reviewer.tui.dashboard.widgets import DocumentView
from reviewer.tui.dashboard.workbench_dialogs import CorrectionDialog, PromptEditor
from reviewer.tui.dashboard.workers import JobScreen, run_in_thread, run_with_error_dialog
from reviewer.tui.widgets.trace_pane import TracePane

_MAX_LISTED_TRACE_COUNT = 500
_REDRAW_INTERVAL_SECONDS = 0.2
_WIDE_LAYOUT_WIDTH = 140


class WorkbenchScreen(ResultScreen[Workbench]):
    """A list of dev traces, beside the selected trace, the judge's explanation and the raters' comments."""

    DEFAULT_CLASSES = "dashboard traces workbench"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_WIDE_LAYOUT_WIDTH, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("e", "edit_prompt", "Edit"),
        Binding("r", "rerun", "Rerun dev"),
        Binding("t", "evaluate", "Test"),
        Binding("c", "correct_gold", "Correct"),
        Binding("l", "switch_list", "Label errors"),
        Binding("v", "show_versions", "Versions"),
        Binding("s", "stop", "Stop"),
    ]

    def __init__(self, project_directory: Path, judge: str, criterion: str, viewer: str) -> None:
        super().__init__(project_directory, f"Workbench · {criterion} · {judge}")
        self.judge, self.criterion, self.viewer = judge, criterion, viewer
        self._author = viewer
        self._listed_labels: list[GoldLabel] = []
        self._label_error_ranks: dict[int, int] | None = None  # by trace key; None lists the disagreements
        self._selected_key = self._displayed_key = 0
        self._arrived_verdicts: SimpleQueue[tuple[int, Verdict]] = SimpleQueue()
        self._is_busy = self._is_rerunning = self._is_stop_requested = False

    def load_result(self, project: Project) -> Workbench:
        workbench = load_workbench(project, self.judge, self.criterion)
        if self.viewer:  # a rerun or a change of list can show any dev trace
            record_exposure(project, self.viewer, [label.key for label in workbench.gold_labels])
        return workbench

    def compose_result(self, result: Workbench) -> ComposeResult:
        yield Static(id="summary")
        with Vertical(id="columns"):
            yield OptionList()
            with Horizontal():
                yield TracePane()
                with Vertical(id="sidebar"):
                    for title, widget_id in (("Judge", "verdict"), ("Raters", "labels")):
                        panel = VerticalScroll(DocumentView(id=widget_id))
                        panel.border_title = title
                        yield panel

    async def show_result(self, result: Workbench | ReviewerError) -> None:
        if self.result is None or isinstance(result, ReviewerError):
            await super().show_result(result)
        else:
            self.result = result
        self._redraw()

    def on_mount(self) -> None:
        self.set_interval(_REDRAW_INTERVAL_SECONDS, self._show_arrived_verdicts)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "stop":
            return self._is_rerunning
        if action in ("edit_prompt", "rerun", "evaluate", "show_versions"):
            return self.result is not None and self.result.is_runnable and not self._is_rerunning
        if action in ("correct_gold", "switch_list"):
            return self.result is not None and not self._is_rerunning
        return True

    def action_back(self) -> None:
        if self._is_rerunning:
            self.action_stop()
        else:
            self.dismiss()

    def action_stop(self) -> None:
        self._is_stop_requested = True

    def action_edit_prompt(self) -> None:
        self._start_action(self._edit_prompt)

    def action_rerun(self) -> None:
        self._start_action(self._rerun_on_dev)

    def action_evaluate(self) -> None:
        self._start_action(self._evaluate_on_test)

    def action_correct_gold(self) -> None:
        self._start_action(self._correct_gold)

    def action_switch_list(self) -> None:
        self._start_action(self._switch_list)

    def action_show_versions(self) -> None:
        self._start_action(self._restore_version)

    def on_option_list_option_highlighted(self) -> None:
        if (index := self.query_one(OptionList).highlighted) is not None:
            self._selected_key = self._listed_labels[index].key
            self._show_selected_trace()

    def on_option_list_option_selected(self) -> None:
        self.query_one(TracePane).focus()

    def _start_action(self, action: Callable[[Workbench], Awaitable[None]]) -> None:
        """Run `action`, unless another is running, then reload what it may have changed."""

        async def run_and_reload(workbench: Workbench) -> None:
            try:
                await action(workbench)
            finally:
                self._is_busy = False
                self.reload()

        if self.result and not self._is_busy:
            self._is_busy = True
            run_with_error_dialog(self, partial(run_and_reload, self.result))

    def _redraw(self) -> None:
        if (workbench := self.result) is None:
            return
        if (ranks := self._label_error_ranks) is None:
            title, labels = "Disagreements on dev", workbench.list_disagreements()
        else:
            title = "Likeliest label errors on dev"
            labels = sorted(workbench.gold_labels, key=lambda label: ranks.get(label.key, len(ranks)))
        self._listed_labels = labels[:_MAX_LISTED_TRACE_COUNT]
        self.query_one("#heading", Static).update(render_plain_text(format_workbench_heading(workbench)))
        self.query_one("#summary", Static).update(render_styled_line(render_workbench_summary(workbench)))
        trace_list = self.query_one(OptionList)
        prefix = f"first {_MAX_LISTED_TRACE_COUNT} of " if len(labels) > _MAX_LISTED_TRACE_COUNT else ""
        trace_list.border_title = f"{title}: {prefix}{len(labels):,}"
        keys = [label.key for label in self._listed_labels]
        index = keys.index(self._selected_key) if self._selected_key in keys else trace_list.highlighted or 0
        trace_list.set_options(
            render_styled_line(render_trace_row(workbench, label)) for label in self._listed_labels
        )
        index = min(index, len(keys) - 1)
        trace_list.highlighted, self._selected_key = (index, keys[index]) if keys else (None, 0)
        self._show_selected_trace()

    def _show_selected_trace(self) -> None:
        workbench, key, pane = self.result, self._selected_key, self.query_one(TracePane)
        verdict_blocks = render_version_verdicts(workbench, key) if workbench and key else []
        self.query_one("#verdict", DocumentView).set_blocks(verdict_blocks)
        rater_labels = workbench.rater_labels.get(key, []) if workbench else []
        self.query_one("#labels", DocumentView).set_blocks(render_labels(rater_labels))

        async def show_transcript() -> None:
            pane.show_transcript(await load_transcript(self.project_directory, key) if key else None)

        if key != self._displayed_key:
            self._displayed_key = key
            run_with_error_dialog(pane, show_transcript)  # owned by the pane, so that it cancels no action

    def _show_arrived_verdicts(self) -> None:
        if self.result and not self._arrived_verdicts.empty():
            while not self._arrived_verdicts.empty():
                trace_key, verdict = self._arrived_verdicts.get()
                self.result.current.verdicts[trace_key] = verdict
            self._redraw()

    async def _edit_prompt(self, workbench: Workbench) -> None:
        texts = await run_in_thread(
            self.project_directory, lambda project: list_editable_texts(project, self.judge, self.criterion)
        )
        index: int | None = 0
        if len(texts) > 1:
            index = await self.app.push_screen_wait(
                ChoiceDialog("Which file?", [text.title for text in texts])
            )
        if index is None:
            return
        original = texts[index]

        async def save_text(text: str) -> None:
            await run_in_thread(
                self.project_directory,
                lambda project: save_edited_text(project, self.judge, self.criterion, original, text),
            )

        if await self.app.push_screen_wait(PromptEditor(original, save_text)):
            self.notify("Saved. Press r to rerun on dev.")

    async def _confirm_cost(self, heading: str, split: DatasetSplit, *notes: Block) -> bool:
        """Return whether to proceed. The user is asked if there are calls to pay for, or `notes` to read."""
        estimate = await self.app.push_screen_wait(
            JobScreen(
                "Estimating the cost",
                self.project_directory,
                lambda project, _: estimate_split_cost(project, self.judge, self.criterion, split),
            )
        )
        if estimate is None or not (estimate.calls or notes):
            return estimate is not None
        blocks = [*notes, Paragraph(format_cost_estimate(replace(estimate, prompts={})))]
        return await self.app.push_screen_wait(Dialog(heading, blocks, "Run"))

    async def _rerun_on_dev(self, workbench: Workbench) -> None:
        if not await self._confirm_cost("Rerun on the dev split?", "dev"):
            return
        worker = get_current_worker()

        def check_for_stop(activity: str, completed_count: int, total_count: int | None) -> None:
            if self._is_stop_requested or worker.is_cancelled:
                raise OperationCancelled

        def queue_verdict(trace_key: int, verdict: Verdict) -> None:
            self._arrived_verdicts.put((trace_key, verdict))

        await self.show_result(await run_in_thread(self.project_directory, self.load_result))
        self._is_rerunning, self._is_stop_requested = True, False
        self.refresh_bindings()
        try:
            run = await run_in_thread(
                self.project_directory,
                lambda project: rerun_on_dev(
                    project, self.judge, self.criterion, check_for_stop, queue_verdict
                ),
            )
            summary = (
                format_model_usage(run.usage) if run.usage.calls else format_count(run.judged, "new verdict")
            )
            self.notify(escape_control_characters(summary), markup=False)
        except OperationCancelled:
            self.notify("Stopped. The verdicts so far are kept.")
        finally:
            self._is_rerunning, self._arrived_verdicts = False, SimpleQueue()
            self.refresh_bindings()

    async def _evaluate_on_test(self, workbench: Workbench) -> None:
        baseline = await run_in_thread(
            self.project_directory, lambda project: find_test_baseline(project, self.judge, self.criterion)
        )
        note = Paragraph(
            f"This compares the current version with {baseline}. Do it once, when you have finished editing:"
            " with enough attempts, one wins by chance."
            f" {format_count(workbench.test_evaluation_count, 'evaluation')} so far."
        )
        if not await self._confirm_cost("Evaluate on the test split?", "test", note):
            return
        job = JobScreen(
            "Evaluating on the test split",
            self.project_directory,
            lambda project, progress: evaluate_current_version(
                project, self.judge, self.criterion, baseline, progress
            ),
        )
        if diff := await self.app.push_screen_wait(job):
            await self.app.push_screen_wait(
                Dialog(f"{diff.before} → {diff.after}", render_criterion_diffs(diff))
            )

    async def _switch_list(self, workbench: Workbench) -> None:
        ranks = None
        if self._label_error_ranks is None:
            fallback = {self.judge: workbench.current.verdicts or workbench.previous.verdicts}
            job = JobScreen(
                "Ranking the labels",
                self.project_directory,
                lambda project, _: rank_label_errors(
                    project, workbench.criterion, workbench.gold_labels, fallback
                ),
            )
            if (labels := await self.app.push_screen_wait(job)) is None:
                return
            ranks = {label.key: rank for rank, label in enumerate(labels)}
        self._label_error_ranks, self._selected_key = ranks, 0
        self.query_one(OptionList).highlighted = None
        self._redraw()

    async def _correct_gold(self, workbench: Workbench) -> None:
        label = next((label for label in self._listed_labels if label.key == self._selected_key), None)
        if label is None:
            return
        self._author = self._author or await self.app.push_screen_wait(NameDialog("Who is correcting gold?"))
        dialog = CorrectionDialog(label.id, workbench.criterion.values, label.value)
        if not self._author or not (correction := await self.app.push_screen_wait(dialog)):
            return
        value, reason = correction
        if value == label.value:
            self.notify("Gold is unchanged.")
            return
        await run_in_thread(
            self.project_directory,
            lambda project: correct_gold(project, self.criterion, label.key, value, self._author, reason),
        )
        self.notify(escape_control_characters(f"The gold of {label.id} is now {value}."), markup=False)

    async def _restore_version(self, workbench: Workbench) -> None:
        versions = await run_in_thread(
            self.project_directory, lambda project: list_judge_versions(project, self.judge)
        )
        if not versions:
            self.notify("A version is numbered at its first verdict.")
            return
        dialog = ChoiceDialog(
            "Which version should be in use?", list(map(render_version_option, versions)), initial_index=None
        )
        if (index := await self.app.push_screen_wait(dialog)) is not None:
            result = await run_in_thread(
                self.project_directory,
                lambda project: restore_judge_version(project, self.judge, versions[index].number),
            )
            await self.app.push_screen_wait(
                Dialog(result.reference, list(render_version_restoration(result)))
            )
