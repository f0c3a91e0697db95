"""The screen for a tuning result."""

from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from reviewer.features.labelling.assignment import record_exposure
from reviewer.features.project.project import Project
from reviewer.features.tuning.history import accept_tuning, list_tuned_versions, restore_tuned_version
from reviewer.features.tuning.models import TuningResult
from reviewer.features.tuning.views import (
    render_restore_result,
    render_rubric_changes,
    render_search_details,
    render_tuned_version,
    render_tuning_summary,
)
from reviewer.store.traces import find_trace_keys
from reviewer.tui.dashboard.base_screens import ResultScreen
from reviewer.tui.dashboard.dialogs import ChoiceDialog, Dialog
from reviewer.tui.dashboard.widgets import DocumentView
from reviewer.tui.dashboard.workers import JobScreen, get_viewer, run_in_thread, run_with_error_dialog


class TuningScreen(ResultScreen[TuningResult]):
    """A tuning result, with keys to accept or reject its diff and to restore a history entry."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "accept", "Accept"),
        Binding("r", "reject", "Reject"),
        Binding("v", "show_versions", "History"),
    ]

    def __init__(self, project_directory: Path, tuning_result: TuningResult) -> None:
        super().__init__(project_directory, f"Tuning {tuning_result.judge}")
        self._tuning_result = tuning_result
        self._has_pending_change = bool(tuning_result.diff)

    def load_result(self, project: Project) -> TuningResult:
        if viewer := get_viewer(self.app):
            record_exposure(
                project, viewer, find_trace_keys(project.db, self._tuning_result.trace_ids).values()
            )
        return self._tuning_result

    def compose_result(self, result: TuningResult) -> ComposeResult:
        yield DocumentView(
            [*render_tuning_summary(result), *render_rubric_changes(result), *render_search_details(result)]
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._has_pending_change or action not in ("accept", "reject")

    def action_accept(self) -> None:
        run_with_error_dialog(self, self._accept_change)

    def action_reject(self) -> None:
        self.notify("rubric.toml is unchanged.")
        self.dismiss()

    def action_show_versions(self) -> None:
        run_with_error_dialog(self, self._restore_version)

    async def _accept_change(self) -> None:
        job = JobScreen(
            "Accepting",
            self.project_directory,
            lambda project, _: accept_tuning(project, self._tuning_result),
        )
        if accepted_result := await self.app.push_screen_wait(job):
            self._tuning_result, self._has_pending_change = accepted_result, False
            self.notify("Accepted. Press v to restore an entry of the tuning history.")
            self.reload()

    async def _restore_version(self) -> None:
        judge_name = self._tuning_result.judge
        versions = await run_in_thread(
            self.project_directory, lambda project: list_tuned_versions(project, judge_name)
        )
        if not versions:
            return self.notify("The tuning history is empty.")
        dialog = ChoiceDialog(
            "Which entry should be in use?", list(map(render_tuned_version, versions)), initial_index=None
        )
        if (selected_index := await self.app.push_screen_wait(dialog)) is not None:
            restore_result = await run_in_thread(
                self.project_directory,
                lambda project: restore_tuned_version(project, judge_name, versions[selected_index].number),
            )
            await self.app.push_screen_wait(
                Dialog(
                    f"Entry {restore_result.version.number} is in use",
                    [render_restore_result(restore_result)],
                )
            )
            self.dismiss()
        return None
