"""Progress display on stderr for slow operations."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import click
lazy from rich import progress
lazy from rich.console import Console

from reviewer.cli.output import print_message
from reviewer.core.progress import ProgressCallback
from reviewer.core.text import escape_control_characters

_DISPLAY_DELAY_SECONDS = 0.5
_REFRESH_INTERVAL_SECONDS = 0.15
_LOG_INTERVAL_SECONDS = 5.0
type _ProgressState = tuple[str, int, int | None]


@contextmanager
def show_progress(activity: str = "Working") -> Iterator[ProgressCallback]:
    """Yield a progress callback. After a delay, draw a bar, or log periodic lines if there is no terminal."""
    if not sys.stderr.isatty():
        yield _make_progress_logger()
        return
    latest_state: list[_ProgressState] = [(activity, 0, None)]
    stop_event = Event()
    draw_thread = Thread(target=_draw_progress_bar, args=(latest_state, stop_event))

    def update_progress(activity: str, completed: int, total: int | None) -> None:
        latest_state[0] = activity, completed, total

    draw_thread.start()
    try:
        yield update_progress
    finally:
        stop_event.set()
        draw_thread.join()


def _make_progress_logger() -> ProgressCallback:
    next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS

    def update_progress(activity: str, completed: int, total: int | None) -> None:
        nonlocal next_log_time
        if time.monotonic() >= next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            print_message(f"{activity}: {_format_progress_count(completed, total) or 0}")

    return update_progress


def _draw_progress_bar(latest_state: list[_ProgressState], stop_event: Event) -> None:
    if stop_event.wait(_DISPLAY_DELAY_SECONDS):
        return
    # Show the activity first: importing Rich can take half a second while the main thread is busy.
    click.echo(f"{escape_control_characters(latest_state[0][0]):.30}\r", sys.stderr, nl=False)
    columns = (
        progress.SpinnerColumn("line"),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False
    ) as progress_bar:
        task = progress_bar.add_task("", total=None, count="")
        while not stop_event.is_set():
            activity, completed, total = latest_state[0]
            progress_bar.update(
                task,
                description=escape_control_characters(activity),
                completed=completed,
                total=total,
                count=_format_progress_count(completed, total),
            )
            progress_bar.refresh()
            stop_event.wait(_REFRESH_INTERVAL_SECONDS)


def _format_progress_count(completed_count: int, total_count: int | None) -> str:
    if total_count:
        return f"{completed_count:,} of {total_count:,}"
    return f"{completed_count:,}" if completed_count else ""
