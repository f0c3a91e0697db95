"""Run slow work off the UI thread and show its progress and errors; confirm access to unblinded traces."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widget import Widget
from textual.widgets import ProgressBar, Static
from textual.worker import WorkType, get_current_worker

from reviewer.core.errors import ReviewerError
from reviewer.core.progress import OperationCancelled, ProgressCallback
from reviewer.features.labelling.assignment import list_raters, record_exposure
from reviewer.features.project.project import Project, open_project
from reviewer.render.terminal import render_plain_text
from reviewer.store.traces import find_trace_keys
from reviewer.tui.dashboard.dialogs import ChoiceDialog, Dialog, Modal
from reviewer.tui.dashboard.widgets import build_error_blocks

_REDRAW_INTERVAL_SECONDS = 0.1

_UNBLINDING_WARNING = (
    "This shows traces with their labels and verdicts."
    " A rater's later labels on the traces that they open here are not blind, and enter no estimate."
)

_viewers: WeakKeyDictionary[App[Any], str] = WeakKeyDictionary()  # the rater at each app, if any


def call_with_project[ResultT](
    project_directory: Path, function: Callable[[Project], ResultT]
) -> ResultT | ReviewerError:
    """Call `function` with a project connection opened in the current thread.

    A `ReviewerError` or `OSError` is returned as a `ReviewerError` instead of being raised.
    """
    try:
        with open_project(project_directory) as project:
            return function(project)
    except ReviewerError as error:
        return error
    except OSError as error:
        return ReviewerError(str(error), "Check the path, its permissions and the free space.")


async def run_in_thread[ResultT](project_directory: Path, function: Callable[[Project], ResultT]) -> ResultT:
    """Await `call_with_project` in a thread, and raise the `ReviewerError` if it returns one."""
    result = await asyncio.to_thread(call_with_project, project_directory, function)
    if isinstance(result, ReviewerError):
        raise result
    return result


def run_with_error_dialog(owner: Widget, coroutine_function: Callable[[], Awaitable[None]]) -> None:
    """Run `coroutine_function` in a worker, and show any `ReviewerError` in a dialog.

    The coroutine may wait for dialogs. Any worker that this function started earlier for `owner` is
    cancelled.
    """

    async def run_and_show_error() -> None:
        try:
            await coroutine_function()
        except ReviewerError as error:
            owner.app.push_screen(Dialog("Error", build_error_blocks(error)))

    work: WorkType[None] = run_and_show_error
    owner.run_worker(work, group="action", exclusive=True)


class JobScreen[ResultT](Modal[ResultT | None]):
    """A progress dialog that runs `job` in a thread.

    Its result is the return value of `job`, or None after the job is stopped or its error dialog is closed.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "stop", "Stop")]

    def __init__(
        self, heading: str, project_directory: Path, job: Callable[[Project, ProgressCallback], ResultT]
    ) -> None:
        super().__init__()
        self.heading, self.project_directory, self.job = heading, project_directory, job
        self._latest_progress: tuple[str, int, int | None] = ("Starting", 0, None)
        self._is_stop_requested = False

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(render_plain_text(self.heading), classes="heading")
            yield Static(id="activity")
            yield ProgressBar()
            yield Static("Esc stops the job. Completed work is kept.", classes="hint")

    def on_mount(self) -> None:
        self._redraw()
        self.set_interval(_REDRAW_INTERVAL_SECONDS, self._redraw)
        self.run_worker(self._run_job, thread=True)

    def action_stop(self) -> None:
        self._is_stop_requested = True

    def _run_job(self) -> None:
        worker = get_current_worker()

        def report_progress(activity: str, completed_count: int, total_count: int | None) -> None:
            self._latest_progress = (activity, completed_count, total_count)
            if self._is_stop_requested or worker.is_cancelled:
                raise OperationCancelled

        try:
            result = call_with_project(
                self.project_directory, lambda project: self.job(project, report_progress)
            )
        except OperationCancelled:
            result = None
        if not worker.is_cancelled:
            self.app.call_from_thread(self._finish_job, result)

    def _redraw(self) -> None:
        activity, completed_count, total_count = self._latest_progress
        count_suffix = f": {completed_count:,} of {total_count:,}" if total_count else "…"
        self.query_one("#activity", Static).update(
            render_plain_text("Stopping…" if self._is_stop_requested else activity + count_suffix)
        )
        self.query_one(ProgressBar).update(total=total_count, progress=completed_count)

    def _finish_job(self, result: ResultT | ReviewerError | None) -> None:
        if isinstance(result, ReviewerError):
            self.app.push_screen(
                Dialog(self.heading, build_error_blocks(result)), lambda _: self._finish_job(None)
            )
        else:
            self.dismiss(result)


async def confirm_trace_access(app: App[None], project_directory: Path, rater: str) -> bool:
    """Identify the rater who is about to see verdicts and labels, for `record_viewed_trace`.

    If `rater` is empty, ask who the user is. No option is preselected, so a stray Enter has no effect. Return
    False if the user cancels.
    """
    if not rater and (raters := await run_in_thread(project_directory, list_raters)):
        dialog = ChoiceDialog(
            "Who is viewing?", ["not a rater", *raters], _UNBLINDING_WARNING, initial_index=None
        )
        selected_index = await app.push_screen_wait(dialog)
        if selected_index is None:
            return False
        rater = ["", *raters][selected_index]
    _viewers[app] = rater
    return True


def get_viewer(app: App[Any]) -> str:
    """Return the rater that `confirm_trace_access` identified, or an empty string."""
    return _viewers.get(app, "")


async def record_viewed_trace(
    app: App[Any], project_directory: Path, trace: int | str, *, saw_verdict: bool = True
) -> None:
    """Record that the viewer is exposed to `trace`, a key or an id. Await this before showing its results."""

    def record(project: Project) -> None:
        keys = [trace] if isinstance(trace, int) else find_trace_keys(project.db, [trace]).values()
        record_exposure(project, rater, keys, saw_verdict=saw_verdict)

    if rater := get_viewer(app):
        await run_in_thread(project_directory, record)
